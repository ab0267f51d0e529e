// RUN: ssmc-opt %s --split-input-file --verify-diagnostics

!x = tensor<1x1x3x2xf64>
!c = tensor<1x1x2x2xf64>
!n = tensor<1x1x2xf64>
!m = tensor<1x1xf64>
func.func @mlstm_gates(%c: !c, %m: !m, %n: !n, %x: !x) {
  // expected-error @+1 {{needs q and k [B, H, S, dk]}}
  %0:4 = ssm.mlstm %x, %x, %x, %n, %n, %c, %n, %m {eps = 0.0}
      : (!x, !x, !x, !n, !n, !c, !n, !m) -> (!x, !c, !n, !m)
  return
}

// -----

!x = tensor<1x1x3x2xf64>
!g = tensor<1x1x3xf64>
!n = tensor<1x1x2xf64>
!m = tensor<1x1xf64>
func.func @mlstm_state(%g: !g, %m: !m, %n: !n, %x: !x) {
  // expected-error @+1 {{needs c [B, H, dk, dv]}}
  %0:4 = ssm.mlstm %x, %x, %x, %g, %g, %x, %n, %m {eps = 0.0}
      : (!x, !x, !x, !g, !g, !x, !n, !m) -> (!x, !x, !n, !m)
  return
}

// -----

!g = tensor<3xf64>
func.func @mlstm_stabiliser(%g: !g) {
  // expected-error @+1 {{failed to verify that the gates are [B, H, S]}}
  %0 = ssm.mlstm_stabiliser %g, %g : (!g, !g) -> !g
  return
}

// -----

!x = tensor<1x1x3x2xf64>
!g = tensor<1x1x3xf64>
!s = tensor<1x1x2x3x2xf64>
func.func @mlstm_chunk(%g: !g, %x: !x) {
  // expected-error @+1 {{needs a chunk}}
  %0 = ssm.mlstm_states %x, %x, %x, %g, %g, %g {chunk = 0}
      : (!x, !x, !x, !g, !g, !g) -> !s
  return
}

// -----

!x = tensor<1x1x3x2xf64>
!g = tensor<1x1x3xf64>
!s = tensor<1x1x2x3x2xf64>
func.func @mlstm_cuts(%g: !g, %x: !x) {
  // expected-error @+1 {{gives one for each cut}}
  %0 = ssm.mlstm_states %x, %x, %x, %g, %g, %g {chunk = 2}
      : (!x, !x, !x, !g, !g, !g) -> !s
  return
}

// -----

!x = tensor<1x1x3x2xf64>
!g = tensor<1x1x3xf64>
!s = tensor<1x1x2x3x2xf64>
func.func @mlstm_sums(%g: !g, %s: !s, %x: !x) {
  // expected-error @+2 {{failed to infer}}
  // expected-error @+1 {{inferred type(s) 'tensor<1x1x3x3xf64>'}}
  %0 = ssm.mlstm_read %x, %x, %x, %x, %s, %g, %g, %g {chunk = 4}
      : (!x, !x, !x, !x, !s, !g, !g, !g) -> !x
  return
}
