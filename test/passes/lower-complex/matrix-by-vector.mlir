// RUN: ssmc-opt %s --ssm-lower-complex | FileCheck %s --check-prefixes=CHECK,CPU
// RUN: ssmc-opt %s --ssm-lower-complex=target=cuda | FileCheck %s --implicit-check-not=ssm.contract
// RUN: ssmc-opt %s --ssm-lower-complex --ssm-fuse | FileCheck %s --check-prefix=FUSED

!h = tensor<16xf32>
!w = tensor<16x16xf32>
!all = tensor<5x16xf32>

// Only the matrix that every step reads is worth laying out for a product.
// CHECK:     ssm.sum
// CHECK:     ssm.loop
// CPU:       ssm.contract
// CPU-NOT:   ssm.contract
// CHECK:     ssm.sum
// FUSED:     ssm.launch.run_steps
// FUSED:     ssm.launch.thin_gemm
// FUSED-NOT: ssm.launch
// FUSED:     ssm.tanh
func.func @forward(%x: !h, %w: !w, %each: tensor<4x16x16xf32>) -> !all {
  %first = ssm.contract %w [0, 1], %x [1] : (!w, !h) -> !h
  %0 = ssm.loop 4 from (%first) over (%each) with (%w) : (!h, tensor<4x16x16xf32>, !w) -> !all {
  ^step(%state: !h, %own: !w, %shared: !w):
    %a = ssm.contract %shared [0, 1], %state [1] : (!w, !h) -> !h
    %b = ssm.tanh %a : !h
    %c = ssm.contract %own [0, 1], %b [1] : (!w, !h) -> !h
    ssm.next %c : !h
  }
  return %0 : !all
}
