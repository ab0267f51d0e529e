// RUN: ssmc-opt %s --ssm-choose --ssm-differentiate --ssm-test-launches -o /dev/null
// RUN: ssmc-opt %s --ssm-choose --ssm-differentiate --ssm-fuse 2>/dev/null | FileCheck %s

// A kernel with several results is skipped too, as the attention of a dropped layer should be.
// CHECK: ssm.launch.attention<{{.*}} if
!x = tensor<1x2x5x3xf32>
!s = tensor<1x2x5x5xf32>
func.func @forward(%due: tensor<i1>, %x: !x) -> !x {
  %true = ssm.constant 1.0 : tensor<i1>
  %taken = ssm.branch %true, %due : tensor<i1>
  %all = ssm.arrange %taken [] : (tensor<i1>) -> tensor<1x2x5x3xi1>
  %bias = ssm.constant 0.0 : !s
  %keep = ssm.constant 1.0 : !s
  %0 = ssm.attention %x, %x, %x, %bias, %keep {scale = 1.0} : (!x, !x, !x, !s, !s) -> !x
  %1 = ssm.select %all, %0, %x : (tensor<1x2x5x3xi1>, !x, !x) -> !x
  return %1 : !x
}
