// RUN: ssmc-opt %s --ssm-group --ssm-layout | FileCheck %s --check-prefixes=CHECK,ONCE
// RUN: ssmc-opt %s --ssm-group --ssm-layout --ssm-group --ssm-layout \
// RUN:   | FileCheck %s --check-prefixes=CHECK,TWICE
// RUN: ssmc-opt %s --ssm-test-launches -o /dev/null

// Forward saves its result in the layout of its input. Only then is backward grouped, and it copies
// that value for a transform, which needs row-major memory.
// CHECK-LABEL: @forward
// CHECK:       ssm.layout %0 [1, 8]
// CHECK-NEXT:  ssm.group [8, 6] order [1, 0]
// CHECK-LABEL: @backward
// CHECK-SAME:  strides = array<i64: 1, 8>
// ONCE-NOT:    ssm.schedule
// TWICE-NEXT:  ssm.copy %arg0
// TWICE:       ssm.schedule
!m = tensor<8x6xf32>
func.func @forward(%x: !m {ssm.port = {name = "x", strides = array<i64: 1, 8>}})
    -> (!m {ssm.port = {role = "saved", name = "0"}}) {
  %0 = ssm.exp %x : !m
  return %0 : !m
}
func.func @backward(%saved: !m {ssm.port = {role = "saved", name = "0"}}) -> tensor<8x4x2xf32> {
  %0 = ssm.rfft %saved : (!m) -> tensor<8x4x2xf32>
  return %0 : tensor<8x4x2xf32>
}
