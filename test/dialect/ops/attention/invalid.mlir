// RUN: ssmc-opt %s --split-input-file --verify-diagnostics

func.func @rank(%q: tensor<1x2x3x4xf32>, %k: tensor<1x1x5x4xf32>, %s: tensor<3x5xf32>) {
  // expected-error @+1 {{needs operands of rank four}}
  %0 = ssm.attention %q, %k, %k, %s, %s {scale = 1.0}
      : (tensor<1x2x3x4xf32>, tensor<1x1x5x4xf32>, tensor<1x1x5x4xf32>, tensor<3x5xf32>,
         tensor<3x5xf32>) -> tensor<1x2x3x4xf32>
  return
}

// -----

func.func @heads(%q: tensor<1x2x3x4xf32>, %k: tensor<1x3x5x4xf32>, %s: tensor<1x2x3x5xf32>) {
  // expected-error @+1 {{heads share equally}}
  %0 = ssm.attention %q, %k, %k, %s, %s {scale = 1.0}
      : (tensor<1x2x3x4xf32>, tensor<1x3x5x4xf32>, tensor<1x3x5x4xf32>, tensor<1x2x3x5xf32>,
         tensor<1x2x3x5xf32>) -> tensor<1x2x3x4xf32>
  return
}

// -----

func.func @scores(%q: tensor<1x2x3x4xf32>, %k: tensor<1x1x5x4xf32>, %s: tensor<1x1x3x5xf32>) {
  // expected-error @+1 {{a bias and a factor for each score}}
  %0 = ssm.attention %q, %k, %k, %s, %s {scale = 1.0}
      : (tensor<1x2x3x4xf32>, tensor<1x1x5x4xf32>, tensor<1x1x5x4xf32>, tensor<1x1x3x5xf32>,
         tensor<1x1x3x5xf32>) -> tensor<1x2x3x4xf32>
  return
}

// -----

func.func @result(%q: tensor<1x2x3x4xf32>, %k: tensor<1x1x5x4xf32>, %s: tensor<1x2x3x5xf32>) {
  // expected-error @+1 {{a row for each query}}
  %0 = ssm.attention %q, %k, %k, %s, %s {scale = 1.0}
      : (tensor<1x2x3x4xf32>, tensor<1x1x5x4xf32>, tensor<1x1x5x4xf32>, tensor<1x2x3x5xf32>,
         tensor<1x2x3x5xf32>) -> tensor<1x2x5x4xf32>
  return
}
