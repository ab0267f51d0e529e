// RUN: ssmc-opt %s --split-input-file --ssm-choose=target=cuda --verify-diagnostics | FileCheck %s
// RUN: ssmc-opt %s --split-input-file --ssm-choose=target=cuda --ssm-differentiate --ssm-fuse=target=cuda 2>/dev/null | FileCheck %s --check-prefix=LAUNCH
// RUN: ssmc-opt %s --split-input-file --ssm-choose="target=cuda sm=75" -o /dev/null 2>&1 | FileCheck %s --check-prefix=OLD

!k = tensor<1x2x300x96xbf16>
!d = tensor<1x2x300x1xf32>
!s = tensor<1x2x96x96xf32>

// CHECK-LABEL: func.func @forward
// CHECK:       ssm.matrix_scan_forward Head {{.*}} {chunk = 128 : i64, tensorCores}
// LAUNCH:      ssm.launch.tensor_scan<mode = Head, erases = true, paddedKeys = 128>
// LAUNCH:      ssm.launch.tensor_scan_backward<mode = Head, erases = true, paddedKeys = 128>
// OLD:         runs as recurrent kernels, because tensor cores need sm_80
func.func @forward(%k: !k {ssm.port = {requires_grad}}, %log: !d, %s: !s) -> !k {
  %decay = ssm.exp %log : !d
  // expected-remark @+1 {{runs as tensor-core tiles (counted cost}}
  %y, %last = ssm.matrix_scan %k, %k, %k, %decay, %s erase %k : (!k, !k, !k, !d, !s, !k) -> (!k, !s)
  return %y : !k
}

// -----

!shared = tensor<1x300x128xbf16>
!k = tensor<1x2x300x128xbf16>
!v = tensor<1x2x300x64xbf16>
!log = tensor<1x300x2xf32>
!d = tensor<1x2x300x1xf32>
!s = tensor<1x2x128x64xf32>

// Mamba-2 takes the mLSTM's kernels, which read its shared keys in place.
// CHECK-LABEL: func.func @forward
// CHECK-NOT:   ssm.log
// CHECK:       ssm.mlstm_read
// LAUNCH:      ssm.launch.mlstm_states
// LAUNCH-NEXT: ssm.sequence %arg0 (batch = 0, head = 0, step = 128)
func.func @forward(%keys: !shared, %v: !v, %log: !log {ssm.port = {requires_grad}}, %s: !s) -> !v {
  %k = ssm.arrange %keys [0, 2, 3] : (!shared) -> !k
  %each = ssm.exp %log : !log
  %decay = ssm.arrange %each [0, 2, 1] : (!log) -> !d
  // expected-remark @+1 {{runs as chunkwise kernels (counted cost}}
  %y, %last = ssm.matrix_scan %k, %k, %v, %decay, %s : (!k, !k, !v, !d, !s) -> (!v, !s)
  return %y : !v
}

// -----

!k = tensor<1x2x300x64xf16>
!d = tensor<1x2x300x1xf32>
!s = tensor<1x2x64x64xf32>

// A decay that is no exponential may be zero or negative, so it has no logarithm.
// CHECK-LABEL: func.func @forward
// CHECK-NOT:   ssm.log
// CHECK:       ssm.matrix_scan_forward Head {{.*}} tensorCores
func.func @forward(%k: !k, %decay: !d, %s: !s) -> !k {
  // expected-remark @+1 {{runs as tensor-core tiles}}
  %y, %last = ssm.matrix_scan %k, %k, %k, %decay, %s : (!k, !k, !k, !d, !s) -> (!k, !s)
  return %y : !k
}

// -----

!k = tensor<1x2x300x32xbf16>
!d = tensor<1x2x300x32xf32>
!s = tensor<1x2x32x32xf32>

// CHECK-LABEL: func.func @forward
// CHECK-NOT:   tensorCores
// LAUNCH:      ssm.launch.matrix_scan<mode = Key, erases = false, paddedKeys = 32>
func.func @forward(%k: !k, %decay: !d, %s: !s) -> !k {
  // expected-remark @+1 {{runs as recurrent kernels, because tensor cores are counted to be no faster}}
  %y, %last = ssm.matrix_scan %k, %k, %k, %decay, %s : (!k, !k, !k, !d, !s) -> (!k, !s)
  return %y : !k
}

// -----

!k = tensor<1x2x300x128xf32>
!s = tensor<1x2x128x128xf32>

func.func @forward(%k: !k, %s: !s) -> !k {
  // expected-remark @+1 {{runs as recurrent kernels, because tensor cores need half precision}}
  %y, %last = ssm.matrix_scan %k, %k, %k, %k, %s : (!k, !k, !k, !k, !s) -> (!k, !s)
  return %y : !k
}
