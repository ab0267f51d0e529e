// RUN: ssmc-opt %s --ssm-functionalize --split-input-file --verify-diagnostics

func.func @shared_storage(%a: tensor<2xf32> {ssm.port = {name = "a", storage = 0}},
                          %b: tensor<2xi32> {ssm.port = {name = "b", storage = 0}})
    attributes {ssm.aliasing} {
  // expected-error @+2 {{cannot write to a, which shares memory with b but has another dtype}}
  // expected-note @+1 {{clone()}}
  ssm.assign %a, %a : tensor<2xf32>
  return
}

// -----

func.func @overlapping_rows(%a: tensor<2x2xf32> {ssm.port = {strides = array<i64: 1, 1>}},
                            %b: tensor<2x2xf32>) attributes {ssm.aliasing} {
  // expected-error @+2 {{whose elements share memory}}
  // expected-note @+1 {{clone()}}
  ssm.assign %a, %b : tensor<2x2xf32>
  return
}

// -----

func.func @resized_parameter(%w: tensor<2xf32> {ssm.port = {requires_grad}}, %b: tensor<3xf32>)
    attributes {ssm.aliasing} {
  // expected-error @+2 {{cannot give a new shape or dtype to a tensor that requires a gradient}}
  // expected-note @+1 {{before compiling}}
  %0 = ssm.rebind %b, %w : (tensor<3xf32>, tensor<2xf32>) -> tensor<3xf32>
  return
}

// -----

func.func @buffer() {
  // expected-error @+1 {{is not an op that the importer makes}}
  %0 = ssm.alloc : memref<2xf32>
  return
}
