// RUN: ssmc-opt %s --ssm-test-interpret -o /dev/null | FileCheck %s

// Meanings that finite differences cannot check.

!v = tensor<3xf32>

// CHECK: @nan_spreads result0: nan 1 inf{{$}}
// CHECK: @nan_spreads result1: nan 0 0{{$}}
// CHECK: @nan_spreads result2: nan{{$}}
// CHECK: @nan_spreads result3: nan{{$}}
func.func @nan_spreads(%a: !v {ssm.example = dense<[0x7FC00000, 1.0, 0x7F800000]> : !v})
    -> (!v, !v, tensor<f32>, tensor<f32>) {
  %zero = ssm.constant 0.0 : !v
  %0 = ssm.maximum %zero, %a : !v
  %1 = ssm.minimum %a, %zero : !v
  %2 = ssm.max %a [0] : (!v) -> tensor<f32>
  %3 = ssm.min %a [0] : (!v) -> tensor<f32>
  return %0, %1, %2, %3 : !v, !v, tensor<f32>, tensor<f32>
}

// CHECK: @zero_cotangent_stays_zero result0: 0 0 0{{$}}
// CHECK: @zero_cotangent_stays_zero result1: nan 0 nan{{$}}
func.func @zero_cotangent_stays_zero(
    %a: !v {ssm.example = dense<[0x7FC00000, 1.0, 0x7F800000]> : !v}) -> (!v, !v) {
  %zero = ssm.constant 0.0 : !v
  %0 = ssm.grad_mul %zero, %a : !v
  %1 = ssm.grad_mul %a, %zero : !v
  return %0, %1 : !v, !v
}

// CHECK: @ties_round_to_even result0: 0 2 -2{{$}}
func.func @ties_round_to_even(%a: !v {ssm.example = dense<[0.5, 1.5, -2.5]> : !v}) -> !v {
  %0 = ssm.round %a : !v
  return %0 : !v
}

// CHECK: @paths_keep_values result0: 1 2 3{{$}}
// CHECK: @paths_keep_values result1: 1 2 3{{$}}
func.func @paths_keep_values(%a: !v {ssm.example = dense<[1.0, 2.0, 3.0]> : !v}, %b: !v)
    -> (!v, !v) {
  %0 = ssm.detach %a : !v
  %1 = ssm.graft %a, %b : !v
  return %0, %1 : !v, !v
}

// The mean of 4096 uniform draws is within 0.02 of a half, and another stream shares none of them.
// CHECK: @random result0: 1{{$}}
// CHECK: @random result1: 0{{$}}
!i = tensor<4096xi64>
!f = tensor<4096xf32>
func.func @random() -> (tensor<i1>, tensor<f32>) {
  %seed = ssm.constant 7.0 : !i
  %one = ssm.constant 1.0 : !i
  %index = ssm.iota : !i
  %draws = ssm.random %seed, %seed, %index : (!i, !i, !i) -> !f
  %total = ssm.sum %draws [0] : (!f) -> tensor<f32>
  %half = ssm.constant 2048.0 : tensor<f32>
  %error = ssm.sub %total, %half : tensor<f32>
  %size = ssm.abs %error : tensor<f32>
  %bound = ssm.constant 82.0 : tensor<f32>
  %near = ssm.less %size, %bound : (tensor<f32>, tensor<f32>) -> tensor<i1>
  %others = ssm.random %seed, %one, %index : (!i, !i, !i) -> !f
  %same = ssm.equal %draws, %others : (!f, !f) -> tensor<4096xi1>
  %flags = ssm.convert %same : (tensor<4096xi1>) -> !f
  %count = ssm.sum %flags [0] : (!f) -> tensor<f32>
  return %near, %count : tensor<i1>, tensor<f32>
}
