// RUN: ssmc-opt %s --split-input-file --ssm-group | FileCheck %s --implicit-check-not=ssm.member

// The subtraction is cheap, so it is not a member: the exponential computes it on the way.
// CHECK-LABEL: @softmax
// CHECK:       %[[TOP:.*]] = ssm.max
// CHECK:       %[[EXP:.*]] = ssm.exp
// CHECK:       %[[SUM:.*]] = ssm.sum
// CHECK:       %[[Y:.*]] = ssm.div
// CHECK:       ssm.layout %[[Y]] [8, 1]
// CHECK-NEXT:  ssm.group [4, 8] reduced [1] attributes {phases = 3 : i64} {
// CHECK-NEXT:  ssm.member %[[TOP]] {{.*}} perRow, phase = 1 : i64}
// CHECK-NEXT:  ssm.member %[[EXP]] {{.*}} {phase = 1 : i64}
// CHECK-NEXT:  ssm.member %[[SUM]] {{.*}} perRow, phase = 2 : i64}
// CHECK-NEXT:  ssm.member %[[Y]] {{.*}} {phase = 2 : i64, stored}
!m = tensor<4x8xf32>
func.func @softmax(%x: !m) -> !m {
  %top = ssm.max %x [1] : (!m) -> tensor<4xf32>
  %tops = ssm.arrange %top [0] : (tensor<4xf32>) -> !m
  %shifted = ssm.sub %x, %tops : !m
  %e = ssm.exp %shifted : !m
  %sum = ssm.sum %e [1] : (!m) -> tensor<4xf32>
  %sums = ssm.arrange %sum [0] : (tensor<4xf32>) -> !m
  %y = ssm.div %e, %sums : !m
  return %y : !m
}

// -----

// A transform reads row-major memory and takes no epilogue.
// CHECK-LABEL: @copy_for_a_transform
// CHECK:       %[[COPY:.*]] = ssm.copy %arg0
// CHECK:       %[[FFT:.*]] = ssm.rfft %[[COPY]]
// CHECK:       %[[SIN:.*]] = ssm.sin
// CHECK:       ssm.layout %[[COPY]] [6, 1]
// CHECK:       ssm.group [2, 6] {
// CHECK-NEXT:  ssm.member %[[COPY]]
// CHECK:       ssm.group [2, 4, 2] {
// CHECK-NEXT:  ssm.member %[[FFT]]
// CHECK:       ssm.group [2, 4, 2] {
// CHECK-NEXT:  ssm.member %[[SIN]]
!bins = tensor<2x4x2xf32>
func.func @copy_for_a_transform(%x: tensor<2x6xf32> {ssm.port = {strides = array<i64: 1, 2>}}) -> !bins {
  %0 = ssm.rfft %x : (tensor<2x6xf32>) -> !bins
  %1 = ssm.sin %0 : !bins
  return %1 : !bins
}

// -----

// The product and the negation belong to the search, and so are not members of any group.
// CHECK-LABEL: @search
// CHECK:       %[[BEST:.*]] = ssm.argmax
// CHECK:       ssm.group [8] {
// CHECK-NEXT:  ssm.member %[[BEST]]
!scores = tensor<8x32xf32>
func.func @search(%x: tensor<8x4xf32>, %codes: tensor<32x4xf32>) -> tensor<8xi64> {
  %0 = ssm.contract %x [0, 2], %codes [1, 2] : (tensor<8x4xf32>, tensor<32x4xf32>) -> !scores
  %1 = ssm.neg %0 : !scores
  %2 = ssm.argmax %1 {axis = 1} : (!scores) -> tensor<8xi64>
  return %2 : tensor<8xi64>
}

// -----

// CHECK-LABEL: @conditional
// CHECK:       %[[TAKEN:.*]] = ssm.branch
// CHECK:       %[[SUMS:.*]] = ssm.cumulative
// CHECK:       ssm.group [] {
// CHECK-NEXT:  ssm.member %[[TAKEN]]
// CHECK:       ssm.group [8] if %[[TAKEN]] : tensor<i1> {
// CHECK-NEXT:  ssm.member %[[SUMS]]
// CHECK:       ssm.group [8] {
// CHECK-NEXT:  ssm.member
!v = tensor<8xf32>
func.func @conditional(%due: tensor<i1>, %x: !v) -> !v {
  %true = ssm.constant 1.0 : tensor<i1>
  %taken = ssm.branch %true, %due : tensor<i1>
  %all = ssm.arrange %taken [] : (tensor<i1>) -> tensor<8xi1>
  %0 = ssm.cumulative %x {axis = 0} : !v
  %1 = ssm.select %all, %0, %x : (tensor<8xi1>, !v, !v) -> !v
  return %1 : !v
}
