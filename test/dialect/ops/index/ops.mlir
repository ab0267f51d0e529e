// RUN: ssmc-opt %s --ssm-test-interpret -o /dev/null | FileCheck %s
// RUN: ssmc-opt %s --ssm-test-gradients -o /dev/null

// The ops that work along an axis, and windows.

!m = tensor<2x3xf64>
!i = tensor<2x3xi64>
!v = tensor<7xf64>

// CHECK: @gather result0: 3 1 0 2 2 0{{$}}
func.func @gather(%i: !i {ssm.example = dense<[[2, 0, 3], [1, 1, -1]]> : !i},
                  %a: !m {ssm.example = dense<[[1.0, 5.0, 3.0], [4.0, 2.0, 6.0]]> : !m}) -> !m {
  %y = ssm.gather %i, %a {axis = 1} : (!i, !m) -> !m
  return %y : !m
}

// CHECK: @scatter result0: 5 0 1 0 6 0{{$}}
func.func @scatter(%i: !i {ssm.example = dense<[[2, 0, 3], [1, 1, -1]]> : !i},
                   %a: !m {ssm.example = dense<[[1.0, 5.0, 3.0], [4.0, 2.0, 6.0]]> : !m}) -> !m {
  %y = ssm.scatter %i, %a {axis = 1} : (!i, !m) -> !m
  return %y : !m
}

// CHECK: @extremes result0: 4 5 3{{$}}
// CHECK: @extremes result1: 1 2 3{{$}}
!row = tensor<1x3xf64>
func.func @extremes(%i: !i {ssm.example = dense<[[0, 0, 0], [0, 0, 1]]> : !i},
                    %a: !m {ssm.example = dense<[[1.0, 5.0, 3.0], [4.0, 2.0, 6.0]]> : !m})
    -> (!row, !row) {
  %0 = ssm.scatter Max %i, %a {axis = 0} : (!i, !m) -> !row
  %1 = ssm.scatter Min %i, %a {axis = 0} : (!i, !m) -> !row
  return %0, %1 : !row, !row
}

// CHECK: @scan result0: 1 6 9 4 6 12{{$}}
func.func @scan(%a: !m {ssm.example = dense<[[1.0, 5.0, 3.0], [4.0, 2.0, 6.0]]> : !m}) -> !m {
  %y = ssm.cumulative %a {axis = 1} : !m
  return %y : !m
}

// CHECK: @running_maximum result0: 1 5 5 4 4 6{{$}}
func.func @running_maximum(%a: !m {ssm.example = dense<[[1.0, 5.0, 3.0], [4.0, 2.0, 6.0]]> : !m}) -> !m {
  %y = ssm.cumulative Max %a {axis = 1} : !m
  return %y : !m
}

// CHECK: @running_product result0: 2 0 0 4 8 48{{$}}
func.func @running_product(%a: !m {ssm.example = dense<[[2.0, 0.0, 3.0], [4.0, 2.0, 6.0]]> : !m}) -> !m {
  %y = ssm.cumulative Product %a {axis = 1} : !m
  return %y : !m
}

// CHECK: @argsort result0: 1 0 2 2 0 1{{$}}
// CHECK: @argsort result1: 0 2 1 0 1 2{{$}}
func.func @argsort(%a: !i {ssm.example = dense<[[5, 1, 5], [4, 4, 2]]> : !i}) -> (!i, !i) {
  %0 = ssm.argsort %a {axis = 1} : (!i) -> !i
  %1 = ssm.argsort %a {axis = 1, descending} : (!i) -> !i
  return %0, %1 : !i, !i
}

// CHECK: @argmax result0: 0 0{{$}}
// CHECK: @argmax result1: 1 2{{$}}
// CHECK: @argmax result2: -1 0{{$}}
!places = tensor<2xi64>
func.func @argmax(%a: !i {ssm.example = dense<[[5, 1, 5], [4, 3, 2]]> : !i})
    -> (!places, !places, !places) {
  %0 = ssm.argmax %a {axis = 1} : (!i) -> !places
  %1 = ssm.argmax %a {axis = 1, smallest} : (!i) -> !places
  %2 = ssm.argmax %a {axis = 1, unique} : (!i) -> !places
  return %0, %1, %2 : !places, !places, !places
}

// CHECK: @overlap_add result0: 0 1 5 7 2 6 0{{$}}
func.func @overlap_add(%a: !m {ssm.example = dense<[[1.0, 5.0, 3.0], [4.0, 2.0, 6.0]]> : !m}) -> !v {
  %y = ssm.overlap_add %a {axis = 0, strides = array<i64: 2, 1>, offset = 1} : (!m) -> !v
  return %y : !v
}

// Each takes another way back: by overlapping hops, by dilated taps, and by a scatter.
// CHECK: @windows result0: 1 2 3 3 4 5{{$}}
// CHECK: @windows result1: 0 2 4 2 4 6{{$}}
// CHECK: @windows result2: 0 1 2 0 1 2{{$}}
func.func @windows(%a: !v {ssm.example = dense<[0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0]> : !v})
    -> (!m, !m, !m) {
  %0 = ssm.strided %a {axis = 0, strides = array<i64: 2, 1>, offset = 1} : (!v) -> !m
  %1 = ssm.strided %a {axis = 0, strides = array<i64: 2, 2>} : (!v) -> !m
  %2 = ssm.strided %a {axis = 0, strides = array<i64: 0, 1>} : (!v) -> !m
  return %0, %1, %2 : !m, !m, !m
}

func.func @many_windows_meet(%a: tensor<12xf64>) -> tensor<7x6xf64> {
  %y = ssm.strided %a {axis = 0, strides = array<i64: 1, 1>} : (tensor<12xf64>) -> tensor<7x6xf64>
  return %y : tensor<7x6xf64>
}

// CHECK: @short_conv result0: 10 50 31 40 20 64{{$}}
// CHECK: @short_conv result1: 5 3 0 0 2 6 0 0{{$}}
!taps = tensor<1x2xf64>
func.func @short_conv(%a: !m {ssm.example = dense<[[1.0, 5.0, 3.0], [4.0, 2.0, 6.0]]> : !m},
                      %w: !taps {ssm.example = dense<[[1.0, 10.0]]> : !taps})
    -> (!m, tensor<2x4xf64>) {
  %0 = ssm.short_conv %a, %w {axis = 1, offset = -2, dilation = 2} : (!m, !taps) -> !m
  %1 = ssm.short_conv %a, %w {axis = 1, offset = 1, dilation = 2, adjoint}
      : (!m, !taps) -> tensor<2x4xf64>
  return %0, %1 : !m, tensor<2x4xf64>
}
