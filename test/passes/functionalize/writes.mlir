// RUN: ssmc-opt %s --ssm-functionalize | FileCheck %s --implicit-check-not=ssm.assign
// RUN: ssmc-opt %s --ssm-functionalize --ssm-test-interpret -o /dev/null \
// RUN:   | FileCheck %s --check-prefix=VALUE

!v = tensor<4xf32>
!h = tensor<2xf32>
!m = tensor<2x2xf32>

// CHECK-LABEL: @input_becomes_a_result
// CHECK-SAME:  role = "update"
// CHECK-NEXT:  %[[OLD:.*]] = ssm.exp %arg0
// CHECK-NEXT:  %[[NEW:.*]] = ssm.exp %arg1
// CHECK-NEXT:  return %[[OLD]], %[[NEW]], %arg1
func.func @input_becomes_a_result(%state: !v, %x: !v) -> (!v, !v) attributes {ssm.aliasing} {
  %0 = ssm.exp %state : !v
  ssm.assign %state, %x : !v
  %1 = ssm.exp %state : !v
  return %0, %1 : !v, !v
}

// CHECK-LABEL: @copy_keeps_the_input
// CHECK-NOT:   role = "update"
// CHECK:       return %arg0, %arg1 :
func.func @copy_keeps_the_input(%a: !v, %b: !v) -> (!v, !v) attributes {ssm.aliasing} {
  %0 = ssm.copy %a : !v
  ssm.assign %0, %b : !v
  return %a, %0 : !v, !v
}

// A view that was taken before the write sees it too.
// VALUE: @through_a_transpose result0: 3 9{{$}}
// VALUE: @through_a_transpose arg0: 1 9 3 9{{$}}
func.func @through_a_transpose(%a: !v {ssm.example = dense<[1.0, 2.0, 3.0, 4.0]> : !v}) -> !h
    attributes {ssm.aliasing} {
  %older = ssm.slice %a {axis = 0, start = 2} : (!v) -> !h
  %0 = ssm.reshape %a : (!v) -> !m
  %1 = ssm.arrange %0 [1, 0] : (!m) -> !m
  %2 = ssm.slice %1 {axis = 0, start = 1} : (!m) -> tensor<1x2xf32>
  %nine = ssm.constant 9.0 : tensor<1x2xf32>
  ssm.assign %2, %nine : tensor<1x2xf32>
  return %older : !h
}

// VALUE: @through_a_backward_stride arg0: 1 8 3 7{{$}}
func.func @through_a_backward_stride(%a: !v {ssm.example = dense<[1.0, 2.0, 3.0, 4.0]> : !v},
                                     %b: !h {ssm.example = dense<[7.0, 8.0]> : !h})
    attributes {ssm.aliasing} {
  %0 = ssm.slice %a {axis = 0, start = 3, step = -2} : (!v) -> !h
  ssm.assign %0, %b : !h
  return
}

// VALUE: @through_a_conjugate arg0: 1 -2 3 -4{{$}}
!z = tensor<2xcomplex<f32>>
func.func @through_a_conjugate(%a: !m,
                               %b: !m {ssm.example = dense<[[1.0, 2.0], [3.0, 4.0]]> : !m})
    attributes {ssm.aliasing} {
  %0 = ssm.as_complex %a : (!m) -> !z
  %1 = ssm.conj %0 : !z
  %2 = ssm.as_complex %b : (!m) -> !z
  ssm.assign %1, %2 : !z
  return
}

// CHECK-LABEL: @untracked_write_keeps_the_gradient_path
// CHECK-NEXT:  %[[MIXED:.*]] = ssm.graft %arg1, %arg0
// CHECK-NEXT:  ssm.exp %[[MIXED]]
func.func @untracked_write_keeps_the_gradient_path(%w: !v {ssm.port = {requires_grad}}, %x: !v)
    -> !v attributes {ssm.aliasing} {
  %0 = ssm.detach %w {unversioned} : !v
  ssm.assign %0, %x : !v
  %1 = ssm.exp %w : !v
  return %1 : !v
}

// CHECK-LABEL: @no_path_needs_no_graft
// CHECK-NEXT:  ssm.exp %arg1
func.func @no_path_needs_no_graft(%w: !v, %x: !v) -> !v attributes {ssm.aliasing} {
  %0 = ssm.detach %w {unversioned} : !v
  ssm.assign %0, %x : !v
  %1 = ssm.exp %w : !v
  return %1 : !v
}

