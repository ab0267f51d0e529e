// RUN: ssmc-opt %s --split-input-file --verify-diagnostics

func.func @arguments(%h: tensor<f32>) {
  // expected-error @+1 {{needs a body with an argument for each operand}}
  %0 = ssm.loop 2 from (%h) over () with (%h) : (tensor<f32>, tensor<f32>) -> tensor<3xf32> {
  ^step(%state: tensor<f32>):
    ssm.next %state : tensor<f32>
  }
  return
}

// -----

func.func @carry(%h: tensor<f32>) {
  // expected-error @+1 {{needs each carried value to keep its type}}
  %0 = ssm.loop 2 from (%h) over () with () : (tensor<f32>) -> tensor<3xf64> {
  ^step(%state: tensor<f32>):
    %next = ssm.constant 0.0 : tensor<f64>
    ssm.next %next : tensor<f64>
  }
  return
}

// -----

func.func @sequence(%x: tensor<3xf32>) {
  // expected-error @+1 {{needs a body that takes a slice of each sequence}}
  %0 = ssm.loop 2 from () over (%x) with () : (tensor<3xf32>) -> tensor<2xf32> {
  ^step(%input: tensor<f32>):
    ssm.next %input : tensor<f32>
  }
  return
}

// -----

func.func @history(%h: tensor<f32>) {
  // expected-error @+1 {{needs each result to stack}}
  %0 = ssm.loop 2 from (%h) over () with () : (tensor<f32>) -> tensor<2xf32> {
  ^step(%state: tensor<f32>):
    ssm.next %state : tensor<f32>
  }
  return
}

// -----

func.func @step_buffer(%x: memref<6xf32>) {
  ssm.launch.run_steps steps = 3 {
    // expected-error @+1 {{reaches outside its buffer}}
    %0 = ssm.step_buffer %x {offset = 2, stride = 2} : (memref<6xf32>) -> memref<2xf32>
  }
  return
}
