// RUN: ssmc-opt %s --ssm-group --ssm-layout | FileCheck %s

!x = tensor<16x512xf32>
!v = tensor<512xf32>
!end = tensor<16x2xf32>

// The copy of the last two columns runs down the rows, but does not make all of them lie that way.
// CHECK-LABEL: @forward
// CHECK:       %[[ALL:.*]] = ssm.concat
// CHECK:       ssm.layout %[[ALL]] [1024, 1]
func.func @forward(%a: !v, %b: !v) -> !end {
  %wide = ssm.arrange %a [1] : (!v) -> !x
  %other = ssm.arrange %b [1] : (!v) -> !x
  %first = ssm.tanh %wide : !x
  %second = ssm.tanh %other : !x
  %all = ssm.concat %first, %second {axis = 1} : (!x, !x) -> tensor<16x1024xf32>
  %end = ssm.slice %all {axis = 1, start = 511, step = 1} : (tensor<16x1024xf32>) -> !end
  return %end : !end
}
