// RUN: ssmc-opt %s --split-input-file --ssm-lower-launches --verify-diagnostics \
// RUN:   | ssmc-opt --split-input-file | FileCheck %s

// The pass follows the schedule, even one that the earlier passes would not choose.
// CHECK-LABEL: @two_maps
// CHECK:       %[[BETWEEN:.*]] = ssm.alloc : memref<32xf32>
// CHECK-NEXT:  ssm.launch.map (c0 = 1, c1 = 8, c2 = 4)
// CHECK:       ssm.load %arg0 [1, 8]
// CHECK-NEXT:  ssm.exp
// CHECK-NEXT:  ssm.store %{{.*}}, %[[BETWEEN]] [4, 1]
// CHECK:       ssm.launch.map (c0 = 1, c1 = 4, c2 = 8) if %arg1 : memref<1xi1>
// CHECK:       ssm.load %[[BETWEEN]] [1, 4]
// CHECK-NEXT:  ssm.sin
// CHECK-NEXT:  ssm.store %{{.*}}, %arg2 [8, 1]
!m = tensor<4x8xf32>
func.func @two_maps(%x: !m, %due: tensor<i1>) -> !m {
  %0 = ssm.exp %x : !m
  %1 = ssm.sin %0 : !m
  ssm.schedule {
    ssm.layout %0 [1, 4] : !m
    ssm.layout %1 [8, 1] : !m
    ssm.group [4, 8] order [1, 0] {
      ssm.member %0 at affine_map<(i, j) -> (i, j)> {stored} : !m
    }
    ssm.group [4, 8] order [0, 1] if %due : tensor<i1> {
      ssm.member %1 at affine_map<(i, j) -> (i, j)> {stored} : !m
    }
  }
  return %1 : !m
}

// -----

// expected-error @+1 {{has no schedule with layouts; run ssm-group and ssm-layout first}}
func.func @not_scheduled(%x: tensor<4xf32>) -> tensor<4xf32> {
  %0 = ssm.exp %x : tensor<4xf32>
  return %0 : tensor<4xf32>
}
