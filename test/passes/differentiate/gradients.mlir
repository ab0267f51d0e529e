// RUN: ssmc-opt %s --split-input-file --ssm-differentiate --ssm-test-interpret -o /dev/null \
// RUN:   | FileCheck %s

// The gradients of two uses add up: x - x has a gradient of zero.
// CHECK: @forward result0: 0{{$}}
// CHECK: @backward x: 0{{$}}
!s = tensor<f32>
func.func @forward(%x: !s {ssm.port = {name = "x", requires_grad}}) -> !s {
  %0 = ssm.sub %x, %x : !s
  return %0 : !s
}

// -----

// The branch that is not taken has an infinite slope, and makes no NaN.
// CHECK: @backward x: 0{{$}}
!s = tensor<f32>
func.func @forward(%x: !s {ssm.port = {name = "x", requires_grad}, ssm.example = dense<0.0> : !s})
    -> !s {
  %zero = ssm.constant 0.0 : !s
  %positive = ssm.less %zero, %x : (!s, !s) -> tensor<i1>
  %root = ssm.sqrt %x : !s
  %0 = ssm.select %positive, %root, %zero : (tensor<i1>, !s, !s) -> !s
  return %0 : !s
}

// -----

// Ties share the cotangent evenly: each gets what `half` does.
// CHECK: @backward x: [[HALF:0\.[0-9]+]] 0 [[HALF]]{{$}}
// CHECK: @backward half: [[HALF]]{{$}}
!s = tensor<f32>
!v = tensor<3xf32>
func.func @forward(%x: !v {ssm.port = {name = "x", requires_grad},
                           ssm.example = dense<[2.0, 1.0, 2.0]> : !v},
                   %y: !s {ssm.port = {name = "half", requires_grad}}) -> !s {
  %0 = ssm.max %x [0] : (!v) -> !s
  %two = ssm.constant 2.0 : !s
  %1 = ssm.div %y, %two : !s
  %2 = ssm.add %0, %1 : !s
  return %2 : !s
}

// -----

// A graft has the value of its first operand and the gradient path of its second.
// CHECK:      @forward result0: 5{{$}}
// CHECK-NEXT: @backward path: 0.{{[0-9]+$}}
// CHECK-NOT:  @backward
!s = tensor<f32>
func.func @forward(%a: !s {ssm.port = {name = "a", requires_grad}, ssm.example = dense<5.0> : !s},
                   %b: !s {ssm.port = {name = "path", requires_grad}}) -> !s {
  %0 = ssm.graft %a, %b : !s
  return %0 : !s
}
