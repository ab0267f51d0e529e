// RUN: ssmc-opt %s --split-input-file --verify-diagnostics

func.func @past_the_end(%x: memref<12xf32>) {
  ssm.launch.map (c0 = 1, c1 = 3, c2 = 4) {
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
  ssm.launch.map (c0 = 1, c1 = 3, c2 = 4) {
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
  ssm.launch.map (c0 = 1, c1 = 3, c2 = 4) {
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
  ssm.launch.map (c0 = 1, c1 = 3, c2 = 4) {
    // expected-error @+1 {{needs a coordinate from 0 to 2 for each axis}}
    ssm.stage "Body" sizes [3] coordinates [3] {
      ssm.yield
    }
  }
  return
}

// -----

func.func @run_over_two_axes() {
  ssm.launch.map (c0 = 1, c1 = 3, c2 = 4) {
    // expected-error @+1 {{has several axes in its inner coordinate}}
    ssm.stage "Body" sizes [3, 4] coordinates [2, 2] {
      ssm.yield
    }
  }
  return
}

// -----

func.func @whole_tensor() {
  ssm.launch.map (c0 = 1, c1 = 3, c2 = 4) {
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
  ssm.launch.map (c0 = 1, c1 = 1, c2 = 1) {
    ssm.stage "Body" sizes [] coordinates [] {
      ssm.yield
    }
    // expected-error @+1 {{is not an argument of ssm.launch.map}}
    %0 = ssm.constant 0.0 : tensor<f32>
  }
  return
}

// -----

func.func @missing_argument() {
  // expected-error @+1 {{needs an ssm.stage as its argument 'phases'}}
  ssm.launch.reduce_rows<element = f32> (c0 = 1, c1 = 1, c2 = 1) {
    ssm.stage "Finish" sizes [] coordinates [] {
      ssm.yield
    }
  }
  return
}

// -----

func.func @wrong_kind_of_argument(%x: memref<4xf32>) {
  // expected-error @+1 {{needs an ssm.stage as its argument 'body'}}
  ssm.launch.map (c0 = 1, c1 = 1, c2 = 1) {
    ssm.pointer %x : memref<4xf32>
  }
  return
}

// -----

func.func @stage_takes_too_much() {
  ssm.launch.map (c0 = 1, c1 = 1, c2 = 1) {
    // expected-error @+1 {{takes 1 values, but the template gives 0}}
    ssm.stage "Body" sizes [] coordinates [] {
    ^bb0(%0: tensor<f32>):
      ssm.yield
    }
  }
  return
}

// -----

func.func @stage_yields_too_little() {
  ssm.launch.transpose<element = f32> (c0 = 1, c1 = 1, c2 = 1) {
    // expected-error @+1 {{yields 0 values, but the template takes 1}}
    ssm.stage "Load" sizes [] coordinates [] {
      ssm.yield
    }
    ssm.stage "Store" sizes [] coordinates [] {
    ^bb0(%0: tensor<f32>):
      ssm.yield
    }
  }
  return
}

// -----

func.func @cut_outside_tiles() {
  // expected-error @+1 {{needs a cut inside in_tiles and run_steps_by_rows, and none elsewhere}}
  ssm.launch.map (c0 = 1, c1 = 1, c2 = 1) cut [0, 0, 1] {
    ssm.stage "Body" sizes [] coordinates [] {
      ssm.yield
    }
  }
  return
}

// -----

func.func @no_cut_inside_tiles() {
  ssm.launch.in_tiles (batch = 1, length = 1, channels = 1, local_bytes = 0) {
    // expected-error @+1 {{needs a cut inside in_tiles and run_steps_by_rows, and none elsewhere}}
    ssm.launch.map (c0 = 1, c1 = 1, c2 = 1) {
    }
  }
  return
}

// -----

func.func @negative_size() {
  // expected-error @+1 {{the fields of Extents, none negative}}
  ssm.launch.map (c0 = 1, c1 = -1, c2 = 1) {
  }
  return
}

// -----

func.func @misnamed_size() {
  // expected-error @+1 {{expected 'c1'}}
  ssm.launch.map (c0 = 1, c2 = 1) {
  }
  return
}

// -----

func.func @half_precision_sums() {
  // expected-error @+1 {{attribute 'element' failed to satisfy constraint}}
  ssm.launch.reduce_rows<element = f16> (c0 = 1, c1 = 1, c2 = 1) {
  }
  return
}

// -----

func.func @condition_is_not_a_truth_value(%x: memref<4xf32>) {
  // expected-error @+1 {{must be 1D memref of 1-bit signless integer values}}
  ssm.launch.map (c0 = 1, c1 = 1, c2 = 1) if %x : memref<4xf32> {
  }
  return
}

// -----

func.func @argument_outside_a_launch(%x: memref<4xf32>) {
  // expected-error @+1 {{it is an argument of a launch}}
  ssm.pointer %x : memref<4xf32>
  return
}

// -----

func.func @lookup_past_the_end(%x: memref<4xf32>) {
  ssm.launch.map (c0 = 1, c1 = 1, c2 = 1) {
    ssm.stage "Body" sizes [] coordinates [] {
      %0 = ssm.position [] : tensor<i64>
      // expected-error @+1 {{reaches outside its buffer}}
      %1 = ssm.lookup %0, %x [] {step = 2, count = 3} : tensor<i64>, memref<4xf32>
      ssm.yield
    }
  }
  return
}
