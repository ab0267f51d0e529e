// The kernels give what the scan does, and their launches what the kernels' ops do.
// RUN: ssmc-opt %s --split-input-file --ssm-test-interpret -o /dev/null > %t
// RUN: ssmc-opt %s --split-input-file --ssm-choose --ssm-differentiate --ssm-test-launches | FileCheck %s
// RUN: ssmc-opt %s --split-input-file --ssm-choose=decompose --ssm-test-interpret -o /dev/null | diff %t -
// RUN: ssmc-opt %s --split-input-file --ssm-choose --ssm-differentiate --ssm-fuse 2>&1 | FileCheck %s --check-prefix=CPU

// CHECK:     ssm.matrix_scan_forward Key
// CHECK:     func.func @backward
// CHECK-NOT: ssm.matrix_scan_forward
// CHECK:     ssm.matrix_scan_backward Key

// CPU: delta rule of length 19 (a 2 x 3 state, with a decay for each key) runs as recurrent kernels
// CPU: ssm.launch.matrix_scan<mode = Key, erases = true> (batch = 2, heads = 2, length = 19, keys = 2, values = 3, chunk = 16)
// CPU: ssm.launch.matrix_scan_backward<mode = Key, erases = true>
!k = tensor<2x2x19x2xf64>
!v = tensor<2x2x19x3xf64>
!s = tensor<2x2x2x3xf64>
func.func @forward(%q: !k {ssm.port = {requires_grad}}, %k: !k {ssm.port = {requires_grad}}, %v: !v {ssm.port = {requires_grad}},
                   %decay: !k {ssm.port = {requires_grad}}, %s: !s {ssm.port = {requires_grad}},
                   %erase: !k {ssm.port = {requires_grad}}) -> (!v, !s) {
  %y, %last = ssm.matrix_scan %q, %k, %v, %decay, %s erase %erase
      : (!k, !k, !v, !k, !s, !k) -> (!v, !s)
  return %y, %last : !v, !s
}

// -----

// CHECK: ssm.matrix_scan_backward Rates
!k = tensor<2x2x3x2xf64>
!v = tensor<2x2x3x3xf64>
!s = tensor<2x2x2x3xf64>
!rates = tensor<2x2x3xf64>
func.func @forward(%q: !k, %k: !k, %v: !v, %dt: !v {ssm.port = {requires_grad}}, %s: !s,
                   %rates: !rates {ssm.port = {requires_grad}}) -> !v {
  %y, %last = ssm.matrix_scan %q, %k, %v, %dt, %s rates %rates
      : (!k, !k, !v, !v, !s, !rates) -> (!v, !s)
  return %y : !v
}

// -----

// Shared keys are read in place, and with no backward there are no checkpoints.
// CPU:      ssm.launch.matrix_scan<mode = Head, erases = false> ({{.*}} chunk = 0)
// CPU-NEXT: ssm.sequence %arg0 (batch = 6, head = 0, step = 2)
!shared = tensor<2x3x2xf64>
!k = tensor<2x4x3x2xf64>
!v = tensor<2x4x3x1xf64>
!s = tensor<2x4x2x1xf64>
func.func @forward(%keys: !shared, %v: !v, %decay: !v, %s: !s) -> !s {
  %k = ssm.arrange %keys [0, 2, 3] : (!shared) -> !k
  %y, %last = ssm.matrix_scan %k, %k, %v, %decay, %s : (!k, !k, !v, !v, !s) -> (!v, !s)
  return %last : !s
}
