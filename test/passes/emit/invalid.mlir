// RUN: ssmc-opt %s --split-input-file --ssm-emit --verify-diagnostics

func.func @forward() {
  // expected-error @+1 {{has no place; run ssm-plan first}}
  %0 = ssm.alloc : memref<4xf32>
  return
}

// -----

// expected-error @+1 {{needs a function @forward}}
module {
  func.func @other() {
    return
  }
}
