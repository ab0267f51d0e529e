// RUN: ssmc-opt %s --ssm-raise --split-input-file --verify-diagnostics | FileCheck %s
// RUN: ssmc-opt %s --split-input-file --ssm-test-interpret -o /dev/null > %t.before
// RUN: ssmc-opt %s --split-input-file --ssm-raise --ssm-test-interpret --verify-diagnostics \
// RUN:   -o /dev/null | diff %t.before -

!pairs = tensor<2x5x2xf32>
!bins = tensor<2x5xcomplex<f32>>

// CHECK-LABEL: @causal
// CHECK-NEXT:  ssm.long_conv %arg0, %arg1 :
// CHECK-NEXT:  return
func.func @causal(%u: tensor<2x4xf32>, %k: tensor<2x4xf32>) -> tensor<2x4xf32> {
  %uzeros = ssm.constant 0.0 : tensor<2x4xf32>
  %upadded = ssm.concat %u, %uzeros {axis = 1}
      : (tensor<2x4xf32>, tensor<2x4xf32>) -> tensor<2x8xf32>
  %upairs = ssm.rfft %upadded : (tensor<2x8xf32>) -> !pairs
  %ubins = ssm.as_complex %upairs : (!pairs) -> !bins
  %kzeros = ssm.constant 0.0 : tensor<2x4xf32>
  %kpadded = ssm.concat %k, %kzeros {axis = 1}
      : (tensor<2x4xf32>, tensor<2x4xf32>) -> tensor<2x8xf32>
  %kpairs = ssm.rfft %kpadded : (tensor<2x8xf32>) -> !pairs
  %kbins = ssm.as_complex %kpairs : (!pairs) -> !bins
  %product = ssm.mul %ubins, %kbins : !bins
  %pairs = ssm.as_real %product : (!bins) -> !pairs
  // expected-remark @+1 {{raised: causal long convolution of length 4}}
  %whole = ssm.irfft %pairs {scale = 0.125} : (!pairs) -> tensor<2x8xf32>
  %y = ssm.slice %whole {axis = 1, start = 0} : (tensor<2x8xf32>) -> tensor<2x4xf32>
  return %y : tensor<2x4xf32>
}

// -----

!pairs = tensor<2x5x2xf32>
!bins = tensor<2x5xcomplex<f32>>

// CHECK-LABEL: @shortest_transform
// CHECK-NEXT:  ssm.long_conv %arg0, %arg1 :
func.func @shortest_transform(%u: tensor<2x5xf32>, %k: tensor<2x4xf32>) -> tensor<2x5xf32> {
  %uzeros = ssm.constant 0.0 : tensor<2x3xf32>
  %upadded = ssm.concat %u, %uzeros {axis = 1}
      : (tensor<2x5xf32>, tensor<2x3xf32>) -> tensor<2x8xf32>
  %upairs = ssm.rfft %upadded : (tensor<2x8xf32>) -> !pairs
  %ubins = ssm.as_complex %upairs : (!pairs) -> !bins
  %kzeros = ssm.constant 0.0 : tensor<2x4xf32>
  %kpadded = ssm.concat %k, %kzeros {axis = 1}
      : (tensor<2x4xf32>, tensor<2x4xf32>) -> tensor<2x8xf32>
  %kpairs = ssm.rfft %kpadded : (tensor<2x8xf32>) -> !pairs
  %kbins = ssm.as_complex %kpairs : (!pairs) -> !bins
  %product = ssm.mul %ubins, %kbins : !bins
  %pairs = ssm.as_real %product : (!bins) -> !pairs
  // expected-remark @+1 {{raised: causal}}
  %whole = ssm.irfft %pairs {scale = 0.125} : (!pairs) -> tensor<2x8xf32>
  %y = ssm.slice %whole {axis = 1, start = 0} : (tensor<2x8xf32>) -> tensor<2x5xf32>
  return %y : tensor<2x5xf32>
}

// -----

!pairs = tensor<2x5x2xf32>
!bins = tensor<2x5xcomplex<f32>>

