// RUN: ssmc-opt %s --ssm-lower-complex | FileCheck %s --implicit-check-not=complex
// RUN: ssmc-opt %s --ssm-test-interpret -o /dev/null > %t.before
// RUN: ssmc-opt %s --ssm-lower-complex --ssm-test-interpret -o /dev/null | diff %t.before -

!p = tensor<4x2xf64>
!z = tensor<4xcomplex<f64>>
!r = tensor<4xf64>

// One argument in each quadrant.
// CHECK-LABEL: @functions
func.func @functions(
    %pairs: !p {ssm.example = dense<[[0.5, 2.0], [-3.0, 0.25], [-0.5, -1.0], [2.0, -4.0]]> : !p},
    %others: !p) -> tensor<48x2xf64> {
  %a = ssm.as_complex %pairs : (!p) -> !z
  %b = ssm.as_complex %others : (!p) -> !z
  %0 = ssm.add %a, %b : !z
  %1 = ssm.sub %a, %b : !z
  %2 = ssm.mul %a, %b : !z
  %3 = ssm.div %b, %a : !z
  %4 = ssm.grad_mul %a, %b : !z
  %5 = ssm.conj %a : !z
  %6 = ssm.exp %a : !z
  %7 = ssm.expm1 %a : !z
  %8 = ssm.log %a : !z
  %9 = ssm.sqrt %a : !z
  %10 = ssm.sin %a : !z
  %11 = ssm.cos %a : !z
  %all = ssm.concat %0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11 {axis = 0}
      : (!z, !z, !z, !z, !z, !z, !z, !z, !z, !z, !z, !z) -> tensor<48xcomplex<f64>>
  %out = ssm.as_real %all : (tensor<48xcomplex<f64>>) -> tensor<48x2xf64>
  return %out : tensor<48x2xf64>
}

// Both sides of the branch cut, zero, and a number whose square overflows.
// CHECK-LABEL: @edges
func.func @edges(
    %pairs: !p {ssm.example = dense<[[-4.0, 0.0], [-4.0, -0.0], [0.0, 0.0], [1.0e200, 1.0e200]]> : !p})
    -> (!p, !p) {
  %a = ssm.as_complex %pairs : (!p) -> !z
  %root = ssm.sqrt %a : !z
  %0 = ssm.as_real %root : (!z) -> !p
  %zero = ssm.constant 0.0 : !z
  %empty = ssm.equal %a, %zero : (!z, !z) -> tensor<4xi1>
  %i = ssm.constant 0.0 {imaginary = 1.0} : !z
  %divisor = ssm.select %empty, %i, %a : (tensor<4xi1>, !z, !z) -> !z
  %one = ssm.div %divisor, %divisor : !z
  %1 = ssm.as_real %one : (!z) -> !p
  return %0, %1 : !p, !p
}

// Known zeros cost nothing: Im exp(i x) is sin(x).
// CHECK-LABEL: @phase
// CHECK-NEXT:  ssm.sin %arg0
// CHECK-NEXT:  return
func.func @phase(%x: !r) -> !r {
  %zero = ssm.constant 0.0 : !r
  %0 = ssm.complex %x, %zero : (!r, !r) -> !z
  %i = ssm.constant 0.0 {imaginary = 1.0} : !z
  %1 = ssm.mul %i, %0 : !z
  %2 = ssm.exp %1 : !z
  %3 = ssm.imag %2 : (!z) -> !r
  return %3 : !r
}

// The real part of a product needs two of its four real products.
// CHECK-LABEL:   @real_part_of_a_product
// CHECK-COUNT-2: ssm.mul
// CHECK-NOT:     ssm.mul
!m = tensor<3x4xcomplex<f64>>
func.func @real_part_of_a_product(%matrix: tensor<3x4x2xf64>, %vector: !p) -> tensor<3xf64> {
  %a = ssm.as_complex %matrix : (tensor<3x4x2xf64>) -> !m
  %b = ssm.as_complex %vector : (!p) -> !z
  %0 = ssm.contract %a [0, 1], %b [1] : (!m, !z) -> tensor<3xcomplex<f64>>
  %1 = ssm.real %0 : (tensor<3xcomplex<f64>>) -> tensor<3xf64>
  return %1 : tensor<3xf64>
}

// CHECK-LABEL:   @linear_ops_act_on_each_part
// CHECK-COUNT-2: ssm.sum
func.func @linear_ops_act_on_each_part(%pairs: !p) -> tensor<2xf32> {
  %a = ssm.as_complex %pairs : (!p) -> !z
  %0 = ssm.neg %a : !z
  %1 = ssm.sum %0 [0] : (!z) -> tensor<complex<f64>>
  %2 = ssm.convert %1 : (tensor<complex<f64>>) -> tensor<complex<f32>>
  %3 = ssm.as_real %2 : (tensor<complex<f32>>) -> tensor<2xf32>
  return %3 : tensor<2xf32>
}
