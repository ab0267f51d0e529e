// RUN: ssmc-opt %s --ssm-test-gradients --split-input-file --verify-diagnostics

// The check that the other tests rely on fails when a derivative is wrong.

// expected-error @+1 {{first derivative by arg0[0] is (0.000000, 0.000000), but differences give}}
func.func @first(%a: tensor<f64>) -> tensor<f64> {
  %0 = ssm.detach %a : tensor<f64>
  return %0 : tensor<f64>
}

// -----

// With c = detach(a), c * (2 a - c) has the value and the slope of a * a, but not the curvature.
// expected-error @+1 {{second derivative by arg0[0]}}
func.func @second(%a: tensor<f64>) -> tensor<f64> {
  %c = ssm.detach %a : tensor<f64>
  %0 = ssm.add %a, %a : tensor<f64>
  %1 = ssm.sub %0, %c : tensor<f64>
  %2 = ssm.mul %c, %1 : tensor<f64>
  return %2 : tensor<f64>
}
