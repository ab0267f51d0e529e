// RUN: ssmc-opt %s --split-input-file --ssm-lower-complex --ssm-fuse \
// RUN:   | FileCheck %s --implicit-check-not=ssm.launch
// RUN: ssmc-opt %s --split-input-file --ssm-lower-complex --ssm-test-launches -o /dev/null
// RUN: ssmc-opt %s --split-input-file --ssm-test-interpret -o /dev/null > %t.before
// RUN: ssmc-opt %s --split-input-file --ssm-lower-complex --ssm-test-interpret -o /dev/null \
// RUN:   | diff %t.before -

!x = tensor<2x5x8xf32>

// The gates before the scan and after it are fused, and the decay is read where it lies.
// CHECK-LABEL: @channels_innermost
// CHECK:       ssm.launch.linear_scan<element = f32, parts = 1, reverse = false, exclusive = false> (c0 = 2, c1 = 5, c2 = 8)
// CHECK:       ssm.stage "Load"
// CHECK:       ssm.load %arg0 [0, 0, 1]
// CHECK:       ssm.tanh
// CHECK:       ssm.stage "Store"
// CHECK:       ssm.mul
func.func @channels_innermost(%decay: tensor<8xf32>, %x: !x, %gate: !x, %h0: tensor<2x8xf32>) -> !x {
  %a = ssm.arrange %decay [2] : (tensor<8xf32>) -> !x
  %b = ssm.tanh %x : !x
  %h = ssm.linear_scan %a, %b, %h0 {axis = 1} : (!x, !x, tensor<2x8xf32>) -> !x
  %y = ssm.mul %h, %gate : !x
  return %y : !x
}

// -----

!x = tensor<3x6x4xf64>

// CHECK-LABEL: @few_channels
// CHECK:       ssm.launch.linear_scan<element = f64, parts = 1, reverse = true, exclusive = false> (c0 = 12, c1 = 6, c2 = 1)
func.func @few_channels(%a: !x, %b: !x, %h0: tensor<3x4xf64>) -> !x {
  %h = ssm.linear_scan %a, %b, %h0 {axis = 1, reverse} : (!x, !x, tensor<3x4xf64>) -> !x
  return %h : !x
}

// -----

// CHECK-LABEL: @one_line
// CHECK:       ssm.launch.linear_scan<{{.*}} (c0 = 1, c1 = 7, c2 = 1)
func.func @one_line(%a: tensor<7xf32>, %b: tensor<7xf32>, %h0: tensor<f32>) -> tensor<7xf32> {
  %h = ssm.linear_scan %a, %b, %h0 {axis = 0}
      : (tensor<7xf32>, tensor<7xf32>, tensor<f32>) -> tensor<7xf32>
  return %h : tensor<7xf32>
}

// -----

!z = tensor<5x8xcomplex<f32>>
!pairs = tensor<5x8x2xf32>

// Both parts of the state reach the epilogue at once.
// CHECK-LABEL: @rotating
// CHECK:       ssm.launch.linear_scan<element = f32, parts = 2, reverse = true, exclusive = false> (c0 = 1, c1 = 5, c2 = 8)
func.func @rotating(%p: !pairs, %q: !pairs, %r: tensor<8x2xf32>) -> tensor<5x8xf32> {
  %a = ssm.as_complex %p : (!pairs) -> !z
  %b = ssm.as_complex %q : (!pairs) -> !z
  %h0 = ssm.as_complex %r : (tensor<8x2xf32>) -> tensor<8xcomplex<f32>>
  %h = ssm.linear_scan %a, %b, %h0 {axis = 0, reverse} : (!z, !z, tensor<8xcomplex<f32>>) -> !z
  %read = ssm.mul %h, %b : !z
  %y = ssm.real %read : (!z) -> tensor<5x8xf32>
  return %y : tensor<5x8xf32>
}

// -----

!z = tensor<5x8xcomplex<f32>>
!pairs = tensor<5x8x2xf32>

// A real decay keeps the parts apart, and only one of them is needed here.
// CHECK-LABEL: @real_decay
// CHECK:       ssm.launch.linear_scan<element = f32, parts = 1,
func.func @real_decay(%p: tensor<5x8xf32>, %q: !pairs) -> tensor<5x8xf32> {
  %zero = ssm.constant 0.0 : tensor<5x8xf32>
  %a = ssm.complex %p, %zero : (tensor<5x8xf32>, tensor<5x8xf32>) -> !z
  %b = ssm.as_complex %q : (!pairs) -> !z
  %h0 = ssm.constant 1.0 {imaginary = 2.0} : tensor<8xcomplex<f32>>
  %h = ssm.linear_scan %a, %b, %h0 {axis = 0} : (!z, !z, tensor<8xcomplex<f32>>) -> !z
  %y = ssm.imag %h : (!z) -> tensor<5x8xf32>
  return %y : tensor<5x8xf32>
}
