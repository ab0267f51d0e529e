// The decomposition and the kernels give what the op does, and the launches what the kernels' ops do.
// RUN: ssmc-opt %s --split-input-file --ssm-test-interpret -o /dev/null | tee %t | FileCheck %s
// RUN: ssmc-opt %s --split-input-file --ssm-test-gradients -o /dev/null
// RUN: ssmc-opt %s --split-input-file --ssm-choose=decompose --ssm-test-interpret -o /dev/null | diff %t -
// RUN: ssmc-opt %s --split-input-file --ssm-choose --ssm-differentiate --ssm-test-launches \
// RUN:   | FileCheck %s --check-prefix=KERNELS

// Equal scores give the mean of the values so far.
// CHECK: @forward result0: 2 3 5{{$}}
!x = tensor<1x1x3x1xf64>
!s = tensor<1x1x3x3xf64>
func.func @forward(%v: !x {ssm.example = dense<[[[[2.0], [4.0], [9.0]]]]> : !x}) -> !x {
  %q = ssm.constant 0.0 : !x
  %bias = ssm.constant 0.0 : !s
  %keep = ssm.constant 1.0 : !s
  %y = ssm.attention %q, %v, %v, %bias, %keep {scale = 1.0, causal} : (!x, !x, !x, !s, !s) -> !x
  return %y : !x
}

// -----

// No score is saved, and none is computed for a bias that needs no gradient.
// KERNELS:     ssm.attention_forward
// KERNELS:     func.func @backward
// KERNELS-NOT: ssm.contract
// KERNELS:     ssm.attention_backward
// KERNELS-NOT: ssm.contract
!q = tensor<2x4x3x2xf64>
!k = tensor<2x2x5x2xf64>
!s = tensor<2x4x3x5xf64>
func.func @forward(%q: !q {ssm.port = {requires_grad}}, %k: !k {ssm.port = {requires_grad}},
                   %v: !k {ssm.port = {requires_grad}}, %bias: !s, %factor: !s) -> !q {
  %y = ssm.attention %q, %k, %v, %bias, %factor {scale = 0.5} : (!q, !k, !k, !s, !s) -> !q
  return %y : !q
}
