// RUN: ssmc-opt %s --ssm-raise --split-input-file --verify-diagnostics | FileCheck %s
// RUN: ssmc-opt %s --split-input-file --ssm-test-interpret -o /dev/null > %t.before
// RUN: ssmc-opt %s --split-input-file --ssm-raise --ssm-test-interpret --verify-diagnostics \
// RUN:   -o /dev/null | diff %t.before -

!pairs = tensor<2x3x2xf32>
!modes = tensor<2x3xcomplex<f32>>
!real = tensor<2x3x5xf32>
!all = tensor<2x3x5xcomplex<f32>>
!sum = tensor<2x5xcomplex<f32>>

// CHECK-LABEL: @einsum
// CHECK-NOT:   2x3x5x
// CHECK:       %[[K:.*]] = ssm.vandermonde {{.*}}(tensor<2x3x2xf64>, tensor<2x3x2xf64>)
// CHECK-NEXT:  return %[[K]]
func.func @einsum(%vpairs: !pairs, %xpairs: !pairs) -> tensor<2x5xf32> {
  %v = ssm.as_complex %vpairs : (!pairs) -> !modes
  %x = ssm.as_complex %xpairs : (!pairs) -> !modes
  %index = ssm.iota : tensor<5xi64>
  %steps = ssm.convert %index : (tensor<5xi64>) -> tensor<5xf32>
  %spread = ssm.arrange %steps [2] : (tensor<5xf32>) -> !real
  %zero = ssm.constant 0.0 : !real
  %l = ssm.complex %spread, %zero : (!real, !real) -> !all
  %rates = ssm.arrange %x [0, 1] : (!modes) -> !all
  %phases = ssm.mul %rates, %l : !all
  %powers = ssm.exp %phases : !all
  // expected-remark @+1 {{raised: Vandermonde kernel of 3 modes and length 5}}
  %sum = ssm.contract %v [0, 2], %powers [0, 2, 1] : (!modes, !all) -> !sum
  %k = ssm.real %sum : (!sum) -> tensor<2x5xf32>
  return %k : tensor<2x5xf32>
}

// -----

!pairs = tensor<2x3x2xf32>
!modes = tensor<2x3xcomplex<f32>>
!real = tensor<2x3x5xf32>
!all = tensor<2x3x5xcomplex<f32>>
!sum = tensor<2x5xcomplex<f32>>

// CHECK-LABEL: @imaginary_part_of_a_sum
// CHECK-NOT:   2x3x5x
// CHECK:       %[[K:.*]] = ssm.vandermonde {{.*}}(tensor<2x3x2xf64>, tensor<2x3x2xf64>)
// CHECK-NEXT:  return %[[K]]
func.func @imaginary_part_of_a_sum(%vpairs: !pairs, %xpairs: !pairs) -> tensor<2x5xf32> {
  %v = ssm.as_complex %vpairs : (!pairs) -> !modes
  %x = ssm.as_complex %xpairs : (!pairs) -> !modes
  %index = ssm.iota : tensor<5xi64>
  %steps = ssm.convert %index : (tensor<5xi64>) -> tensor<5xf32>
  %spread = ssm.arrange %steps [2] : (tensor<5xf32>) -> !real
  %zero = ssm.constant 0.0 : !real
  %l = ssm.complex %spread, %zero : (!real, !real) -> !all
  %rates = ssm.arrange %x [0, 1] : (!modes) -> !all
  %phases = ssm.mul %rates, %l : !all
  %powers = ssm.exp %phases : !all
  %weights = ssm.arrange %v [0, 1] : (!modes) -> !all
  %terms = ssm.mul %powers, %weights : !all
  // expected-remark @+1 {{raised: Vandermonde kernel of 3 modes and length 5}}
  %sum = ssm.sum %terms [1] : (!all) -> !sum
  %k = ssm.imag %sum : (!sum) -> tensor<2x5xf32>
  return %k : tensor<2x5xf32>
}

// -----

!pairs = tensor<2x3x2xf32>
!modes = tensor<2x3xcomplex<f32>>
!real = tensor<2x3x5xf32>
!all = tensor<2x3x5xcomplex<f32>>
!sum = tensor<2x5xcomplex<f32>>

