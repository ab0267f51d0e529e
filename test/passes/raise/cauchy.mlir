// RUN: ssmc-opt %s --ssm-raise --split-input-file --verify-diagnostics | FileCheck %s
// RUN: ssmc-opt %s --split-input-file --ssm-test-interpret -o /dev/null > %t.before
// RUN: ssmc-opt %s --split-input-file --ssm-raise --ssm-test-interpret --verify-diagnostics \
// RUN:   -o /dev/null | diff %t.before -

!all = tensor<2x3x5xcomplex<f64>>
!v = tensor<2x3xcomplex<f64>>

// CHECK-LABEL: @plain
// CHECK-NOT:   2x3x5x
// CHECK:       ssm.cauchy {{.*}} -> tensor<4x5xf64>
func.func @plain(%a: tensor<2x3x2xf64>, %b: tensor<5x2xf64>, %c: tensor<3x2xf64>)
    -> tensor<2x5xf64> {
  %0 = ssm.as_complex %a : (tensor<2x3x2xf64>) -> !v
  %1 = ssm.as_complex %b : (tensor<5x2xf64>) -> tensor<5xcomplex<f64>>
  %2 = ssm.as_complex %c : (tensor<3x2xf64>) -> tensor<3xcomplex<f64>>
  %v = ssm.arrange %0 [0, 1] : (!v) -> !all
  %z = ssm.arrange %1 [2] : (tensor<5xcomplex<f64>>) -> !all
  %w = ssm.arrange %2 [1] : (tensor<3xcomplex<f64>>) -> !all
  %distance = ssm.sub %z, %w : !all
  %terms = ssm.div %v, %distance : !all
  // expected-remark @+1 {{raised: Cauchy sum of 3 poles at 5 points, for 2 numerators at once}}
  %sum = ssm.sum %terms [1] : (!all) -> tensor<2x5xcomplex<f64>>
  %y = ssm.real %sum : (tensor<2x5xcomplex<f64>>) -> tensor<2x5xf64>
  return %y : tensor<2x5xf64>
}

// -----

!all = tensor<2x3x5xcomplex<f64>>
!v = tensor<2x3xcomplex<f64>>

// CHECK-LABEL: @swapped
// CHECK-NOT:   2x3x5x
// CHECK:       ssm.cauchy {{.*}} -> tensor<4x5xf64>
func.func @swapped(%a: tensor<2x3x2xf64>, %b: tensor<5x2xf64>, %c: tensor<3x2xf64>)
    -> tensor<2x5xf64> {
  %0 = ssm.as_complex %a : (tensor<2x3x2xf64>) -> !v
  %1 = ssm.as_complex %b : (tensor<5x2xf64>) -> tensor<5xcomplex<f64>>
  %2 = ssm.as_complex %c : (tensor<3x2xf64>) -> tensor<3xcomplex<f64>>
  %v = ssm.arrange %0 [0, 1] : (!v) -> !all
  %z = ssm.arrange %1 [2] : (tensor<5xcomplex<f64>>) -> !all
  %w = ssm.arrange %2 [1] : (tensor<3xcomplex<f64>>) -> !all
  %distance = ssm.sub %w, %z : !all
  %terms = ssm.div %v, %distance : !all
  // expected-remark @+1 {{raised: Cauchy sum of 3 poles at 5 points, for 2 numerators at once}}
  %sum = ssm.sum %terms [1] : (!all) -> tensor<2x5xcomplex<f64>>
  %y = ssm.real %sum : (tensor<2x5xcomplex<f64>>) -> tensor<2x5xf64>
  return %y : tensor<2x5xf64>
}

// -----

!all = tensor<2x3x5xcomplex<f64>>
!v = tensor<3x5xcomplex<f64>>

// CHECK-LABEL: @numerator_changes_with_the_point
// CHECK-NOT:   ssm.cauchy
func.func @numerator_changes_with_the_point(%a: tensor<3x5x2xf64>, %b: tensor<5x2xf64>, %c: tensor<3x2xf64>)
    -> tensor<2x5xf64> {
  %0 = ssm.as_complex %a : (tensor<3x5x2xf64>) -> !v
  %1 = ssm.as_complex %b : (tensor<5x2xf64>) -> tensor<5xcomplex<f64>>
  %2 = ssm.as_complex %c : (tensor<3x2xf64>) -> tensor<3xcomplex<f64>>
  %v = ssm.arrange %0 [1, 2] : (!v) -> !all
  %z = ssm.arrange %1 [2] : (tensor<5xcomplex<f64>>) -> !all
  %w = ssm.arrange %2 [1] : (tensor<3xcomplex<f64>>) -> !all
  %distance = ssm.sub %z, %w : !all
  %terms = ssm.div %v, %distance : !all
  %sum = ssm.sum %terms [1] : (!all) -> tensor<2x5xcomplex<f64>>
  %y = ssm.real %sum : (tensor<2x5xcomplex<f64>>) -> tensor<2x5xf64>
  return %y : tensor<2x5xf64>
}
