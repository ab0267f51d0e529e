// RUN: ssmc-opt %s --ssm-raise | FileCheck %s
// RUN: ssmc-opt %s --ssm-test-interpret -o /dev/null > %t.before
// RUN: ssmc-opt %s --ssm-raise --ssm-test-interpret -o /dev/null | diff %t.before -

!x = tensor<2x5xf64>
!short = tensor<2x4xf64>
!one = tensor<2x1xf64>

// CHECK-LABEL: @mingru
// CHECK-NOT:   cum
// CHECK:       ssm.linear_scan
// CHECK-NOT:   {{cum|_scan}}
func.func @mingru(%a: !x, %b: !x) -> !x {
  %sums = ssm.cumulative %a {axis = 1} : !x
  %shifted = ssm.sub %b, %sums : !x
  %inner = ssm.logcumsumexp %shifted {axis = 1} : !x
  %log = ssm.add %sums, %inner : !x
  %h = ssm.exp %log : !x
  return %h : !x
}

// The first place holds an initial state, and the result is only used in slices.
// CHECK-LABEL: @with_a_state
// CHECK-NOT:   cum
// CHECK:       ssm.linear_scan
// CHECK-NOT:   {{cum|_scan}}
func.func @with_a_state(%a: !short, %b: !x) -> (!short, !one) {
  %later = ssm.cumulative %a {axis = 1} : !short
  %zero = ssm.constant 0.0 : !one
  %sums = ssm.concat %zero, %later {axis = 1} : (!one, !short) -> !x
  %shifted = ssm.sub %b, %sums : !x
  %inner = ssm.logcumsumexp %shifted {axis = 1} : !x
  %log = ssm.add %inner, %sums : !x
  %h = ssm.exp %log : !x
  %y = ssm.slice %h {axis = 1, start = 1} : (!x) -> !short
  %last = ssm.slice %h {axis = 1, start = 4} : (!x) -> !one
  return %y, %last : !short, !one
}

// CHECK-LABEL: @logarithms_are_the_result
// CHECK:       ssm.logcumsumexp
// CHECK-NOT:   ssm.linear_scan
func.func @logarithms_are_the_result(%a: !x, %b: !x) -> !x {
  %sums = ssm.cumulative %a {axis = 1} : !x
  %shifted = ssm.sub %b, %sums : !x
  %inner = ssm.logcumsumexp %shifted {axis = 1} : !x
  %log = ssm.add %sums, %inner : !x
  return %log : !x
}

// CHECK-LABEL: @sums_along_another_axis
// CHECK:       ssm.logcumsumexp
// CHECK-NOT:   ssm.linear_scan
func.func @sums_along_another_axis(%a: !x, %b: !x) -> !x {
  %sums = ssm.cumulative %a {axis = 0} : !x
  %shifted = ssm.sub %b, %sums : !x
  %inner = ssm.logcumsumexp %shifted {axis = 1} : !x
  %log = ssm.add %sums, %inner : !x
  %h = ssm.exp %log : !x
  return %h : !x
}
