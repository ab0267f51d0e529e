// RUN: ssmc-opt %s --ssm-fuse --ssm-tile --ssm-plan --split-input-file | FileCheck %s

!h = tensor<4x32xf32>
!x = tensor<9x4x32xf32>
!w = tensor<32x32xf32>
!all = tensor<10x4x32xf32>

// The sequences of a batch do not depend on each other, and all read the weights.
// CHECK-LABEL: @forward
// CHECK:      ssm.launch.run_steps_by_rows (rows = 4, row_bytes = 256, shared_bytes = 4096)
// CHECK:      ssm.launch.thin_gemm
// CHECK-SAME: cut [1, 1, 1]
func.func @forward(%h: !h, %x: !x, %w: !w) -> !all {
  %all = ssm.loop 9 from (%h) over (%x) with (%w) : (!h, !x, !w) -> !all {
  ^step(%state: !h, %input: !h, %weight: !w):
    %mixed = ssm.contract %state [0, 2], %weight [1, 2] : (!h, !w) -> !h
    %sum = ssm.add %mixed, %input : !h
    %next = ssm.tanh %sum : !h
    ssm.next %next : !h
  }
  return %all : !all
}

// -----

!h = tensor<32x32xf32>
!all = tensor<10x32x32xf32>

// The product mixes the rows, so the loop is divided along the columns.
// CHECK-LABEL: @forward
// CHECK:      ssm.launch.run_steps_by_rows (rows = 32,
// CHECK:      ssm.launch.thin_gemm
// CHECK-SAME: cut [2, 2, 1]
func.func @forward(%h: !h, %w: !h) -> !all {
  %all = ssm.loop 9 from (%h) over () with (%w) : (!h, !h) -> !all {
  ^step(%state: !h, %weight: !h):
    %mixed = ssm.contract %weight [0, 2], %state [2, 1] : (!h, !h) -> !h
    %next = ssm.tanh %mixed : !h
    ssm.next %next : !h
  }
  return %all : !all
}

// -----

!h = tensor<32x32xf32>
!all = tensor<10x32x32xf32>

// Each step reads its state's rows as columns.
// CHECK-LABEL: @forward
// CHECK-NOT:   by_rows
func.func @forward(%h: !h, %w: !h) -> !all {
  %all = ssm.loop 9 from (%h) over () with (%w) : (!h, !h) -> !all {
  ^step(%state: !h, %weight: !h):
    %mixed = ssm.contract %state [2, 0], %weight [1, 2] : (!h, !h) -> !h
    %next = ssm.tanh %mixed : !h
    ssm.next %next : !h
  }
  return %all : !all
}

// -----

!h = tensor<64xf32>
!all = tensor<10x64xf32>

// Each element reads another.
// CHECK-LABEL: @forward
// CHECK-NOT:   by_rows
func.func @forward(%h: !h) -> !all {
  %all = ssm.loop 9 from (%h) over () with () : (!h) -> !all {
  ^step(%state: !h):
    %flipped = ssm.slice %state {axis = 0, start = 63, step = -1} : (!h) -> !h
    %next = ssm.mul %state, %flipped : !h
    ssm.next %next : !h
  }
  return %all : !all
}

// -----

!h = tensor<4x32xf32>
!all = tensor<10x4x32xf32>

// A sum over the batch joins its sequences.
// CHECK-LABEL: @forward
// CHECK-NOT:   by_rows
func.func @forward(%h: !h) -> !all {
  %all = ssm.loop 9 from (%h) over () with () : (!h) -> !all {
  ^step(%state: !h):
    %sum = ssm.sum %state [0, 1] : (!h) -> tensor<f32>
    %each = ssm.arrange %sum [] : (tensor<f32>) -> !h
    %next = ssm.div %state, %each : !h
    ssm.next %next : !h
  }
  return %all : !all
}
