// RUN: ssmc-opt %s --ssm-raise --split-input-file --verify-diagnostics | FileCheck %s
// RUN: ssmc-opt %s --split-input-file --ssm-test-interpret -o /dev/null > %t.before
// RUN: ssmc-opt %s --split-input-file --ssm-raise --ssm-test-interpret --verify-diagnostics \
// RUN:   -o /dev/null | diff %t.before -

// CHECK-LABEL: @best_score
// CHECK:       ssm.argmax
// CHECK:       ssm.gather
// CHECK-NOT:   ssm.max
func.func @best_score(%x: tensor<5x3xf64>, %codes: tensor<16x3xf64>) -> tensor<5xf64> {
  %0 = ssm.contract %x [0, 2], %codes [1, 2] : (tensor<5x3xf64>, tensor<16x3xf64>) -> tensor<5x16xf64>
  %1 = ssm.max %0 [1] : (tensor<5x16xf64>) -> tensor<5xf64>
  return %1 : tensor<5xf64>
}

// -----

// CHECK-LABEL: @a_score_that_is_not_monotone
// CHECK-NOT:   ssm.argmax
// CHECK:       ssm.max
func.func @a_score_that_is_not_monotone(%x: tensor<5x3xf64>, %codes: tensor<16x3xf64>)
    -> tensor<5xf64> {
  %0 = ssm.contract %x [0, 2], %codes [1, 2] : (tensor<5x3xf64>, tensor<16x3xf64>) -> tensor<5x16xf64>
  %1 = ssm.mul %0, %0 : tensor<5x16xf64>
  %2 = ssm.max %1 [1] : (tensor<5x16xf64>) -> tensor<5xf64>
  return %2 : tensor<5xf64>
}

// -----

// CHECK-LABEL: @scores_that_are_read
// CHECK-NOT:   ssm.argmax
// CHECK:       ssm.max
func.func @scores_that_are_read(%x: tensor<5x3xf64>, %codes: tensor<16x3xf64>)
    -> (tensor<5xf64>, tensor<5x16xf64>) {
  %0 = ssm.contract %x [0, 2], %codes [1, 2] : (tensor<5x3xf64>, tensor<16x3xf64>) -> tensor<5x16xf64>
  %1 = ssm.max %0 [1] : (tensor<5x16xf64>) -> tensor<5xf64>
  return %1, %0 : tensor<5xf64>, tensor<5x16xf64>
}

// -----

// CHECK-LABEL: @one_hot
// CHECK-NOT:   5x4x
// CHECK:       ssm.gather
// CHECK:       ssm.scatter
!hot = tensor<5x4xi64>
func.func @one_hot(%i: tensor<5xi64> {ssm.example = dense<[3, 0, 3, -1, 1]> : tensor<5xi64>},
                   %x: tensor<5x3xf64>, %codes: tensor<4x3xf64>)
    -> (tensor<5x3xf64>, tensor<4x3xf64>) {
  %iota = ssm.iota : tensor<4xi64>
  %classes = ssm.arrange %iota [1] : (tensor<4xi64>) -> !hot
  %chosen = ssm.arrange %i [0] : (tensor<5xi64>) -> !hot
  %same = ssm.equal %chosen, %classes : (!hot, !hot) -> tensor<5x4xi1>
  %hot = ssm.convert %same : (tensor<5x4xi1>) -> tensor<5x4xf64>
  %0 = ssm.contract %hot [0, 2], %codes [2, 1] : (tensor<5x4xf64>, tensor<4x3xf64>) -> tensor<5x3xf64>
  // expected-remark @+1 {{raised: segmented sum into 4 rows}}
  %1 = ssm.contract %hot [2, 0], %x [2, 1] : (tensor<5x4xf64>, tensor<5x3xf64>) -> tensor<4x3xf64>
  return %0, %1 : tensor<5x3xf64>, tensor<4x3xf64>
}