// CHECK-LABEL: @uneven_steps
// CHECK-NOT:   ssm.vandermonde
func.func @uneven_steps(%vpairs: !pairs, %xpairs: !pairs) -> tensor<2x5xf32> {
  %v = ssm.as_complex %vpairs : (!pairs) -> !modes
  %x = ssm.as_complex %xpairs : (!pairs) -> !modes
  %index = ssm.iota : tensor<5xi64>
  %squares = ssm.mul %index, %index : tensor<5xi64>
  %steps = ssm.convert %squares : (tensor<5xi64>) -> tensor<5xf32>
  %spread = ssm.arrange %steps [2] : (tensor<5xf32>) -> !real
  %zero = ssm.constant 0.0 : !real
  %l = ssm.complex %spread, %zero : (!real, !real) -> !all
  %rates = ssm.arrange %x [0, 1] : (!modes) -> !all
  %phases = ssm.mul %rates, %l : !all
  %powers = ssm.exp %phases : !all
  %sum = ssm.contract %v [0, 2], %powers [0, 2, 1] : (!modes, !all) -> !sum
  %k = ssm.real %sum : (!sum) -> tensor<2x5xf32>
  return %k : tensor<2x5xf32>
}

// -----

!pairs = tensor<2x3x2xf32>
!modes = tensor<2x3xcomplex<f32>>
!real = tensor<2x3x5xf32>
!all = tensor<2x3x5xcomplex<f32>>
!sum = tensor<2x5xcomplex<f32>>

// CHECK-LABEL: @rounded_steps
// CHECK-NOT:   ssm.vandermonde
func.func @rounded_steps(%vpairs: !pairs, %xpairs: !pairs) -> tensor<2x5xf32> {
  %v = ssm.as_complex %vpairs : (!pairs) -> !modes
  %x = ssm.as_complex %xpairs : (!pairs) -> !modes
  %index = ssm.iota : tensor<5xi64>
  %short = ssm.convert %index : (tensor<5xi64>) -> tensor<5xbf16>
  %steps = ssm.convert %short : (tensor<5xbf16>) -> tensor<5xf32>
  %spread = ssm.arrange %steps [2] : (tensor<5xf32>) -> !real
  %zero = ssm.constant 0.0 : !real
  %l = ssm.complex %spread, %zero : (!real, !real) -> !all
  %rates = ssm.arrange %x [0, 1] : (!modes) -> !all
  %phases = ssm.mul %rates, %l : !all
  %powers = ssm.exp %phases : !all
  %sum = ssm.contract %v [0, 2], %powers [0, 2, 1] : (!modes, !all) -> !sum
  %k = ssm.real %sum : (!sum) -> tensor<2x5xf32>
  return %k : tensor<2x5xf32>
}

// -----

!pairs = tensor<2x3x2xf32>
!modes = tensor<2x3xcomplex<f32>>
!real = tensor<2x3x5xf32>
!all = tensor<2x3x5xcomplex<f32>>
!sum = tensor<2x5xcomplex<f32>>

// CHECK-LABEL: @weights_vary_in_time
// CHECK-NOT:   ssm.vandermonde
func.func @weights_vary_in_time(%vpairs: !pairs, %xpairs: !pairs) -> tensor<2x5xf32> {
  %v = ssm.as_complex %vpairs : (!pairs) -> !modes
  %x = ssm.as_complex %xpairs : (!pairs) -> !modes
  %index = ssm.iota : tensor<5xi64>
  %steps = ssm.convert %index : (tensor<5xi64>) -> tensor<5xf32>
  %spread = ssm.arrange %steps [2] : (tensor<5xf32>) -> !real
  %zero = ssm.constant 0.0 : !real
  %l = ssm.complex %spread, %zero : (!real, !real) -> !all
  %rates = ssm.arrange %x [0, 1] : (!modes) -> !all
  %phases = ssm.mul %rates, %l : !all
  %powers = ssm.exp %phases : !all
  %terms = ssm.mul %powers, %l : !all
  %sum = ssm.sum %terms [1] : (!all) -> !sum
  %k = ssm.real %sum : (!sum) -> tensor<2x5xf32>
  return %k : tensor<2x5xf32>
}
