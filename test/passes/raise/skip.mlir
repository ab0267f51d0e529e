// RUN: ssmc-opt %s --ssm-raise --split-input-file --verify-diagnostics | FileCheck %s
// RUN: ssmc-opt %s --split-input-file --ssm-test-interpret -o /dev/null > %t.before
// RUN: ssmc-opt %s --split-input-file --ssm-raise --ssm-test-interpret --verify-diagnostics \
// RUN:   -o /dev/null | diff %t.before -

!s = tensor<2x4xf32>

// CHECK-LABEL: @gain_of_each_row
// CHECK:       %[[Y:.*]] = ssm.long_conv
// CHECK-NEXT:  return %[[Y]]
func.func @gain_of_each_row(%u: !s, %k: !s, %d: tensor<2xf32>) -> !s {
  %y = ssm.long_conv %u, %k : (!s, !s) -> !s
  %gain = ssm.arrange %d [0] : (tensor<2xf32>) -> !s
  %skip = ssm.mul %gain, %u : !s
  // expected-remark @+1 {{raised: skip connection}}
  %out = ssm.add %y, %skip : !s
  return %out : !s
}

// -----

!s = tensor<2x4xf32>

// CHECK-LABEL: @lag_zero_at_an_offset
// CHECK:       %[[Y:.*]] = ssm.long_conv
// CHECK-NEXT:  return %[[Y]]
func.func @lag_zero_at_an_offset(%u: !s, %k: !s, %d: tensor<2xf32>) -> !s {
  %y = ssm.long_conv %u, %k {offset = 2} : (!s, !s) -> !s
  %gain = ssm.arrange %d [0] : (tensor<2xf32>) -> !s
  %skip = ssm.mul %gain, %u : !s
  // expected-remark @+1 {{raised: skip connection}}
  %out = ssm.add %y, %skip : !s
  return %out : !s
}

// -----

!s = tensor<2x4xf32>

// CHECK-LABEL: @no_tap_for_lag_zero
// CHECK-NEXT:  ssm.long_conv %arg0, %arg1
func.func @no_tap_for_lag_zero(%u: !s, %k: tensor<2x2xf32>, %d: tensor<2xf32>) -> !s {
  %y = ssm.long_conv %u, %k {offset = 2} : (!s, tensor<2x2xf32>) -> !s
  %gain = ssm.arrange %d [0] : (tensor<2xf32>) -> !s
  %skip = ssm.mul %gain, %u : !s
  %out = ssm.add %y, %skip : !s
  return %out : !s
}

// -----

!s = tensor<2x4xf32>

// CHECK-LABEL: @gain_varies_in_time
// CHECK-NEXT:  ssm.long_conv %arg0, %arg1
func.func @gain_varies_in_time(%u: !s, %k: !s, %d: tensor<4xf32>) -> !s {
  %y = ssm.long_conv %u, %k : (!s, !s) -> !s
  %gain = ssm.arrange %d [1] : (tensor<4xf32>) -> !s
  %skip = ssm.mul %gain, %u : !s
  %out = ssm.add %y, %skip : !s
  return %out : !s
}

// -----

!s = tensor<2x4xf32>

// CHECK-LABEL: @filter_is_shared
// CHECK-NEXT:  ssm.long_conv %arg0, %arg1
func.func @filter_is_shared(%u: !s, %k: tensor<1x4xf32>, %d: tensor<2xf32>) -> !s {
  %y = ssm.long_conv %u, %k : (!s, tensor<1x4xf32>) -> !s
  %gain = ssm.arrange %d [0] : (tensor<2xf32>) -> !s
  %skip = ssm.mul %gain, %u : !s
  %out = ssm.add %y, %skip : !s
  return %out : !s
}

// -----

!s = tensor<2x4xf32>

// CHECK-LABEL: @another_signal
// CHECK-NEXT:  ssm.long_conv %arg0, %arg1
func.func @another_signal(%u: !s, %k: !s, %d: tensor<2xf32>, %w: !s) -> !s {
  %y = ssm.long_conv %u, %k : (!s, !s) -> !s
  %gain = ssm.arrange %d [0] : (tensor<2xf32>) -> !s
  %skip = ssm.mul %gain, %w : !s
  %out = ssm.add %y, %skip : !s
  return %out : !s
}

// -----

!s = tensor<2x4xf32>

// CHECK-LABEL: @convolution_is_used_too
// CHECK-NEXT:  ssm.long_conv %arg0, %arg1
func.func @convolution_is_used_too(%u: !s, %k: !s, %d: tensor<2xf32>) -> (!s, !s) {
  %y = ssm.long_conv %u, %k : (!s, !s) -> !s
  %gain = ssm.arrange %d [0] : (tensor<2xf32>) -> !s
  %skip = ssm.mul %gain, %u : !s
  %out = ssm.add %y, %skip : !s
  return %out, %y : !s, !s
}
