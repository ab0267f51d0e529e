// RUN: ssmc-opt %s --canonicalize --cse | FileCheck %s
// RUN: ssmc-opt %s --ssm-test-interpret -o /dev/null > %t.before
// RUN: ssmc-opt %s --canonicalize --ssm-test-interpret -o /dev/null | diff %t.before -

!v = tensor<6xf32>
!h = tensor<3xf32>
!m = tensor<2x3xf32>
!t = tensor<3x2xf32>

// CHECK-LABEL: @view_of_constant
// CHECK-NEXT:  ssm.constant 2.0{{.*}} : tensor<3x2xf32>
// CHECK-NEXT:  return
func.func @view_of_constant() -> !t {
  %0 = ssm.constant 2.0 : !m
  %1 = ssm.arrange %0 [1, 0] : (!m) -> !t
  return %1 : !t
}

// CHECK-LABEL: @transposes_cancel
// CHECK-NEXT:  return %arg0
func.func @transposes_cancel(%a: !m) -> !m {
  %0 = ssm.arrange %a [1, 0] : (!m) -> !t
  %1 = ssm.arrange %0 [1, 0] : (!t) -> !m
  return %1 : !m
}

// CHECK-LABEL: @reshapes_cancel
// CHECK-NEXT:  return %arg0
func.func @reshapes_cancel(%a: !m) -> !m {
  %0 = ssm.reshape %a : (!m) -> !v
  %1 = ssm.arrange %0 [1] : (!v) -> tensor<1x6xf32>
  %2 = ssm.reshape %1 : (tensor<1x6xf32>) -> !m
  return %2 : !m
}

// CHECK-LABEL: @reshape_is_not_a_transpose
// CHECK-NEXT:  ssm.reshape
// CHECK-NEXT:  ssm.arrange
func.func @reshape_is_not_a_transpose(%a: !m) -> !m {
  %0 = ssm.reshape %a : (!m) -> !t
  %1 = ssm.arrange %0 [1, 0] : (!t) -> !m
  return %1 : !m
}

// CHECK-LABEL: @reshape_of_repeats
// CHECK-NEXT:  ssm.arrange %arg0 [1] : {{.*}} -> tensor<4x3xf32>
// CHECK-NEXT:  return
func.func @reshape_of_repeats(%a: !h) -> tensor<4x3xf32> {
  %0 = ssm.arrange %a [2] : (!h) -> tensor<2x2x3xf32>
  %1 = ssm.reshape %0 : (tensor<2x2x3xf32>) -> tensor<4x3xf32>
  return %1 : tensor<4x3xf32>
}

// CHECK-LABEL: @slices_compose
// CHECK-NEXT:  ssm.slice %arg0 {axis = 0 : i64, start = 4 : i64, step = -2 : i64}
// CHECK-NEXT:  return
func.func @slices_compose(%a: !v) -> !h {
  %0 = ssm.slice %a {axis = 0, start = 5, step = -1} : (!v) -> !v
  %1 = ssm.slice %0 {axis = 0, start = 1, step = 2} : (!v) -> !h
  return %1 : !h
}

// CHECK-LABEL: @slice_goes_first
// CHECK-NEXT:  ssm.slice %arg0 {axis = 1 : i64, start = 1 : i64}
// CHECK-NEXT:  ssm.arrange
func.func @slice_goes_first(%a: !m) -> tensor<2x2xf32> {
  %0 = ssm.arrange %a [1, 0] : (!m) -> !t
  %1 = ssm.slice %0 {axis = 0, start = 1} : (!t) -> tensor<2x2xf32>
  return %1 : tensor<2x2xf32>
}

// CHECK-LABEL: @slice_of_one_piece_and_of_two
// CHECK-NEXT:  ssm.concat
// CHECK-NEXT:  %[[ACROSS:.*]] = ssm.slice
// CHECK-NEXT:  return %arg1, %[[ACROSS]]
func.func @slice_of_one_piece_and_of_two(%a: !h, %b: !h) -> (!h, !h) {
  %0 = ssm.concat %a, %b {axis = 0} : (!h, !h) -> !v
  %1 = ssm.slice %0 {axis = 0, start = 3} : (!v) -> !h
  %2 = ssm.slice %0 {axis = 0, start = 1} : (!v) -> !h
  return %1, %2 : !h, !h
}

// CHECK-LABEL: @adjacent_slices_join
// CHECK:       %[[SWAPPED:.*]] = ssm.concat
// CHECK-NEXT:  return %arg0, %[[SWAPPED]]
func.func @adjacent_slices_join(%a: !v) -> (!v, !v) {
  %0 = ssm.slice %a {axis = 0} : (!v) -> !h
  %1 = ssm.slice %a {axis = 0, start = 3} : (!v) -> !h
  %2 = ssm.concat %0, %1 {axis = 0} : (!h, !h) -> !v
  %3 = ssm.concat %1, %0 {axis = 0} : (!h, !h) -> !v
  return %2, %3 : !v, !v
}

