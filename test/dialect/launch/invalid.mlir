// RUN: ssmc-opt %s --split-input-file --verify-diagnostics

func.func @past_the_end(%x: memref<12xf32>) {
  ssm.kernel "map" [] {
    ssm.stage "Body" sizes [3, 4] coordinates [1, 2] {
      // expected-error @+1 {{reaches outside its buffer}}
      %0 = ssm.load %x [4, 1] {offset = 1} : memref<12xf32>
      ssm.yield
    }
  }
  return
}

// -----

func.func @before_the_start(%x: memref<12xf32>) {
  ssm.kernel "map" [] {
    ssm.stage "Body" sizes [4] coordinates [2] {
      %0 = ssm.constant 0.0 : tensor<f32>
      // expected-error @+1 {{reaches outside its buffer}}
      ssm.store %0, %x [-1] {offset = 2} : memref<12xf32>
      ssm.yield
    }
  }
  return
}

// -----

func.func @missing_stride() {
  ssm.kernel "map" [] {
    ssm.stage "Body" sizes [3, 4] coordinates [1, 2] {
      // expected-error @+1 {{needs one stride for each axis of its stage}}
      %0 = ssm.position [1] : tensor<i64>
      ssm.yield
    }
  }
  return
}

// -----

func.func @fourth_coordinate() {
  ssm.kernel "map" [] {
    // expected-error @+1 {{needs a coordinate from 0 to 2 for each axis}}
    ssm.stage "Body" sizes [3] coordinates [3] {
      ssm.yield
    }
  }
  return
}

// -----

func.func @run_over_two_axes() {
  ssm.kernel "map" [] {
    // expected-error @+1 {{has several axes in its inner coordinate}}
    ssm.stage "Body" sizes [3, 4] coordinates [2, 2] {
      ssm.yield
    }
  }
  return
}

// -----

func.func @whole_tensor() {
  ssm.kernel "map" [] {
    ssm.stage "Body" sizes [3] coordinates [2] {
      // expected-error @+1 {{is not an operation on one real element}}
      %0 = ssm.constant 0.0 : tensor<3xf32>
      ssm.yield
    }
  }
  return
}

// -----

func.func @loose_op() {
  ssm.kernel "map" [] {
    // expected-error @+1 {{is not an argument of a template}}
    %0 = ssm.constant 0.0 : tensor<f32>
  }
  return
}
