// RUN: ssmc-opt %s --ssm-derive | FileCheck %s
// RUN: ssmc-opt %s --ssm-derive=times=2 | FileCheck %s --check-prefix=TWICE

// The bias has a gradient, but none depends on it, so it is no longer an input.
// CHECK-LABEL: @forward
// CHECK-SAME:  name = "x"
// CHECK-NOT:   name = "bias"
// CHECK-SAME:  name = "cotangent1.y", requires_grad, role = "input"
// CHECK-SAME:  name = "gradient1.x", role = "output"
// CHECK-SAME:  name = "gradient1.bias", role = "output"
// CHECK-NEXT:  ssm.cos
// TWICE:       name = "cotangent2.gradient1.x"
// TWICE-SAME:  name = "gradient2.x"
// TWICE-SAME:  name = "gradient2.cotangent1.y"
// TWICE:       ssm.sin
!v = tensor<4xf32>
func.func @forward(%x: !v {ssm.port = {name = "x", requires_grad}},
                   %bias: !v {ssm.port = {name = "bias", requires_grad}})
    -> (!v {ssm.port = {name = "y"}}) {
  %0 = ssm.sin %x : !v
  %1 = ssm.add %0, %bias : !v
  return %1 : !v
}
