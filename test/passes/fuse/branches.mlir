// RUN: ssmc-opt %s --ssm-test-launches -o /dev/null
// RUN: ssmc-opt %s --ssm-fuse --ssm-plan --ssm-emit -o /dev/null | FileCheck %s
// RUN: ssmc-opt %s --ssm-fuse=target=cuda --ssm-plan --ssm-emit=target=cuda -o /dev/null \
// RUN:   | FileCheck %s --check-prefix=CUDA

// Only the cumulative sum is used by nothing but the true side of the select.
// CHECK-NOT:  launch->measure
// CHECK:      if (!launch->measure && !*
// CHECK-NEXT: return nullptr;
// CHECK-NEXT: return ssmc::cpu::scan
// CHECK-NOT:  launch->measure
// CUDA-NOT:   only_if
// CUDA:       return ssmc::cuda::scan
// CUDA-NEXT:  launch->only_if(
// CUDA-NOT:   only_if
!m = tensor<4x8xf32>
func.func @forward(%due: tensor<i1>, %x: !m) -> !m {
  %true = ssm.constant 1.0 : tensor<i1>
  %taken = ssm.branch %true, %due : tensor<i1>
  %all = ssm.arrange %taken [] : (tensor<i1>) -> tensor<4x8xi1>
  %0 = ssm.cumulative %x {axis = 1} : !m
  %1 = ssm.select %all, %0, %x : (tensor<4x8xi1>, !m, !m) -> !m
  return %1 : !m
}
