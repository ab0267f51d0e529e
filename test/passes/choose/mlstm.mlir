// The chunkwise and the plain form give what the recurrence does, and so do their gradients.
// RUN: ssmc-opt %s --ssm-test-gradients -o /dev/null
// RUN: ssmc-opt %s --ssm-test-interpret -o /dev/null > %t
// RUN: ssmc-opt %s --ssm-choose=decompose --ssm-test-interpret -o /dev/null | diff %t -
// RUN: ssmc-opt %s --ssm-choose --ssm-differentiate --ssm-test-launches | FileCheck %s
// RUN: ssmc-opt %s --ssm-choose=target=cuda 2>&1 | FileCheck %s --check-prefix=GPU

!qk = tensor<1x1x3x2xf64>
!gates = tensor<1x1x3xf64>
!c = tensor<1x1x2x2xf64>
!n = tensor<1x1x2xf64>
!m = tensor<1x1xf64>

// Both results share one set of states.
// CHECK:     ssm.mlstm_states
// CHECK-NOT: ssm.mlstm_states
// CHECK:     ssm.mlstm_read

// GPU:     runs as plain ops, because tensor cores need autocast
// GPU-NOT: ssm.mlstm_{{states|read}}
func.func @forward(%q: !qk, %k: !qk, %v: !qk, %i: !gates, %f: !gates, %c: !c, %n: !n, %m: !m) -> (!qk, !c) {
  %h, %last, %lastN, %lastM = ssm.mlstm %q, %k, %v, %i, %f, %c, %n, %m {eps = 0.25}
      : (!qk, !qk, !qk, !gates, !gates, !c, !n, !m) -> (!qk, !c, !n, !m)
  return %h, %last : !qk, !c
}
