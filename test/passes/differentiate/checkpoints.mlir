// RUN: ssmc-opt %s --ssm-differentiate | FileCheck %s

// The first region's result is saved for the second. Its own backward still computes the maximum
// again, from the product that it compares it with.
// CHECK-LABEL: @forward
// CHECK:       %[[TOP:.*]] = ssm.max
// CHECK:       return %{{.*}}, %[[TOP]] :
// CHECK-LABEL: @backward
// CHECK:       ssm.contract
// CHECK:       %[[PRODUCT:.*]] = ssm.contract %arg0 [0, 2], %arg0 [2, 1]
// CHECK:       ssm.max %[[PRODUCT]]
#first = loc(fused<["", "", "", array<i64: 1>]>["model.py":1:0])
#second = loc(fused<["", "", "", array<i64: 2>]>["model.py":2:0])
!m = tensor<4x4xf32>
!v = tensor<4xf32>
func.func @forward(%x: !m {ssm.port = {requires_grad}}) -> !v {
  %square = ssm.contract %x [0, 2], %x [2, 1] : (!m, !m) -> !m loc(#first)
  %top = ssm.max %square [1] : (!m) -> !v loc(#first)
  %image = ssm.contract %x [0, 1], %top [1] : (!m, !v) -> !v loc(#second)
  %y = ssm.sin %image : !v loc(#second)
  return %y : !v
}