// CHECK-LABEL: @circular_by_one
// CHECK-NOT:   ssm.long_conv
// CHECK:       ssm.irfft
func.func @circular_by_one(%u: tensor<2x5xf32>, %k: tensor<2x5xf32>) -> tensor<2x5xf32> {
  %uzeros = ssm.constant 0.0 : tensor<2x3xf32>
  %upadded = ssm.concat %u, %uzeros {axis = 1}
      : (tensor<2x5xf32>, tensor<2x3xf32>) -> tensor<2x8xf32>
  %upairs = ssm.rfft %upadded : (tensor<2x8xf32>) -> !pairs
  %ubins = ssm.as_complex %upairs : (!pairs) -> !bins
  %kzeros = ssm.constant 0.0 : tensor<2x3xf32>
  %kpadded = ssm.concat %k, %kzeros {axis = 1}
      : (tensor<2x5xf32>, tensor<2x3xf32>) -> tensor<2x8xf32>
  %kpairs = ssm.rfft %kpadded : (tensor<2x8xf32>) -> !pairs
  %kbins = ssm.as_complex %kpairs : (!pairs) -> !bins
  %product = ssm.mul %ubins, %kbins : !bins
  %pairs = ssm.as_real %product : (!bins) -> !pairs
  %whole = ssm.irfft %pairs {scale = 0.125} : (!pairs) -> tensor<2x8xf32>
  %y = ssm.slice %whole {axis = 1, start = 0} : (tensor<2x8xf32>) -> tensor<2x5xf32>
  return %y : tensor<2x5xf32>
}

// -----

!pairs = tensor<2x5x2xf32>
!bins = tensor<2x5xcomplex<f32>>

// CHECK-LABEL: @centred
// CHECK-NEXT:  ssm.long_conv %arg0, %arg1 {offset = 2 : i64}
func.func @centred(%u: tensor<2x5xf32>, %k: tensor<2x5xf32>) -> tensor<2x5xf32> {
  %uzeros = ssm.constant 0.0 : tensor<2x3xf32>
  %upadded = ssm.concat %u, %uzeros {axis = 1}
      : (tensor<2x5xf32>, tensor<2x3xf32>) -> tensor<2x8xf32>
  %upairs = ssm.rfft %upadded : (tensor<2x8xf32>) -> !pairs
  %ubins = ssm.as_complex %upairs : (!pairs) -> !bins
  %kzeros = ssm.constant 0.0 : tensor<2x3xf32>
  %kpadded = ssm.concat %k, %kzeros {axis = 1}
      : (tensor<2x5xf32>, tensor<2x3xf32>) -> tensor<2x8xf32>
  %kpairs = ssm.rfft %kpadded : (tensor<2x8xf32>) -> !pairs
  %kbins = ssm.as_complex %kpairs : (!pairs) -> !bins
  %product = ssm.mul %ubins, %kbins : !bins
  %pairs = ssm.as_real %product : (!bins) -> !pairs
  // expected-remark @+1 {{raised: causal}}
  %whole = ssm.irfft %pairs {scale = 0.125} : (!pairs) -> tensor<2x8xf32>
  %y = ssm.slice %whole {axis = 1, start = 2} : (tensor<2x8xf32>) -> tensor<2x5xf32>
  return %y : tensor<2x5xf32>
}

// -----

!pairs = tensor<2x5x2xf32>
!bins = tensor<2x5xcomplex<f32>>

// CHECK-LABEL: @two_sided
// CHECK:       ssm.long_conv {{.*}} {offset = 3 : i64} : (tensor<2x4xf32>, tensor<2x7xf32>)
func.func @two_sided(%u: tensor<2x4xf32>, %k: tensor<2x8xf32>) -> tensor<2x4xf32> {
  %uzeros = ssm.constant 0.0 : tensor<2x4xf32>
  %upadded = ssm.concat %u, %uzeros {axis = 1}
      : (tensor<2x4xf32>, tensor<2x4xf32>) -> tensor<2x8xf32>
  %upairs = ssm.rfft %upadded : (tensor<2x8xf32>) -> !pairs
  %ubins = ssm.as_complex %upairs : (!pairs) -> !bins
  %kpairs = ssm.rfft %k : (tensor<2x8xf32>) -> !pairs
  %kbins = ssm.as_complex %kpairs : (!pairs) -> !bins
  %product = ssm.mul %ubins, %kbins : !bins
  %pairs = ssm.as_real %product : (!bins) -> !pairs
  // expected-remark @+1 {{raised: two-sided}}
  %whole = ssm.irfft %pairs {scale = 0.125} : (!pairs) -> tensor<2x8xf32>
  %y = ssm.slice %whole {axis = 1, start = 0} : (tensor<2x8xf32>) -> tensor<2x4xf32>
  return %y : tensor<2x4xf32>
}

// -----

!pairs = tensor<2x5x2xf32>
!bins = tensor<2x5xcomplex<f32>>

