// RUN: ssmc-opt %s --canonicalize --cse | FileCheck %s

!v = tensor<4xf32>

// A write lies between the two reads, and a write to one copy must not show in the other.
// CHECK-LABEL: @aliased
// CHECK:       ssm.copy
// CHECK-NEXT:  ssm.copy
// CHECK-NEXT:  ssm.exp
// CHECK-NEXT:  ssm.assign
// CHECK-NEXT:  ssm.exp
func.func @aliased(%x: !v, %y: !v) -> (!v, !v, !v) attributes {ssm.aliasing} {
  %first = ssm.copy %x : !v
  %second = ssm.copy %x : !v
  %before = ssm.exp %first : !v
  ssm.assign %first, %y : !v
  %after = ssm.exp %first : !v
  return %before, %after, %second : !v, !v, !v
}

// The product is new memory, so it may not be replaced by its operand.
// CHECK-LABEL: @not_canonicalized
// CHECK:       ssm.mul
func.func @not_canonicalized(%x: !v) -> !v attributes {ssm.aliasing} {
  %one = ssm.constant 1.0 : !v
  %same = ssm.mul %x, %one : !v
  ssm.assign %same, %one : !v
  return %x : !v
}

// CHECK-LABEL: @values
// CHECK-NEXT:  %[[E:.*]] = ssm.exp
// CHECK-NEXT:  return %[[E]], %[[E]]
func.func @values(%x: !v) -> (!v, !v) {
  %a = ssm.exp %x : !v
  %b = ssm.exp %x : !v
  %unused = ssm.sin %x : !v
  return %a, %b : !v, !v
}
