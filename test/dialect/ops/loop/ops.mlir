// RUN: ssmc-opt %s --split-input-file --ssm-test-interpret -o /dev/null | FileCheck %s
// RUN: ssmc-opt %s --split-input-file --ssm-test-gradients -o /dev/null
// RUN: ssmc-opt %s --split-input-file --ssm-lower-complex --ssm-test-launches -o /dev/null

// A history has the initial value at the end where the loop starts.
// CHECK-LABEL: @directions
// CHECK: 1 3 8 19
// CHECK: 2 6 16
// CHECK: 25 12 5 1
!s = tensor<f64>
func.func @directions(%h: !s {ssm.example = dense<1.0> : !s},
                      %x: tensor<3xf64> {ssm.example = dense<[1.0, 2.0, 3.0]> : tensor<3xf64>},
                      %w: !s {ssm.example = dense<2.0> : !s})
    -> (tensor<4xf64>, tensor<3xf64>, tensor<4xf64>) {
  %0:2 = ssm.loop 3 from (%h) over (%x) with (%w)
      : (!s, tensor<3xf64>, !s) -> (tensor<4xf64>, tensor<3xf64>) {
  ^step(%state: !s, %input: !s, %weight: !s):
    %kept = ssm.mul %state, %weight : !s
    %next = ssm.add %kept, %input : !s
    ssm.next %next, %kept : !s, !s
  }
  %1 = ssm.loop 3 from (%h) over (%x) with (%w) {reverse}
      : (!s, tensor<3xf64>, !s) -> tensor<4xf64> {
  ^step(%state: !s, %input: !s, %weight: !s):
    %kept = ssm.mul %state, %weight : !s
    %next = ssm.add %kept, %input : !s
    ssm.next %next : !s
  }
  return %0#0, %0#1, %1 : tensor<4xf64>, tensor<3xf64>, tensor<4xf64>
}

// -----

// An RNN with one matrix given twice, a delayed input, a counter and a read-out.
!h = tensor<2x3xf64>
!w = tensor<3x3xf64>
!x = tensor<4x2x3xf64>
!all = tensor<5x2x3xf64>
!n = tensor<i64>
func.func @rnn(%h: !h, %first: !h, %x: !x, %w: !w) -> (!all, !x) {
  %zero = ssm.constant 0.0 : !n
  %0:4 = ssm.loop 4 from (%h, %first, %zero) over (%x) with (%w, %w)
      : (!h, !h, !n, !x, !w, !w) -> (!all, !all, tensor<5xi64>, !x) {
  ^step(%state: !h, %earlier: !h, %count: !n, %input: !h, %u: !w, %v: !w):
    %a = ssm.contract %state [0, 2], %u [1, 2] : (!h, !w) -> !h
    %b = ssm.contract %earlier [0, 2], %v [2, 1] : (!h, !w) -> !h
    %sum = ssm.add %a, %b : !h
    %next = ssm.tanh %sum : !h
    %one = ssm.constant 1.0 : !n
    %more = ssm.add %count, %one : !n
    %real = ssm.convert %more : (!n) -> tensor<f64>
    %scale = ssm.arrange %real [] : (tensor<f64>) -> !h
    %y = ssm.mul %next, %scale : !h
    ssm.next %next, %input, %more, %y : !h, !h, !n, !h
  }
  return %0#0, %0#3 : !all, !x
}

// -----

// Complex values cross the boundary of both of two nested loops.
!c = tensor<2xcomplex<f64>>
!inner = tensor<3x2xcomplex<f64>>
!outer = tensor<2x3x2xcomplex<f64>>
!all = tensor<4x2xcomplex<f64>>
func.func @nested(%hParts: tensor<2x2xf64>, %xParts: tensor<2x3x2x2xf64>) -> tensor<3x2x2xf64> {
  %h = ssm.as_complex %hParts : (tensor<2x2xf64>) -> !c
  %x = ssm.as_complex %xParts : (tensor<2x3x2x2xf64>) -> !outer
  %0 = ssm.loop 2 from (%h) over (%x) with (%h) : (!c, !outer, !c) -> !inner {
  ^step(%state: !c, %chunk: !inner, %gain: !c):
    %1 = ssm.loop 3 from (%state) over (%chunk) with (%gain) {reverse} : (!c, !inner, !c) -> !all {
    ^step(%z: !c, %input: !c, %factor: !c):
      %turned = ssm.sin %z : !c
      %kept = ssm.mul %turned, %factor : !c
      %next = ssm.add %kept, %input : !c
      ssm.next %next : !c
    }
    %end = ssm.slice %1 {axis = 0} : (!all) -> tensor<1x2xcomplex<f64>>
    %last = ssm.arrange %end [-1, 0] : (tensor<1x2xcomplex<f64>>) -> !c
    ssm.next %last : !c
  }
  %y = ssm.as_real %0 : (!inner) -> tensor<3x2x2xf64>
  return %y : tensor<3x2x2xf64>
}
