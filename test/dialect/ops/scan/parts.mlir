// The ops and forms that become an ssm.linear_scan, or that it becomes.

// RUN: ssmc-opt %s --split-input-file --verify-diagnostics --ssm-test-gradients -o /dev/null
// RUN: ssmc-opt %s --split-input-file --verify-diagnostics --ssm-test-interpret -o /dev/null \
// RUN:   | FileCheck %s

// CHECK: @log_sums result0: 0 0.693147 1000 1000.69
func.func @log_sums(%x: tensor<4xf64> {ssm.example = dense<[0., 0., 1000., 1000.]> : tensor<4xf64>})
    -> tensor<4xf64> {
  %y = ssm.logcumsumexp %x {axis = 0} : tensor<4xf64>
  return %y : tensor<4xf64>
}

// -----

!x = tensor<3xf64>

// CHECK: @exclusive result0: 11 3 1
func.func @exclusive(%a: !x {ssm.example = dense<[5., 3., 2.]> : !x},
                     %b: !x {ssm.example = dense<[7., 2., 1.]> : !x},
                     %h0: tensor<f64> {ssm.example = dense<1.> : tensor<f64>}) -> !x {
  %h = ssm.linear_scan %a, %b, %h0 {axis = 0, reverse, exclusive} : (!x, !x, tensor<f64>) -> !x
  return %h : !x
}

// -----

!plane = tensor<1x2xf64>
!state = tensor<1xf64>

// From 1, with a = i and b = 2, the states are 2 + i and 1 + 2i.
// CHECK: @planes result0: 2 1 1 2
func.func @planes(%zero: !plane {ssm.example = dense<0.> : !plane},
                  %one: !plane {ssm.example = dense<1.> : !plane},
                  %two: !plane {ssm.example = dense<2.> : !plane},
                  %re: !state {ssm.example = dense<1.> : !state},
                  %im: !state {ssm.example = dense<0.> : !state}) -> tensor<2x2xf64> {
  %h = ssm.complex_scan %zero, %one, %two, %zero, %re, %im {axis = 1}
      : (!plane, !plane, !plane, !plane, !state, !state) -> tensor<2x2xf64>
  return %h : tensor<2x2xf64>
}

// -----

func.func @no_such_axis(%x: tensor<4xf64>) -> tensor<4xf64> {
  // expected-error @+1 {{has no axis 1}}
  %y = ssm.logcumsumexp %x {axis = 1} : tensor<4xf64>
  return %y : tensor<4xf64>
}

// -----

!plane = tensor<1x2xf64>

func.func @one_part(%x: !plane, %h0: tensor<1xf64>) -> !plane {
  // expected-error @+1 {{needs planes [1, ...], a state without their axis, and a result [2, ...]}}
  %h = ssm.complex_scan %x, %x, %x, %x, %h0, %h0 {axis = 1}
      : (!plane, !plane, !plane, !plane, tensor<1xf64>, tensor<1xf64>) -> !plane
  return %h : !plane
}
