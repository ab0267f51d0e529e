// RUN: ssmc-opt %s --split-input-file --verify-diagnostics

func.func @schedule_too_early(%x: tensor<4xf32>) {
  // expected-error @+1 {{must come just before the return}}
  ssm.schedule {
  }
  %0 = ssm.exp %x : tensor<4xf32>
  return
}

// -----

func.func @value_in_schedule(%x: tensor<4xf32>) {
  // expected-error @+1 {{may hold only layouts and groups}}
  ssm.schedule {
    %0 = ssm.exp %x : tensor<4xf32>
  }
  return
}

// -----

func.func @too_many_strides(%x: tensor<4xf32>) {
  %0 = ssm.exp %x : tensor<4xf32>
  ssm.schedule {
    // expected-error @+1 {{failed to verify that each axis has one stride}}
    ssm.layout %0 [4, 1] : tensor<4xf32>
  }
  return
}

// -----

func.func @empty_group(%x: tensor<4xf32>) {
  %0 = ssm.exp %x : tensor<4xf32>
  ssm.schedule {
    // expected-error @+1 {{must hold one or more members, and nothing else}}
    ssm.group [4] {
    }
  }
  return
}

// -----

func.func @unknown_reduced_axis(%x: tensor<4xf32>) {
  %0 = ssm.exp %x : tensor<4xf32>
  ssm.schedule {
    // expected-error @+1 {{reduces an axis that its space does not have}}
    ssm.group [4] reduced [1] {
      ssm.member %0 at affine_map<(i) -> (i)> : tensor<4xf32>
    }
  }
  return
}

// -----

func.func @repeated_axis(%x: tensor<4xf32>) {
  %0 = ssm.exp %x : tensor<4xf32>
  ssm.schedule {
    // expected-error @+1 {{needs each axis of its space once in its order}}
    ssm.group [4] order [0, 0] {
      ssm.member %0 at affine_map<(i) -> (i)> : tensor<4xf32>
    }
  }
  return
}

// -----

func.func @argument_as_member(%x: tensor<4xf32>) {
  ssm.schedule {
    ssm.group [4] {
      // expected-error @+1 {{is not a value that a kernel computes}}
      ssm.member %x at affine_map<(i) -> (i)> : tensor<4xf32>
    }
  }
  return
}

// -----

func.func @map_from_another_space(%x: tensor<4xf32>) {
  %0 = ssm.exp %x : tensor<4xf32>
  ssm.schedule {
    ssm.group [2, 2] {
      // expected-error @+1 {{needs a map from its group's space to its value's elements}}
      ssm.member %0 at affine_map<(i) -> (i)> : tensor<4xf32>
    }
  }
  return
}

// -----

func.func @reduction_without_operand_index(%x: tensor<4xf32>) {
  %0 = ssm.sum %x [0] : (tensor<4xf32>) -> tensor<f32>
  ssm.schedule {
    ssm.group [4] reduced [0] {
      // expected-error @+1 {{needs an operandIndex if it is a reduction, and none otherwise}}
      ssm.member %0 at affine_map<(i) -> ()> : tensor<f32>
    }
  }
  return
}