// CHECK-LABEL: @rebinding_leaves_older_views
// CHECK-SAME:  role = "rebind"
// CHECK-NEXT:  %[[OLDER:.*]] = ssm.slice %arg0
// CHECK-NEXT:  return %[[OLDER]], %arg1, %arg1
func.func @rebinding_leaves_older_views(%a: !v, %b: !v) -> (!h, !v) attributes {ssm.aliasing} {
  %older = ssm.slice %a {axis = 0} : (!v) -> !h
  %0 = ssm.rebind %b, %a : (!v, !v) -> !v
  return %older, %0 : !h, !v
}

// Only the window that was written counts, though the others show the same memory.
// VALUE: @through_overlapping_windows arg0: 1 7 8 4{{$}}
func.func @through_overlapping_windows(%a: !v {ssm.example = dense<[1.0, 2.0, 3.0, 4.0]> : !v},
                                       %b: !h {ssm.example = dense<[7.0, 8.0]> : !h})
    attributes {ssm.aliasing} {
  %0 = ssm.strided %a {axis = 0, strides = array<i64: 1, 1>} : (!v) -> tensor<3x2xf32>
  %1 = ssm.slice %0 {axis = 0, start = 1} : (tensor<3x2xf32>) -> tensor<1x2xf32>
  %2 = ssm.arrange %1 [-1, 0] : (tensor<1x2xf32>) -> !h
  ssm.assign %2, %b : !h
  return
}

// VALUE: @overlapping_inputs b: 8 5{{$}}
func.func @overlapping_inputs(
    %a: !h {ssm.port = {name = "a", storage = 0}},
    %b: !h {ssm.port = {name = "b", storage = 0, offset = 1}, ssm.example = dense<[4.0, 5.0]> : !h},
    %new: !h {ssm.example = dense<[7.0, 8.0]> : !h}) attributes {ssm.aliasing} {
  ssm.assign %a, %new : !h
  return
}

// CHECK-LABEL: @few_rows_of_a_large_input
// CHECK-SAME:  tensor<2x16xf32> {ssm.port = {name = "arg0", role = "patch"
// CHECK-SAME:  tensor<2xi64> {ssm.port = {name = "arg0", role = "positions"
// CHECK-NOT:   tensor<4096x16xf32>
!bank = tensor<4096x16xf32>
func.func @few_rows_of_a_large_input(%bank: !bank, %at: tensor<2xi64>, %rows: tensor<2x16xf32>)
    attributes {ssm.aliasing} {
  %0 = ssm.put %bank, %at, %rows {axis = 0} : (!bank, tensor<2xi64>, tensor<2x16xf32>) -> !bank
  ssm.assign %bank, %0 : !bank
  return
}

// CHECK-LABEL: @rows_that_gain_a_history_stay_an_update
// CHECK-SAME:  role = "update"
func.func @rows_that_gain_a_history_stay_an_update(
    %bank: !bank, %rows: tensor<2x16xf32> {ssm.port = {requires_grad}})
    attributes {ssm.aliasing} {
  %0 = ssm.slice %bank {axis = 0} : (!bank) -> tensor<2x16xf32>
  ssm.assign %0, %rows : tensor<2x16xf32>
  return
}

// The status names the first check that fails.
// VALUE: @checks status: 2{{$}}
func.func @checks(%yes: tensor<2xi1> {ssm.example = dense<true> : tensor<2xi1>},
                  %partly: tensor<2xi1> {ssm.example = dense<[true, false]> : tensor<2xi1>}) {
  ssm.check %yes "first" : tensor<2xi1>
  ssm.check %partly "second" {guard} : tensor<2xi1>
  ssm.check %partly "third" : tensor<2xi1>
  return
}

// The use of %x that does not go through the watch has no part in the gradient.
// VALUE: @gradient_inside result0: 1 6{{$}}
func.func @gradient_inside(%x: !h {ssm.example = dense<[1.0, 2.0]> : !h},
                           %g: !h {ssm.example = dense<[1.0, 3.0]> : !h}) -> !h {
  %0 = ssm.watch %x : !h
  %1 = ssm.mul %0, %x : !h
  %2 = ssm.grad (%1) with (%g) by (%0) : (!h, !h, !h) -> !h
  return %2 : !h
}
