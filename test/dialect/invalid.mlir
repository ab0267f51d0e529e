// RUN: ssmc-opt %s --split-input-file --verify-diagnostics

func.func @dynamic_shape(%a: tensor<?xf32>) {
  // expected-error @+1 {{statically shaped tensor}}
  %0 = ssm.neg %a : tensor<?xf32>
  return
}

// -----

func.func @unknown_element(%a: tensor<2xf80>) {
  // expected-error @+1 {{statically shaped tensor}}
  %0 = ssm.neg %a : tensor<2xf80>
  return
}

// -----

func.func @complex_tanh(%a: tensor<2xcomplex<f32>>) {
  // expected-error @+1 {{tensor of floats}}
  %0 = ssm.tanh %a : tensor<2xcomplex<f32>>
  return
}

// -----

func.func @float_and(%a: tensor<2xf32>) {
  // expected-error @+1 {{tensor of integers}}
  %0 = ssm.and %a, %a : tensor<2xf32>
  return
}

// -----

func.func @broadcasting_comparison(%a: tensor<2xf32>) {
  // expected-error @+1 {{requires the same shape}}
  %0 = ssm.less %a, %a : (tensor<2xf32>, tensor<2xf32>) -> tensor<3xi1>
  return
}

// -----

func.func @select_of_two_types(%a: tensor<2xi1>, %b: tensor<2xf32>, %c: tensor<2xf64>) {
  // expected-error @+1 {{have same type}}
  %0 = ssm.select %a, %b, %c : (tensor<2xi1>, tensor<2xf32>, tensor<2xf64>) -> tensor<2xf32>
  return
}

// -----

func.func @convert_to_complex(%a: tensor<2xf32>) {
  // expected-error @+1 {{cannot convert between real and complex}}
  %0 = ssm.convert %a : (tensor<2xf32>) -> tensor<2xcomplex<f32>>
  return
}

// -----

func.func @complex_of_other_parts(%a: tensor<2xf32>) {
  // expected-error @+1 {{has the element type of the parts}}
  %0 = ssm.complex %a, %a : (tensor<2xf32>, tensor<2xf32>) -> tensor<2xcomplex<f64>>
  return
}

// -----

func.func @real_of_another_type(%a: tensor<2xcomplex<f32>>) {
  // expected-error @+1 {{has the element type of the parts}}
  %0 = ssm.real %a : (tensor<2xcomplex<f32>>) -> tensor<2xf64>
  return
}

// -----

func.func @real_constant() {
  // expected-error @+1 {{has an imaginary part but a real type}}
  %0 = ssm.constant 1.0 {imaginary = 1.0} : tensor<2xf32>
  return
}

// -----

func.func @iota_matrix() {
  // expected-error @+1 {{must be a vector}}
  %0 = ssm.iota : tensor<2x2xi64>
  return
}

// -----

func.func @arrange_rank(%a: tensor<2x3xf32>) {
  // expected-error @+1 {{needs one axis for each dimension of the source}}
  %0 = ssm.arrange %a [0] : (tensor<2x3xf32>) -> tensor<2x3xf32>
  return
}

// -----

func.func @arrange_repeats(%a: tensor<2x2xf32>) {
  // expected-error @+1 {{repeated or out of range: 0}}
  %0 = ssm.arrange %a [0, 0] : (tensor<2x2xf32>) -> tensor<2x2xf32>
  return
}

// -----

func.func @arrange_range(%a: tensor<2xf32>) {
  // expected-error @+1 {{repeated or out of range: 1}}
  %0 = ssm.arrange %a [1] : (tensor<2xf32>) -> tensor<2xf32>
  return
}

// -----

func.func @arrange_size(%a: tensor<2xf32>) {
  // expected-error @+1 {{changes the size of a dimension of size 2}}
  %0 = ssm.arrange %a [0] : (tensor<2xf32>) -> tensor<3xf32>
  return
}

// -----

func.func @arrange_drops(%a: tensor<2xf32>) {
  // expected-error @+1 {{changes the size of a dimension of size 2}}
  %0 = ssm.arrange %a [-1] : (tensor<2xf32>) -> tensor<2xf32>
  return
}

// -----

