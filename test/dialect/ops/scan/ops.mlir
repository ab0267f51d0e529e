// RUN: ssmc-opt %s --split-input-file --ssm-test-interpret -o /dev/null | FileCheck %s
// RUN: ssmc-opt %s --split-input-file --ssm-test-gradients -o /dev/null

// CHECK-LABEL: @linear
// CHECK: 3 2 4
// CHECK: 5 2 3.5
!x = tensor<3xf64>
func.func @linear(%a: !x {ssm.example = dense<[2.0, 0.0, 0.5]> : !x},
                  %b: !x {ssm.example = dense<[1.0, 2.0, 3.0]> : !x},
                  %h: tensor<f64> {ssm.example = dense<1.0> : tensor<f64>}) -> (!x, !x) {
  %0 = ssm.linear_scan %a, %b, %h {axis = 0} : (!x, !x, tensor<f64>) -> !x
  %1 = ssm.linear_scan %a, %b, %h {axis = 0, reverse} : (!x, !x, tensor<f64>) -> !x
  return %0, %1 : !x, !x
}

// -----

!p = tensor<2x3x2xf64>
!x = tensor<2x3xcomplex<f64>>
!h = tensor<2xcomplex<f64>>
func.func @complex(%aParts: !p, %bParts: !p, %hParts: tensor<2x2xf64>) -> !p {
  %a = ssm.as_complex %aParts : (!p) -> !x
  %b = ssm.as_complex %bParts : (!p) -> !x
  %h = ssm.as_complex %hParts : (tensor<2x2xf64>) -> !h
  %0 = ssm.linear_scan %a, %b, %h {axis = 1} : (!x, !x, !h) -> !x
  %y = ssm.as_real %0 : (!x) -> !p
  return %y : !p
}

// -----

!x = tensor<3x2x2xf64>
!h = tensor<2x2xf64>
func.func @feedback(%a: !x, %b: !x, %c: !x, %w: !x, %h: !h) -> !x {
  %0 = ssm.feedback_scan %a, %b, %c, %w, %h {summed = 1, reverse} : (!x, !x, !x, !x, !h) -> !x
  return %0 : !x
}

// -----

!k = tensor<1x2x3x2xf64>
!v = tensor<1x2x3x3xf64>
!s = tensor<1x2x2x3xf64>
!one = tensor<1x2x3x1xf64>
!rates = tensor<2x2x3xf64>
func.func @delta(%q: !k, %k: !k, %v: !v, %decay: !k, %s: !s, %erase: !k) -> (!v, !s) {
  %y, %last = ssm.matrix_scan %q, %k, %v, %decay, %s erase %erase
      : (!k, !k, !v, !k, !s, !k) -> (!v, !s)
  return %y, %last : !v, !s
}
func.func @head_decay(%q: !k, %k: !k, %v: !v, %decay: !one, %s: !s) -> !v {
  %y, %last = ssm.matrix_scan %q, %k, %v, %decay, %s : (!k, !k, !v, !one, !s) -> (!v, !s)
  return %y : !v
}
func.func @selective(%q: !k, %k: !k, %v: !v, %dt: !v, %s: !s, %rates: !rates) -> (!v, !s) {
  %y, %last = ssm.matrix_scan %q, %k, %v, %dt, %s rates %rates
      : (!k, !k, !v, !v, !s, !rates) -> (!v, !s)
  return %y, %last : !v, !s
}