// CHECK-LABEL:   @halves_are_computed_apart
// CHECK-COUNT-2: ssm.exp %{{.*}} : tensor<3xf32>
func.func @halves_are_computed_apart(%a: !v) -> (!h, !h) {
  %0 = ssm.exp %a : !v
  %1 = ssm.slice %0 {axis = 0} : (!v) -> !h
  %2 = ssm.slice %0 {axis = 0, start = 3} : (!v) -> !h
  return %1, %2 : !h, !h
}

// CHECK-LABEL: @nothing_is_computed_twice
// CHECK-NEXT:  ssm.exp %arg0
// CHECK-NOT:   ssm.exp
func.func @nothing_is_computed_twice(%a: !v) -> (!h, !v) {
  %0 = ssm.exp %a : !v
  %1 = ssm.slice %0 {axis = 0} : (!v) -> !h
  return %1, %0 : !h, !v
}

// CHECK-LABEL: @inverses_cancel
// CHECK-NEXT:  return %arg0
!z = tensor<3xcomplex<f32>>
func.func @inverses_cancel(%a: !t) -> !t {
  %0 = ssm.as_complex %a : (!t) -> !z
  %1 = ssm.conj %0 : !z
  %2 = ssm.neg %1 : !z
  %3 = ssm.neg %2 : !z
  %4 = ssm.conj %3 : !z
  %5 = ssm.as_real %4 : (!z) -> !t
  return %5 : !t
}

// CHECK-LABEL: @parts_of_a_complex
// CHECK-NEXT:  return %arg0, %arg1
func.func @parts_of_a_complex(%a: !h, %b: !h) -> (!h, !h) {
  %0 = ssm.complex %a, %b : (!h, !h) -> !z
  %1 = ssm.real %0 : (!z) -> !h
  %2 = ssm.as_real %0 : (!z) -> !t
  %3 = ssm.slice %2 {axis = 1, start = 1} : (!t) -> tensor<3x1xf32>
  %4 = ssm.reshape %3 : (tensor<3x1xf32>) -> !h
  return %1, %4 : !h, !h
}

// CHECK-LABEL: @constants_fold
// CHECK-NEXT:  ssm.constant 6.0{{.*}} {runtime}
// CHECK-NEXT:  return
func.func @constants_fold() -> !v {
  %0 = ssm.constant 2.0 : !v
  %1 = ssm.constant 3.0 {runtime} : !v
  %2 = ssm.mul %0, %1 : !v
  return %2 : !v
}

// A kernel's exp of the same number could differ from a folded one, but not at zero.
// CHECK-LABEL: @functions_fold_only_where_exact
// CHECK-COUNT-1: ssm.exp
// CHECK-NOT:   ssm.exp
// CHECK:       return
func.func @functions_fold_only_where_exact() -> (!v, !v) {
  %0 = ssm.constant 2.0 : !v
  %1 = ssm.constant 0.0 : !v
  %2 = ssm.exp %0 : !v
  %3 = ssm.exp %1 : !v
  return %2, %3 : !v, !v
}

// CHECK-LABEL: @repeats_are_computed_once
// CHECK-NEXT:  ssm.exp %arg0 : tensor<3xf32>
// CHECK-NEXT:  ssm.arrange
func.func @repeats_are_computed_once(%a: !h) -> !m {
  %0 = ssm.arrange %a [1] : (!h) -> !m
  %1 = ssm.exp %0 : !m
  return %1 : !m
}

// CHECK-LABEL: @merge_sinks
// CHECK-NEXT:  %[[SPLIT:.*]] = ssm.reshape %arg1
// CHECK-NEXT:  ssm.add %arg0, %[[SPLIT]]
// CHECK-NEXT:  ssm.reshape
func.func @merge_sinks(%a: !m, %b: !v) -> !v {
  %0 = ssm.reshape %a : (!m) -> !v
  %1 = ssm.add %0, %b : !v
  return %1 : !v
}

// CHECK-LABEL: @neutral_operands
// CHECK-NEXT:  %[[ONE:.*]] = ssm.constant 1.0
// CHECK-NEXT:  ssm.div %[[ONE]], %arg0
// CHECK-NEXT:  return
func.func @neutral_operands(%a: !v) -> !v {
  %zero = ssm.constant 0.0 : !v
  %one = ssm.constant 1.0 : !v
  %0 = ssm.add %zero, %a : !v
  %1 = ssm.sub %0, %zero : !v
  %2 = ssm.mul %one, %1 : !v
  %3 = ssm.div %2, %one : !v
  %4 = ssm.div %one, %3 : !v
  return %4 : !v
}