// CHECK-LABEL: @scaled
// CHECK:       %[[K:.*]] = ssm.mul %arg1
// CHECK-NEXT:  ssm.long_conv %arg0, %[[K]]
func.func @scaled(%u: tensor<2x4xf32>, %k: tensor<2x4xf32>) -> tensor<2x4xf32> {
  %uzeros = ssm.constant 0.0 : tensor<2x4xf32>
  %upadded = ssm.concat %u, %uzeros {axis = 1}
      : (tensor<2x4xf32>, tensor<2x4xf32>) -> tensor<2x8xf32>
  %upairs = ssm.rfft %upadded : (tensor<2x8xf32>) -> !pairs
  %ubins = ssm.as_complex %upairs : (!pairs) -> !bins
  %kzeros = ssm.constant 0.0 : tensor<2x4xf32>
  %kpadded = ssm.concat %k, %kzeros {axis = 1}
      : (tensor<2x4xf32>, tensor<2x4xf32>) -> tensor<2x8xf32>
  %kpairs = ssm.rfft %kpadded : (tensor<2x8xf32>) -> !pairs
  %kbins = ssm.as_complex %kpairs : (!pairs) -> !bins
  %three = ssm.constant 3.0 : !bins
  %factor = ssm.div %kbins, %three : !bins
  %product = ssm.mul %ubins, %factor : !bins
  %pairs = ssm.as_real %product : (!bins) -> !pairs
  // expected-remark @+1 {{raised: causal}}
  %whole = ssm.irfft %pairs {scale = 1.0} : (!pairs) -> tensor<2x8xf32>
  %y = ssm.slice %whole {axis = 1, start = 0} : (tensor<2x8xf32>) -> tensor<2x4xf32>
  return %y : tensor<2x4xf32>
}

// -----

!pairs = tensor<2x5x2xf32>
!bins = tensor<2x5xcomplex<f32>>

// CHECK-LABEL: @correlation
// CHECK-NOT:   ssm.long_conv
// CHECK:       ssm.irfft
func.func @correlation(%u: tensor<2x4xf32>, %k: tensor<2x4xf32>) -> tensor<2x4xf32> {
  %uzeros = ssm.constant 0.0 : tensor<2x4xf32>
  %upadded = ssm.concat %u, %uzeros {axis = 1}
      : (tensor<2x4xf32>, tensor<2x4xf32>) -> tensor<2x8xf32>
  %upairs = ssm.rfft %upadded : (tensor<2x8xf32>) -> !pairs
  %ubins = ssm.as_complex %upairs : (!pairs) -> !bins
  %kzeros = ssm.constant 0.0 : tensor<2x4xf32>
  %kpadded = ssm.concat %k, %kzeros {axis = 1}
      : (tensor<2x4xf32>, tensor<2x4xf32>) -> tensor<2x8xf32>
  %kpairs = ssm.rfft %kpadded : (tensor<2x8xf32>) -> !pairs
  %kbins = ssm.as_complex %kpairs : (!pairs) -> !bins
  %factor = ssm.conj %kbins : !bins
  %product = ssm.mul %ubins, %factor : !bins
  %pairs = ssm.as_real %product : (!bins) -> !pairs
  %whole = ssm.irfft %pairs {scale = 0.125} : (!pairs) -> tensor<2x8xf32>
  %y = ssm.slice %whole {axis = 1, start = 0} : (tensor<2x8xf32>) -> tensor<2x4xf32>
  return %y : tensor<2x4xf32>
}

// -----

!pairs = tensor<2x5x2xf32>
!bins = tensor<2x5xcomplex<f32>>

// CHECK-LABEL: @rotated
// CHECK-NOT:   ssm.long_conv
// CHECK:       ssm.irfft
func.func @rotated(%u: tensor<2x4xf32>, %k: tensor<2x4xf32>) -> tensor<2x4xf32> {
  %uzeros = ssm.constant 0.0 : tensor<2x4xf32>
  %upadded = ssm.concat %u, %uzeros {axis = 1}
      : (tensor<2x4xf32>, tensor<2x4xf32>) -> tensor<2x8xf32>
  %upairs = ssm.rfft %upadded : (tensor<2x8xf32>) -> !pairs
  %ubins = ssm.as_complex %upairs : (!pairs) -> !bins
  %kzeros = ssm.constant 0.0 : tensor<2x4xf32>
  %kpadded = ssm.concat %k, %kzeros {axis = 1}
      : (tensor<2x4xf32>, tensor<2x4xf32>) -> tensor<2x8xf32>
  %kpairs = ssm.rfft %kpadded : (tensor<2x8xf32>) -> !pairs
  %kbins = ssm.as_complex %kpairs : (!pairs) -> !bins
  %i = ssm.constant 0.0 {imaginary = 1.0} : !bins
  %factor = ssm.mul %kbins, %i : !bins
  %product = ssm.mul %ubins, %factor : !bins
  %pairs = ssm.as_real %product : (!bins) -> !pairs
  %whole = ssm.irfft %pairs {scale = 0.125} : (!pairs) -> tensor<2x8xf32>
  %y = ssm.slice %whole {axis = 1, start = 0} : (tensor<2x8xf32>) -> tensor<2x4xf32>
  return %y : tensor<2x4xf32>
}
