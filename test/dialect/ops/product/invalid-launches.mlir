// RUN: ssmc-opt %s --split-input-file --verify-diagnostics

func.func @too_few_sums(%x: memref<4xf32>) {
  ssm.launch.gemm<element = f32, groups = 2, tf32 = false> (batch = 1, m = 2, n = 2, k = 2, outer = 1) {
    ssm.matrix %x (batch = 0, outer = 0, group = 0, row = 2, column = 1) : memref<4xf32>
    ssm.matrix %x (batch = 0, outer = 0, group = 0, row = 2, column = 1) : memref<4xf32>
    // expected-error @+1 {{needs one argument for each group of its product}}
    ssm.stage "Store" sizes [] coordinates [] {
    ^bb0(%0: tensor<f32>):
      ssm.yield
    }
  }
  return
}

// -----

func.func @no_unit_stride(%x: memref<4xf32>) {
  ssm.launch.gemm<element = f32, groups = 1, tf32 = false> (batch = 1, m = 2, n = 2, k = 2, outer = 1) {
    // expected-error @+1 {{needs contiguous rows or columns, and no negative stride}}
    ssm.matrix %x (batch = 0, outer = 0, group = 0, row = 0, column = 2) : memref<4xf32>
    ssm.matrix %x (batch = 0, outer = 0, group = 0, row = 2, column = 1) : memref<4xf32>
    ssm.stage "Store" sizes [] coordinates [] {
    ^bb0(%0: tensor<f32>):
      ssm.yield
    }
  }
  return
}

// -----

func.func @reversed_rows(%x: memref<4xf32>) {
  ssm.launch.gemm<element = f32, groups = 1, tf32 = false> (batch = 1, m = 2, n = 2, k = 2, outer = 1) {
    ssm.matrix %x (batch = 0, outer = 0, group = 0, row = 2, column = 1) : memref<4xf32>
    // expected-error @+1 {{needs contiguous rows or columns, and no negative stride}}
    ssm.matrix %x (batch = 0, outer = 0, group = 0, row = -2, column = 1) : memref<4xf32>
    ssm.stage "Store" sizes [] coordinates [] {
    ^bb0(%0: tensor<f32>):
      ssm.yield
    }
  }
  return
}

// -----

func.func @past_the_end(%x: memref<4xf32>) {
  ssm.launch.gemm<element = f32, groups = 1, tf32 = false> (batch = 1, m = 2, n = 2, k = 2, outer = 1) {
    ssm.matrix %x (batch = 0, outer = 0, group = 0, row = 2, column = 1) : memref<4xf32>
    // expected-error @+1 {{reaches outside its buffer}}
    ssm.matrix %x (batch = 0, outer = 0, group = 0, row = 3, column = 1) : memref<4xf32>
    ssm.stage "Store" sizes [] coordinates [] {
    ^bb0(%0: tensor<f32>):
      ssm.yield
    }
  }
  return
}
