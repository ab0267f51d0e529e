// RUN: ssmc-opt %s --ssm-choose=prefer=chunked --split-input-file --verify-diagnostics | FileCheck %s
// RUN: ssmc-opt %s --split-input-file --ssm-test-interpret -o /dev/null > %t.before
// RUN: ssmc-opt %s --split-input-file --ssm-choose=prefer=chunked --ssm-test-interpret --verify-diagnostics \
// RUN:   -o /dev/null | diff %t.before -

!u = tensor<2x3x20xf32>
!modes = tensor<1x3x4x2xf64>
!k = tensor<1x3x20xf32>

// CHECK-LABEL: @diagonal
// CHECK-NOT:   ssm.vandermonde
// CHECK:       ssm.diagonal_conv
func.func @diagonal(%u: !u, %v: !modes, %x: !modes) -> !u {
  %kernel = ssm.vandermonde %v, %x : (!modes, !modes) -> !k
  %two = ssm.constant 2.0 : !k
  %k = ssm.mul %kernel, %two : !k
  // expected-remark @+1 {{diagonal SSM of length 20 runs as chunked (as asked; fitted cost}}
  %y = ssm.long_conv %u, %k : (!u, !k) -> !u
  return %y : !u
}

// -----

!u = tensor<2x3x20xf32>
!modes = tensor<1x3x4x2xf64>
!k = tensor<1x3x19xf32>

// CHECK-LABEL: @truncated
// CHECK:       ssm.long_conv
func.func @truncated(%u: !u, %v: !modes, %x: !modes) -> !u {
  %kernel = ssm.vandermonde %v, %x : (!modes, !modes) -> !k
  %two = ssm.constant 2.0 : !k
  %k = ssm.mul %kernel, %two : !k
  // expected-remark @+1 {{general filter of length 20 runs as fft (no other algorithm applies)}}
  %y = ssm.long_conv %u, %k : (!u, !k) -> !u
  return %y : !u
}

// -----

!u = tensor<2x3x20xf32>
!modes = tensor<1x3x4x2xf64>
!k = tensor<1x3x20xf32>

// CHECK-LABEL: @looks_ahead
// CHECK:       ssm.long_conv
func.func @looks_ahead(%u: !u, %v: !modes, %x: !modes) -> !u {
  %kernel = ssm.vandermonde %v, %x : (!modes, !modes) -> !k
  %two = ssm.constant 2.0 : !k
  %k = ssm.mul %kernel, %two : !k
  // expected-remark @+1 {{general filter of length 20 runs as fft}}
  %y = ssm.long_conv %u, %k {offset = 1} : (!u, !k) -> !u
  return %y : !u
}
