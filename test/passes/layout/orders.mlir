// RUN: ssmc-opt %s --split-input-file --ssm-group --ssm-layout | FileCheck %s --check-prefixes=CHECK,CPU
// RUN: ssmc-opt %s --split-input-file --ssm-group=target=cuda --ssm-layout=target=cuda \
// RUN:   | FileCheck %s --check-prefixes=CHECK,CUDA

// A GPU's convolution needs contiguous time, and the product before it stores that way. The CPU's
// can run along channels, so the product keeps them contiguous.
// CHECK-LABEL: @product_before_a_convolution
// CHECK:       %[[U:.*]] = ssm.contract
// CPU:         ssm.layout %[[U]] [2048, 32, 1]
// CUDA:        ssm.layout %[[U]] [64, 1, 128]
// CPU:         ssm.group [2, 64, 32] order [0, 1, 2]
// CUDA:        ssm.group [2, 64, 32] order [2, 0, 1]
// CPU:         ssm.group [2, 32, 64] order [0, 2, 1]
// CUDA:        ssm.group [2, 32, 64] order [1, 0, 2]
!outer = tensor<2x64x32xf32>
!inner = tensor<2x32x64xf32>
!weight = tensor<32x32xf32>
func.func @product_before_a_convolution(%x: !outer, %w: !weight, %k: tensor<1x32x64xf32>) -> !outer {
  %0 = ssm.contract %x [0, 1, 3], %w [2, 3] : (!outer, !weight) -> !outer
  %u = ssm.arrange %0 [0, 2, 1] : (!outer) -> !inner
  %y = ssm.long_conv %u, %k : (!inner, tensor<1x32x64xf32>) -> !inner
  %1 = ssm.arrange %y [0, 2, 1] : (!inner) -> !outer
  return %1 : !outer
}
