// RUN: ssmc-opt %s --split-input-file --ssm-plan --verify-diagnostics | FileCheck %s

// CHECK-LABEL: @forward
// CHECK-NEXT:  ssm.tape 0 {at = 0 : i64}
// CHECK-NEXT:  ssm.tape 1 {at = 512 : i64}
// CHECK-LABEL: @backward
// CHECK-NEXT:  ssm.tape 1 {at = 512 : i64}
func.func @forward() {
  %0 = ssm.tape 0 : memref<65xf32>
  %1 = ssm.tape 1 : memref<3xbf16>
  return
}
func.func @backward() {
  %1 = ssm.tape 1 : memref<3xbf16>
  return
}

// -----

func.func @forward() {
  %0 = ssm.tape 0 : memref<4xf32>
  return
}
func.func @backward() {
  // expected-error @+1 {{has another type than the earlier use of its slot}}
  %0 = ssm.tape 0 : memref<8xf32>
  return
}

// -----

func.func @values(%x: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error @+1 {{run ssm-fuse first}}
  %0 = ssm.exp %x : tensor<4xf32>
  return %0 : tensor<4xf32>
}
