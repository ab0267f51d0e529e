// RUN: ssmc-opt %s --split-input-file --ssm-fuse | FileCheck %s --implicit-check-not=ssm.launch
// RUN: ssmc-opt %s --split-input-file --ssm-test-launches -o /dev/null

// A gather is one more load of whatever uses it.
// CHECK-LABEL: @gather_in_a_reduction
// CHECK:       ssm.launch.reduce_rows
// CHECK:       ssm.lookup
!m = tensor<4x8xf32>
!i = tensor<4x8xi64>
func.func @gather_in_a_reduction(%i: !i, %x: !m) -> tensor<4xf32> {
  %0 = ssm.gather %i, %x {axis = 1} : (!i, !m) -> !m
  %1 = ssm.mul %0, %x : !m
  %2 = ssm.sum %1 [1] : (!m) -> tensor<4xf32>
  return %2 : tensor<4xf32>
}

// -----

// Its source must be whole first, even where the shapes line up.
// CHECK-LABEL: @gather_waits_for_its_source
// CHECK:       ssm.launch.map
// CHECK:       ssm.exp
// CHECK:       ssm.launch.map
// CHECK:       ssm.lookup
!m = tensor<4x8xf32>
!i = tensor<4x8xi64>
func.func @gather_waits_for_its_source(%i: !i, %x: tensor<4xf32>) -> !m {
  %0 = ssm.exp %x : tensor<4xf32>
  %1 = ssm.arrange %0 [0] : (tensor<4xf32>) -> !m
  %2 = ssm.gather %i, %1 {axis = 1} : (!i, !m) -> !m
  return %2 : !m
}

// -----

// CHECK-LABEL: @work_on_both_sides
// CHECK:       ssm.launch.scatter
// CHECK:       ssm.stage "Load"
// CHECK:       ssm.exp
// CHECK:       ssm.launch.scan
// CHECK:       ssm.sin
// CHECK:       ssm.launch.argsort
!m = tensor<4x8xf32>
!i = tensor<4x8xi64>
!t = tensor<3x8xf32>
func.func @work_on_both_sides(%i: !i, %x: !m) -> tensor<3x8xi64> {
  %0 = ssm.exp %x : !m
  %1 = ssm.scatter %i, %0 {axis = 0} : (!i, !m) -> !t
  %2 = ssm.sin %1 : !t
  %3 = ssm.cumulative %2 {axis = 1} : !t
  %4 = ssm.argsort %3 {axis = 0, descending} : (!t) -> tensor<3x8xi64>
  return %4 : tensor<3x8xi64>
}