func.func @slice_axis(%a: tensor<2xf32>) {
  // expected-error @+1 {{may change only the size of its axis}}
  %0 = ssm.slice %a {axis = 1} : (tensor<2xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @slice_other_axis(%a: tensor<2x3xf32>) {
  // expected-error @+1 {{may change only the size of its axis}}
  %0 = ssm.slice %a {axis = 0} : (tensor<2x3xf32>) -> tensor<2x2xf32>
  return
}

// -----

func.func @slice_past_end(%a: tensor<4xf32>) {
  // expected-error @+1 {{reaches outside its source}}
  %0 = ssm.slice %a {axis = 0, start = 2, step = 2} : (tensor<4xf32>) -> tensor<2xf32>
  return
}

// -----

func.func @slice_before_start(%a: tensor<4xf32>) {
  // expected-error @+1 {{reaches outside its source}}
  %0 = ssm.slice %a {axis = 0, step = -1} : (tensor<4xf32>) -> tensor<2xf32>
  return
}

// -----

func.func @slice_step(%a: tensor<4xf32>) {
  // expected-error @+1 {{has a step of zero}}
  %0 = ssm.slice %a {axis = 0, step = 0} : (tensor<4xf32>) -> tensor<2xf32>
  return
}

// -----

func.func @reshape_count(%a: tensor<4xf32>) {
  // expected-error @+1 {{changes the number of elements}}
  %0 = ssm.reshape %a : (tensor<4xf32>) -> tensor<2x3xf32>
  return
}

// -----

func.func @concat_axis(%a: tensor<2xf32>) {
  // expected-error @+1 {{has no axis 1}}
  %0 = ssm.concat %a, %a {axis = 1} : (tensor<2xf32>, tensor<2xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @concat_pieces(%a: tensor<2x2xf32>, %b: tensor<2x3xf32>) {
  // expected-error @+1 {{differ only along its axis}}
  %0 = ssm.concat %a, %b {axis = 0} : (tensor<2x2xf32>, tensor<2x3xf32>) -> tensor<4x2xf32>
  return
}

// -----

func.func @concat_length(%a: tensor<2xf32>) {
  // expected-error @+1 {{as long as its pieces together}}
  %0 = ssm.concat %a, %a {axis = 0} : (tensor<2xf32>, tensor<2xf32>) -> tensor<5xf32>
  return
}

// -----

func.func @as_real_shape(%a: tensor<3xcomplex<f32>>) {
  // expected-error @+1 {{with a last axis of two}}
  %0 = ssm.as_real %a : (tensor<3xcomplex<f32>>) -> tensor<2x3xf32>
  return
}

// -----

func.func @as_complex_type(%a: tensor<3x2xf32>) {
  // expected-error @+1 {{with a last axis of two}}
  %0 = ssm.as_complex %a : (tensor<3x2xf32>) -> tensor<3xcomplex<f64>>
  return
}

// -----

func.func @sum_of_nothing(%a: tensor<2xf32>) {
  // expected-error @+1 {{needs axes of its source, in ascending order}}
  %0 = ssm.sum %a [] : (tensor<2xf32>) -> tensor<2xf32>
  return
}

// -----

func.func @sum_order(%a: tensor<2x3xf32>) {
  // expected-error @+1 {{needs axes of its source, in ascending order}}
  %0 = ssm.sum %a [1, 0] : (tensor<2x3xf32>) -> tensor<f32>
  return
}

// -----

func.func @sum_of_halves(%a: tensor<2xf16>) {
  // expected-error @+1 {{f32, f64, i64 or complex numbers}}
  %0 = ssm.sum %a [0] : (tensor<2xf16>) -> tensor<f16>
  return
}

// -----

func.func @max_range(%a: tensor<2xf32>) {
  // expected-error @+1 {{needs axes of its source, in ascending order}}
  %0 = ssm.max %a [1] : (tensor<2xf32>) -> tensor<2xf32>
  return
}

// -----

func.func @min_keeps_axis(%a: tensor<2x3xf32>) {
  // expected-error @+1 {{its source without those axes}}
  %0 = ssm.min %a [1] : (tensor<2x3xf32>) -> tensor<2x1xf32>
  return
}

// -----

func.func @contract_half_result(%a: tensor<2x3xbf16>, %b: tensor<3xbf16>) {
  // expected-error @+1 {{a result of its accumulator type}}
  %0 = ssm.contract %a [0, 1], %b [1] : (tensor<2x3xbf16>, tensor<3xbf16>) -> tensor<2xbf16>
  return
}

// -----

func.func @contract_diagonal(%a: tensor<2x2xf32>, %b: tensor<2xf32>) {
  // expected-error @+1 {{needs a distinct label for each dimension}}
  %0 = ssm.contract %a [0, 0], %b [0] : (tensor<2x2xf32>, tensor<2xf32>) -> tensor<2xf32>
  return
}

// -----

func.func @contract_sizes(%a: tensor<2x3xf32>, %b: tensor<4xf32>) {
  // expected-error @+1 {{has two sizes for label 1}}
  %0 = ssm.contract %a [0, 1], %b [1] : (tensor<2x3xf32>, tensor<4xf32>) -> tensor<2xf32>
  return
}

// -----

func.func @contract_lonely_label(%a: tensor<2x3xf32>, %b: tensor<2xf32>) {
  // expected-error @+1 {{sums a label that only one operand has: 1}}
  %0 = ssm.contract %a [0, 1], %b [0] : (tensor<2x3xf32>, tensor<2xf32>) -> tensor<2xf32>
  return
}

// -----

func.func @contract_broadcast(%a: tensor<2x3xf32>, %b: tensor<3xf32>) {
  // expected-error @+1 {{has a result dimension that no operand has: 1}}
  %0 = ssm.contract %a [0, 2], %b [2] : (tensor<2x3xf32>, tensor<3xf32>) -> tensor<2x5xf32>
  return
}

// -----

func.func @rfft_bins(%a: tensor<8xf32>) {
  // expected-error @+1 {{needs a signal [..., n] and a spectrum}}
  %0 = ssm.rfft %a : (tensor<8xf32>) -> tensor<4x2xf32>
  return
}

// -----

func.func @irfft_bins(%a: tensor<5x2xf32>) {
  // expected-error @+1 {{needs a signal [..., n] and a spectrum}}
  %0 = ssm.irfft %a : (tensor<5x2xf32>) -> tensor<10xf32>
  return
}

// -----

func.func @fft_pairs(%a: tensor<4x3xf32>) {
  // expected-error @+1 {{of one shape [..., n, 2]}}
  %0 = ssm.fft %a : (tensor<4x3xf32>) -> tensor<4x3xf32>
  return
}

// -----

func.func @long_conv_rank(%a: tensor<2x8xf32>, %b: tensor<8xf32>) {
  // expected-error @+1 {{needs signals and a filter of one rank}}
  %0 = ssm.long_conv %a, %b : (tensor<2x8xf32>, tensor<8xf32>) -> tensor<2x8xf32>
  return
}

// -----

func.func @long_conv_adjoint_rows(%a: tensor<2x8xf32>, %b: tensor<3x8xf32>) {
  // expected-error @+1 {{leading dimensions that differ at axis 0}}
  %0 = ssm.long_conv_adjoint %a, %b : (tensor<2x8xf32>, tensor<3x8xf32>) -> tensor<2x8xf32>
  return
}

// -----

func.func @long_corr_offset(%a: tensor<8xf32>) {
  // expected-error @+1 {{has an offset outside the convolution}}
  %0 = ssm.long_corr %a, %a {offset = 11} : (tensor<8xf32>, tensor<8xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @vandermonde_rows(%a: tensor<3x4x2xf64>) {
  // expected-error @+1 {{needs modes [..., N, 2] and a signal}}
  %0 = ssm.vandermonde %a, %a : (tensor<3x4x2xf64>, tensor<3x4x2xf64>) -> tensor<2x8xf32>
  return
}

// -----

func.func @vandermonde_single(%a: tensor<4x2xf32>) {
  // expected-error @+1 {{tensor of f64}}
  %0 = ssm.vandermonde %a, %a : (tensor<4x2xf32>, tensor<4x2xf32>) -> tensor<8xf32>
  return
}

// -----

func.func @vandermonde_adjoint_pairs(%a: tensor<8xf32>, %b: tensor<4x3xf64>) {
  // expected-error @+1 {{needs modes [..., N, 2] and a signal}}
  %0 = ssm.vandermonde_adjoint %a, %b : (tensor<8xf32>, tensor<4x3xf64>) -> tensor<4x3xf64>
  return
}

// -----

func.func @windows_too_long(%a: tensor<4xf32>) {
  // expected-error @+1 {{reaches outside its source}}
  %0 = ssm.strided %a {axis = 0, strides = array<i64: 2, 1>} : (tensor<4xf32>) -> tensor<2x3xf32>
  return
}

// -----

func.func @windows_without_strides(%a: tensor<4xf32>) {
  // expected-error @+1 {{one for each stride}}
  %0 = ssm.strided %a {axis = 0, strides = array<i64: 1>} : (tensor<4xf32>) -> tensor<2x2xf32>
  return
}

// -----

func.func @too_few_indices(%i: tensor<2xi64>, %a: tensor<4xf32>) {
  // expected-error @+1 {{one index for each element of its result}}
  %0 = ssm.gather %i, %a {axis = 0} : (tensor<2xi64>, tensor<4xf32>) -> tensor<3xf32>
  return
}

// -----

func.func @gather_changes_another_axis(%i: tensor<2x2xi64>, %a: tensor<4x3xf32>) {
  // expected-error @+1 {{differ only in their size along its axis}}
  %0 = ssm.gather %i, %a {axis = 0} : (tensor<2x2xi64>, tensor<4x3xf32>) -> tensor<2x2xf32>
  return
}

// -----

func.func @unknown_combination(%i: tensor<2xi64>, %a: tensor<2xf32>) {
  // expected-error @+1 {{combines by Sum}}
  %0 = ssm.scatter %i, %a {axis = 0, combine = "Mean"} : (tensor<2xi64>, tensor<2xf32>) -> tensor<3xf32>
  return
}

// -----

func.func @scatter_without_indices(%i: tensor<1xi64>, %a: tensor<2xf32>) {
  // expected-error @+1 {{one index for each element of its source}}
  %0 = ssm.scatter %i, %a {axis = 0} : (tensor<1xi64>, tensor<2xf32>) -> tensor<3xf32>
  return
}

// -----

func.func @scan_along_nothing(%a: tensor<2xf32>) {
  // expected-error @+1 {{has no axis 1}}
  %0 = ssm.scan %a {axis = 1} : tensor<2xf32>
  return
}

// -----

func.func @put_without_positions(%a: tensor<2xf32>, %i: tensor<1xi64>) {
  // expected-error @+1 {{one position for each slice}}
  %0 = ssm.put %a, %i, %a {axis = 0} : (tensor<2xf32>, tensor<1xi64>, tensor<2xf32>) -> tensor<2xf32>
  return
}

// -----

!v = tensor<2xf32>
func.func @gradient_by_an_unwatched_value(%a: !v) {
  // expected-error @+1 {{only by results of ssm.watch}}
  %0 = ssm.grad (%a) with (%a) by (%a) : (!v, !v, !v) -> !v
  return
}

// -----

!v = tensor<2xf32>
func.func @custom_without_cotangents(%a: !v) {
  // expected-error @+1 {{needs a backward from its results and cotangents}}
  %0 = ssm.custom (%a) of (%a) {id = 0} : (!v, !v) -> !v {
  ^backward(%y: !v):
    ssm.gradients %y : !v
  }
  return
}

// -----

func.func @long_conv_signals(%a: tensor<2x8xf64>, %b: tensor<1x8xf64>) {
  // expected-error @+1 {{signals whose leading dimensions differ}}
  %0 = ssm.long_conv %a, %b : (tensor<2x8xf64>, tensor<1x8xf64>) -> tensor<3x8xf64>
  return
}

// -----

func.func @diagonal_modes(%a: tensor<8xf64>, %b: tensor<4x3xf64>, %c: tensor<1xf64>) {
  // expected-error @+1 {{needs a signal [..., L] and modes [..., N, 2]}}
  %0 = ssm.diagonal_conv %a, %b, %b, %c : (tensor<8xf64>, tensor<4x3xf64>, tensor<4x3xf64>, tensor<1xf64>) -> tensor<8xf64>
  return
}

// -----

func.func @diagonal_skip(%a: tensor<8xf64>, %b: tensor<4x2xf64>, %c: tensor<4x2xf64>, %d: tensor<4xf64>) {
  // expected-error @+1 {{needs one skip for each filter}}
  %0 = ssm.diagonal_conv %a, %b, %c, %d : (tensor<8xf64>, tensor<4x2xf64>, tensor<4x2xf64>, tensor<4xf64>) -> tensor<8xf64>
  return
}

// -----

func.func @diagonal_corr_values(%a: tensor<8xf64>, %b: tensor<8xf64>, %c: tensor<4x2xf64>) {
  // expected-error @+1 {{gives five f64 values for each mode}}
  %0 = ssm.diagonal_corr %a, %b, %c : (tensor<8xf64>, tensor<8xf64>, tensor<4x2xf64>) -> tensor<4x2xf64>
  return
}

// -----

func.func @cauchy_planes(%a: tensor<3x4xf64>, %b: tensor<2x5xf64>, %c: tensor<2x4xf64>) {
  // expected-error @+1 {{needs v [2G, ..., N]}}
  %0 = ssm.cauchy %a, %b, %c : (tensor<3x4xf64>, tensor<2x5xf64>, tensor<2x4xf64>) -> tensor<3x5xf64>
  return
}

// -----

func.func @cauchy_power(%a: tensor<2x4xf64>, %b: tensor<2x5xf64>, %c: tensor<2x4xf64>) {
  // expected-error @+1 {{needs a positive power}}
  %0 = ssm.cauchy %a, %b, %c {power = 0} : (tensor<2x4xf64>, tensor<2x5xf64>, tensor<2x4xf64>) -> tensor<2x5xf64>
  return
}

// -----

func.func @scan_of_complex(%a: tensor<2xcomplex<f32>>) {
  // expected-error @+1 {{combines by Sum or, for real numbers, by Max or Product}}
  %0 = ssm.scan %a {axis = 0, combine = "Max"} : tensor<2xcomplex<f32>>
  return
}

// -----

!x = tensor<1x1x3x2xf64>
!c = tensor<1x1x2x2xf64>
!n = tensor<1x1x2xf64>
!m = tensor<1x1xf64>
func.func @mlstm_gates(%c: !c, %m: !m, %n: !n, %x: !x) {
  // expected-error @+1 {{needs q and k [B, H, S, dk]}}
  %0 = ssm.mlstm %x, %x, %x, %n, %n, %c, %n, %m {part = "h", eps = 0.0}
      : (!x, !x, !x, !n, !n, !c, !n, !m) -> !x
  return
}

// -----

!x = tensor<1x1x3x2xf64>
!g = tensor<1x1x3xf64>
!n = tensor<1x1x2xf64>
!m = tensor<1x1xf64>
func.func @mlstm_state(%g: !g, %m: !m, %n: !n, %x: !x) {
  // expected-error @+1 {{needs c [B, H, dk, dv]}}
  %0 = ssm.mlstm %x, %x, %x, %g, %g, %x, %n, %m {part = "h", eps = 0.0}
      : (!x, !x, !x, !g, !g, !x, !n, !m) -> !x
  return
}

// -----

!x = tensor<1x1x3x2xf64>
!g = tensor<1x1x3xf64>
!c = tensor<1x1x2x2xf64>
!n = tensor<1x1x2xf64>
!m = tensor<1x1xf64>
func.func @mlstm_part(%c: !c, %g: !g, %m: !m, %n: !n, %x: !x) {
  // expected-error @+1 {{gives h, c, n or m}}
  %0 = ssm.mlstm %x, %x, %x, %g, %g, %c, %n, %m {part = "n", eps = 0.0}
      : (!x, !x, !x, !g, !g, !c, !n, !m) -> !x
  return
}

// -----

!g = tensor<3xf64>
func.func @mlstm_stabiliser(%g: !g) {
  // expected-error @+1 {{needs gates [B, H, S]}}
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
  // expected-error @+1 {{a result like c}}
  %0 = ssm.mlstm_read %x, %x, %x, %x, %s, %g, %g, %g {chunk = 4}
      : (!x, !x, !x, !x, !s, !g, !g, !g) -> !x
  return
}
