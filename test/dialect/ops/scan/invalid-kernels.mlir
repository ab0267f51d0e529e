// RUN: ssmc-opt %s --split-input-file --verify-diagnostics

!x = tensor<1x4x1x2xf32>
!s = tensor<1x1x2x2xf32>
func.func @no_chunk(%x: !x, %s: !s) {
  // expected-error @+1 {{needs a chunk, and sequences [B, T, H, features]}}
  %0:3 = ssm.matrix_scan_forward Key %x, %x, %x, %x, %s {chunk = 0}
      : (!x, !x, !x, !x, !s) -> (!x, !s, !s)
  return
}

// -----

!x = tensor<1x4x1x2xf32>
!s = tensor<1x1x2x2xf32>
func.func @too_few_checkpoints(%x: !x, %s: !s) {
  // expected-error-re @+1 {{needs the type {{.*}}tensor<1x1x4x2xf32>)}}
  %0:3 = ssm.matrix_scan_forward Key %x, %x, %x, %x, %s {chunk = 3}
      : (!x, !x, !x, !x, !s) -> (!x, !s, !s)
  return
}

// -----

!x = tensor<1x4x1x2xf32>
!s = tensor<1x1x2x2xf32>
func.func @no_rates(%x: !x, %s: !s) {
  // expected-error @+1 {{needs the type}}
  %0:5 = ssm.matrix_scan_backward Rates %x, %x, %x, %x, %s, %x, %s {chunk = 4}
      : (!x, !x, !x, !x, !s, !x, !s) -> (!x, !x, !x, !x, !s)
  return
}

// -----

!x = tensor<1x4x1x2xf32>
!s = tensor<1x1x2x2xf32>
func.func @float32_on_tensor_cores(%x: !x, %s: !s) {
  // expected-error @+1 {{on tensor cores, needs half precision, no rates and whole tiles}}
  %0:3 = ssm.matrix_scan_forward Key %x, %x, %x, %x, %s {chunk = 16, tensorCores}
      : (!x, !x, !x, !x, !s) -> (!x, !s, !s)
  return
}