// 1e60 is infinite in f32.
// CHECK-LABEL: @chain_by_a_finite_factor
// CHECK:       ssm.mul
// CHECK:       ssm.grad_mul
func.func @chain_by_a_finite_factor(%g: !v) -> (!v, !v) {
  %two = ssm.constant 2.0 : !v
  %0 = ssm.grad_mul %g, %two : !v
  %huge = ssm.constant 1.0e60 : !v
  %1 = ssm.grad_mul %g, %huge : !v
  return %0, %1 : !v, !v
}

// CHECK-LABEL: @only_lossless_conversions_cancel
// CHECK-NEXT:  ssm.convert %arg0 : {{.*}} -> tensor<6xbf16>
// CHECK-NEXT:  %[[ROUNDED:.*]] = ssm.convert
// CHECK-NEXT:  return %arg0, %[[ROUNDED]]
func.func @only_lossless_conversions_cancel(%a: !v) -> (!v, !v) {
  %0 = ssm.convert %a : (!v) -> tensor<6xf64>
  %1 = ssm.convert %0 : (tensor<6xf64>) -> !v
  %2 = ssm.convert %a : (!v) -> tensor<6xbf16>
  %3 = ssm.convert %2 : (tensor<6xbf16>) -> !v
  return %1, %3 : !v, !v
}

// CHECK-LABEL: @disjoint_pieces
// CHECK-NEXT:  ssm.concat %arg0, %arg1
// CHECK-NEXT:  return
func.func @disjoint_pieces(%a: !h, %b: !h) -> !v {
  %zero = ssm.constant 0.0 : !h
  %0 = ssm.concat %a, %zero {axis = 0} : (!h, !h) -> !v
  %1 = ssm.concat %zero, %b {axis = 0} : (!h, !h) -> !v
  %2 = ssm.add %0, %1 : !v
  return %2 : !v
}

// CHECK-LABEL: @overlapping_pieces
// CHECK:       ssm.add
func.func @overlapping_pieces(%a: !h, %b: tensor<4xf32>) -> !v {
  %three = ssm.constant 0.0 : !h
  %two = ssm.constant 0.0 : tensor<2xf32>
  %0 = ssm.concat %a, %three {axis = 0} : (!h, !h) -> !v
  %1 = ssm.concat %two, %b {axis = 0} : (tensor<2xf32>, tensor<4xf32>) -> !v
  %2 = ssm.add %0, %1 : !v
  return %2 : !v
}

// What nn.Linear does to a transposed batch.
// CHECK-LABEL: @product_absorbs_views
// CHECK-NEXT:  ssm.contract %arg0 [0, 3, 1], %arg1 [2, 3]
// CHECK-NEXT:  return
func.func @product_absorbs_views(%x: tensor<4x3x5xf32>, %w: !m) -> tensor<4x5x2xf32> {
  %0 = ssm.arrange %x [0, 2, 1] : (tensor<4x3x5xf32>) -> tensor<4x5x3xf32>
  %1 = ssm.reshape %0 : (tensor<4x5x3xf32>) -> tensor<20x3xf32>
  %2 = ssm.arrange %w [1, 0] : (!m) -> !t
  %3 = ssm.contract %1 [0, 2], %2 [2, 1] : (tensor<20x3xf32>, !t) -> tensor<20x2xf32>
  %4 = ssm.reshape %3 : (tensor<20x2xf32>) -> tensor<4x5x2xf32>
  return %4 : tensor<4x5x2xf32>
}

// CHECK-LABEL: @product_of_a_batch_of_one
// CHECK-NEXT:  %[[X:.*]] = ssm.arrange %arg0 [-1, 0, 1]
// CHECK-NEXT:  ssm.contract %[[X]] [2, 0], %arg1 [2, 1]
func.func @product_of_a_batch_of_one(%x: tensor<1x3x5xf32>, %w: !t) -> tensor<5x2xf32> {
  %0 = ssm.arrange %x [-1, 1, 0] : (tensor<1x3x5xf32>) -> tensor<5x3xf32>
  %1 = ssm.contract %0 [0, 2], %w [2, 1] : (tensor<5x3xf32>, !t) -> tensor<5x2xf32>
  return %1 : tensor<5x2xf32>
}

// CHECK-LABEL: @split_of_an_outer_product
// CHECK-NOT:   tensor<6x3x2xf32>
// CHECK:       ssm.mul {{.*}} : tensor<2x3x3x2xf32>
// CHECK-NEXT:  return
func.func @split_of_an_outer_product(%x: tensor<3x6xf32>, %y: tensor<6x2xf32>) -> tensor<2x3x3x2xf32> {
  %0 = ssm.arrange %x [1, 0] : (tensor<3x6xf32>) -> tensor<6x3x2xf32>
  %1 = ssm.arrange %y [0, 2] : (tensor<6x2xf32>) -> tensor<6x3x2xf32>
  %2 = ssm.mul %0, %1 : tensor<6x3x2xf32>
  %3 = ssm.reshape %2 : (tensor<6x3x2xf32>) -> tensor<2x3x3x2xf32>
  return %3 : tensor<2x3x3x2xf32>
}
