// RUN: ssmc-opt %s --ssm-test-interpret -o /dev/null | FileCheck %s
// RUN: ssmc-opt %s --ssm-test-gradients -o /dev/null

// Each pointwise op on real numbers. The expected values are those of Python's math module.

// CHECK: @exp result0: 0.548812 1.34986{{$}}
func.func @exp(%a: tensor<2xf64> {ssm.example = dense<[-0.6, 0.3]> : tensor<2xf64>})
    -> tensor<2xf64> {
  %y = ssm.exp %a : tensor<2xf64>
  return %y : tensor<2xf64>
}

// CHECK: @expm1 result0: -0.451188 0.349859{{$}}
func.func @expm1(%a: tensor<2xf64> {ssm.example = dense<[-0.6, 0.3]> : tensor<2xf64>})
    -> tensor<2xf64> {
  %y = ssm.expm1 %a : tensor<2xf64>
  return %y : tensor<2xf64>
}

// CHECK: @sin result0: -0.564642 0.29552{{$}}
func.func @sin(%a: tensor<2xf64> {ssm.example = dense<[-0.6, 0.3]> : tensor<2xf64>})
    -> tensor<2xf64> {
  %y = ssm.sin %a : tensor<2xf64>
  return %y : tensor<2xf64>
}

// CHECK: @cos result0: 0.825336 0.955336{{$}}
func.func @cos(%a: tensor<2xf64> {ssm.example = dense<[-0.6, 0.3]> : tensor<2xf64>})
    -> tensor<2xf64> {
  %y = ssm.cos %a : tensor<2xf64>
  return %y : tensor<2xf64>
}

// CHECK: @tan result0: -0.684137 0.309336{{$}}
func.func @tan(%a: tensor<2xf64> {ssm.example = dense<[-0.6, 0.3]> : tensor<2xf64>})
    -> tensor<2xf64> {
  %y = ssm.tan %a : tensor<2xf64>
  return %y : tensor<2xf64>
}

// CHECK: @asin result0: -0.643501 0.304693{{$}}
func.func @asin(%a: tensor<2xf64> {ssm.example = dense<[-0.6, 0.3]> : tensor<2xf64>})
    -> tensor<2xf64> {
  %y = ssm.asin %a : tensor<2xf64>
  return %y : tensor<2xf64>
}

// CHECK: @acos result0: 2.2143 1.2661{{$}}
func.func @acos(%a: tensor<2xf64> {ssm.example = dense<[-0.6, 0.3]> : tensor<2xf64>})
    -> tensor<2xf64> {
  %y = ssm.acos %a : tensor<2xf64>
  return %y : tensor<2xf64>
}

// CHECK: @atan result0: -0.54042 0.291457{{$}}
func.func @atan(%a: tensor<2xf64> {ssm.example = dense<[-0.6, 0.3]> : tensor<2xf64>})
    -> tensor<2xf64> {
  %y = ssm.atan %a : tensor<2xf64>
  return %y : tensor<2xf64>
}

// CHECK: @sinh result0: -0.636654 0.30452{{$}}
func.func @sinh(%a: tensor<2xf64> {ssm.example = dense<[-0.6, 0.3]> : tensor<2xf64>})
    -> tensor<2xf64> {
  %y = ssm.sinh %a : tensor<2xf64>
  return %y : tensor<2xf64>
}

// CHECK: @cosh result0: 1.18547 1.04534{{$}}
func.func @cosh(%a: tensor<2xf64> {ssm.example = dense<[-0.6, 0.3]> : tensor<2xf64>})
    -> tensor<2xf64> {
  %y = ssm.cosh %a : tensor<2xf64>
  return %y : tensor<2xf64>
}

// CHECK: @tanh result0: -0.53705 0.291313{{$}}
func.func @tanh(%a: tensor<2xf64> {ssm.example = dense<[-0.6, 0.3]> : tensor<2xf64>})
    -> tensor<2xf64> {
  %y = ssm.tanh %a : tensor<2xf64>
  return %y : tensor<2xf64>
}

// CHECK: @asinh result0: -0.568825 0.295673{{$}}
func.func @asinh(%a: tensor<2xf64> {ssm.example = dense<[-0.6, 0.3]> : tensor<2xf64>})
    -> tensor<2xf64> {
  %y = ssm.asinh %a : tensor<2xf64>
  return %y : tensor<2xf64>
}

// CHECK: @atanh result0: -0.693147 0.30952{{$}}
func.func @atanh(%a: tensor<2xf64> {ssm.example = dense<[-0.6, 0.3]> : tensor<2xf64>})
    -> tensor<2xf64> {
  %y = ssm.atanh %a : tensor<2xf64>
  return %y : tensor<2xf64>
}

// CHECK: @erf result0: -0.603856 0.328627{{$}}
func.func @erf(%a: tensor<2xf64> {ssm.example = dense<[-0.6, 0.3]> : tensor<2xf64>})
    -> tensor<2xf64> {
  %y = ssm.erf %a : tensor<2xf64>
  return %y : tensor<2xf64>
}

// CHECK: @erfc result0: 1.60386 0.671373{{$}}
func.func @erfc(%a: tensor<2xf64> {ssm.example = dense<[-0.6, 0.3]> : tensor<2xf64>})
    -> tensor<2xf64> {
  %y = ssm.erfc %a : tensor<2xf64>
  return %y : tensor<2xf64>
}

// CHECK: @log1p result0: -0.916291 0.262364{{$}}
func.func @log1p(%a: tensor<2xf64> {ssm.example = dense<[-0.6, 0.3]> : tensor<2xf64>})
    -> tensor<2xf64> {
  %y = ssm.log1p %a : tensor<2xf64>
  return %y : tensor<2xf64>
}

// CHECK: @exp2 result0: 0.5 8{{$}}
func.func @exp2(%a: tensor<2xf64> {ssm.example = dense<[-1.0, 3.0]> : tensor<2xf64>})
    -> tensor<2xf64> {
  %y = ssm.exp2 %a : tensor<2xf64>
  return %y : tensor<2xf64>
}

// CHECK: @log2 result0: -2 3{{$}}
func.func @log2(%a: tensor<2xf64> {ssm.example = dense<[0.25, 8.0]> : tensor<2xf64>})
    -> tensor<2xf64> {
  %y = ssm.log2 %a : tensor<2xf64>
  return %y : tensor<2xf64>
}

// CHECK: @log10 result0: -1 2{{$}}
func.func @log10(%a: tensor<2xf64> {ssm.example = dense<[0.1, 100.0]> : tensor<2xf64>})
    -> tensor<2xf64> {
  %y = ssm.log10 %a : tensor<2xf64>
  return %y : tensor<2xf64>
}

// CHECK: @neg result0: 0.6 -0.3{{$}}
func.func @neg(%a: tensor<2xf64> {ssm.example = dense<[-0.6, 0.3]> : tensor<2xf64>})
    -> tensor<2xf64> {
  %y = ssm.neg %a : tensor<2xf64>
  return %y : tensor<2xf64>
}

// CHECK: @abs result0: 0.6 0.3{{$}}
func.func @abs(%a: tensor<2xf64> {ssm.example = dense<[-0.6, 0.3]> : tensor<2xf64>})
    -> tensor<2xf64> {
  %y = ssm.abs %a : tensor<2xf64>
  return %y : tensor<2xf64>
}

// CHECK: @sigmoid result0: 0.354344 0.574443{{$}}
func.func @sigmoid(%a: tensor<2xf64> {ssm.example = dense<[-0.6, 0.3]> : tensor<2xf64>})
    -> tensor<2xf64> {
  %y = ssm.sigmoid %a : tensor<2xf64>
  return %y : tensor<2xf64>
}

// CHECK: @copy result0: -0.6 0.3{{$}}
func.func @copy(%a: tensor<2xf64> {ssm.example = dense<[-0.6, 0.3]> : tensor<2xf64>})
    -> tensor<2xf64> {
  %y = ssm.copy %a : tensor<2xf64>
  return %y : tensor<2xf64>
}

// CHECK: @conj result0: -0.6 0.3{{$}}
func.func @conj(%a: tensor<2xf64> {ssm.example = dense<[-0.6, 0.3]> : tensor<2xf64>})
    -> tensor<2xf64> {
  %y = ssm.conj %a : tensor<2xf64>
  return %y : tensor<2xf64>
}

// CHECK: @log result0: 0.405465 1.94591{{$}}
func.func @log(%a: tensor<2xf64> {ssm.example = dense<[1.5, 7.0]> : tensor<2xf64>})
    -> tensor<2xf64> {
  %y = ssm.log %a : tensor<2xf64>
  return %y : tensor<2xf64>
}

// CHECK: @sqrt result0: 1.22474 2.64575{{$}}
func.func @sqrt(%a: tensor<2xf64> {ssm.example = dense<[1.5, 7.0]> : tensor<2xf64>})
    -> tensor<2xf64> {
  %y = ssm.sqrt %a : tensor<2xf64>
  return %y : tensor<2xf64>
}

// CHECK: @rsqrt result0: 0.816497 0.377964{{$}}
func.func @rsqrt(%a: tensor<2xf64> {ssm.example = dense<[1.5, 7.0]> : tensor<2xf64>})
    -> tensor<2xf64> {
  %y = ssm.rsqrt %a : tensor<2xf64>
  return %y : tensor<2xf64>
}

// CHECK: @acosh result0: 0.962424 2.63392{{$}}
func.func @acosh(%a: tensor<2xf64> {ssm.example = dense<[1.5, 7.0]> : tensor<2xf64>})
    -> tensor<2xf64> {
  %y = ssm.acosh %a : tensor<2xf64>
  return %y : tensor<2xf64>
}

// CHECK: @floor result0: -2 0 2{{$}}
func.func @floor(%a: tensor<3xf64> {ssm.example = dense<[-1.7, 0.3, 2.6]> : tensor<3xf64>})
    -> tensor<3xf64> {
  %y = ssm.floor %a : tensor<3xf64>
  return %y : tensor<3xf64>
}

// CHECK: @ceil result0: -1 1 3{{$}}
func.func @ceil(%a: tensor<3xf64> {ssm.example = dense<[-1.7, 0.3, 2.6]> : tensor<3xf64>})
    -> tensor<3xf64> {
  %y = ssm.ceil %a : tensor<3xf64>
  return %y : tensor<3xf64>
}

// CHECK: @trunc result0: -1 0 2{{$}}
func.func @trunc(%a: tensor<3xf64> {ssm.example = dense<[-1.7, 0.3, 2.6]> : tensor<3xf64>})
    -> tensor<3xf64> {
  %y = ssm.trunc %a : tensor<3xf64>
  return %y : tensor<3xf64>
}

// CHECK: @round result0: -2 0 3{{$}}
func.func @round(%a: tensor<3xf64> {ssm.example = dense<[-1.7, 0.3, 2.6]> : tensor<3xf64>})
    -> tensor<3xf64> {
  %y = ssm.round %a : tensor<3xf64>
  return %y : tensor<3xf64>
}

// CHECK: @add result0: -1.75 1.75{{$}}
func.func @add(%a: tensor<2xf64> {ssm.example = dense<[-2.5, 3.0]> : tensor<2xf64>},
               %b: tensor<2xf64> {ssm.example = dense<[0.75, -1.25]> : tensor<2xf64>})
    -> tensor<2xf64> {
  %y = ssm.add %a, %b : tensor<2xf64>
  return %y : tensor<2xf64>
}

// CHECK: @sub result0: -3.25 4.25{{$}}
func.func @sub(%a: tensor<2xf64> {ssm.example = dense<[-2.5, 3.0]> : tensor<2xf64>},
               %b: tensor<2xf64> {ssm.example = dense<[0.75, -1.25]> : tensor<2xf64>})
    -> tensor<2xf64> {
  %y = ssm.sub %a, %b : tensor<2xf64>
  return %y : tensor<2xf64>
}

// CHECK: @mul result0: -1.875 -3.75{{$}}
func.func @mul(%a: tensor<2xf64> {ssm.example = dense<[-2.5, 3.0]> : tensor<2xf64>},
               %b: tensor<2xf64> {ssm.example = dense<[0.75, -1.25]> : tensor<2xf64>})
    -> tensor<2xf64> {
  %y = ssm.mul %a, %b : tensor<2xf64>
  return %y : tensor<2xf64>
}

// CHECK: @div result0: -3.33333 -2.4{{$}}
func.func @div(%a: tensor<2xf64> {ssm.example = dense<[-2.5, 3.0]> : tensor<2xf64>},
               %b: tensor<2xf64> {ssm.example = dense<[0.75, -1.25]> : tensor<2xf64>})
    -> tensor<2xf64> {
  %y = ssm.div %a, %b : tensor<2xf64>
  return %y : tensor<2xf64>
}

// CHECK: @chain result0: -1.875 -3.75{{$}}
func.func @chain(%a: tensor<2xf64> {ssm.example = dense<[-2.5, 3.0]> : tensor<2xf64>},
                 %b: tensor<2xf64> {ssm.example = dense<[0.75, -1.25]> : tensor<2xf64>})
    -> tensor<2xf64> {
  %y = ssm.grad_mul %a, %b : tensor<2xf64>
  return %y : tensor<2xf64>
}

// CHECK: @maximum result0: 0.75 3{{$}}
func.func @maximum(%a: tensor<2xf64> {ssm.example = dense<[-2.5, 3.0]> : tensor<2xf64>},
                   %b: tensor<2xf64> {ssm.example = dense<[0.75, -1.25]> : tensor<2xf64>})
    -> tensor<2xf64> {
  %y = ssm.maximum %a, %b : tensor<2xf64>
  return %y : tensor<2xf64>
}

// CHECK: @minimum result0: -2.5 -1.25{{$}}
func.func @minimum(%a: tensor<2xf64> {ssm.example = dense<[-2.5, 3.0]> : tensor<2xf64>},
                   %b: tensor<2xf64> {ssm.example = dense<[0.75, -1.25]> : tensor<2xf64>})
    -> tensor<2xf64> {
  %y = ssm.minimum %a, %b : tensor<2xf64>
  return %y : tensor<2xf64>
}

// CHECK: @hypot result0: 2.61008 3.25{{$}}
func.func @hypot(%a: tensor<2xf64> {ssm.example = dense<[-2.5, 3.0]> : tensor<2xf64>},
                 %b: tensor<2xf64> {ssm.example = dense<[0.75, -1.25]> : tensor<2xf64>})
    -> tensor<2xf64> {
  %y = ssm.hypot %a, %b : tensor<2xf64>
  return %y : tensor<2xf64>
}

// CHECK: @atan2 result0: -1.27934 1.96559{{$}}
func.func @atan2(%a: tensor<2xf64> {ssm.example = dense<[-2.5, 3.0]> : tensor<2xf64>},
                 %b: tensor<2xf64> {ssm.example = dense<[0.75, -1.25]> : tensor<2xf64>})
    -> tensor<2xf64> {
  %y = ssm.atan2 %a, %b : tensor<2xf64>
  return %y : tensor<2xf64>
}

// CHECK: @fmod result0: -0.25 0.5{{$}}
func.func @fmod(%a: tensor<2xf64> {ssm.example = dense<[-2.5, 3.0]> : tensor<2xf64>},
                %b: tensor<2xf64> {ssm.example = dense<[0.75, -1.25]> : tensor<2xf64>})
    -> tensor<2xf64> {
  %y = ssm.fmod %a, %b : tensor<2xf64>
  return %y : tensor<2xf64>
}

// CHECK: @pow result0: 1.98818 4.504{{$}}
func.func @pow(%a: tensor<2xf64> {ssm.example = dense<[2.5, 0.3]> : tensor<2xf64>},
               %b: tensor<2xf64> {ssm.example = dense<[0.75, -1.25]> : tensor<2xf64>})
    -> tensor<2xf64> {
  %y = ssm.pow %a, %b : tensor<2xf64>
  return %y : tensor<2xf64>
}

// CHECK: @quotient result0: -3 1 0{{$}}
func.func @quotient(%a: tensor<3xi32> {ssm.example = dense<[-7, 12, 5]> : tensor<3xi32>},
                    %b: tensor<3xi32> {ssm.example = dense<[2, 10, 0]> : tensor<3xi32>})
    -> tensor<3xi32> {
  %y = ssm.quotient %a, %b : tensor<3xi32>
  return %y : tensor<3xi32>
}

// CHECK: @and result0: 0 8 0{{$}}
func.func @and(%a: tensor<3xi32> {ssm.example = dense<[-7, 12, 5]> : tensor<3xi32>},
               %b: tensor<3xi32> {ssm.example = dense<[2, 10, 0]> : tensor<3xi32>})
    -> tensor<3xi32> {
  %y = ssm.and %a, %b : tensor<3xi32>
  return %y : tensor<3xi32>
}

// CHECK: @or result0: -5 14 5{{$}}
func.func @or(%a: tensor<3xi32> {ssm.example = dense<[-7, 12, 5]> : tensor<3xi32>},
              %b: tensor<3xi32> {ssm.example = dense<[2, 10, 0]> : tensor<3xi32>})
    -> tensor<3xi32> {
  %y = ssm.or %a, %b : tensor<3xi32>
  return %y : tensor<3xi32>
}

// CHECK: @xor result0: -5 6 5{{$}}
func.func @xor(%a: tensor<3xi32> {ssm.example = dense<[-7, 12, 5]> : tensor<3xi32>},
               %b: tensor<3xi32> {ssm.example = dense<[2, 10, 0]> : tensor<3xi32>})
    -> tensor<3xi32> {
  %y = ssm.xor %a, %b : tensor<3xi32>
  return %y : tensor<3xi32>
}

// CHECK: @shift_left result0: -28 -128 5{{$}}
func.func @shift_left(%a: tensor<3xi8> {ssm.example = dense<[-7, 3, 5]> : tensor<3xi8>},
                      %b: tensor<3xi8> {ssm.example = dense<[2, 7, 0]> : tensor<3xi8>})
    -> tensor<3xi8> {
  %y = ssm.shift_left %a, %b : tensor<3xi8>
  return %y : tensor<3xi8>
}

// CHECK: @shift_right result0: -2 0 5{{$}}
func.func @shift_right(%a: tensor<3xi8> {ssm.example = dense<[-7, 3, 5]> : tensor<3xi8>},
                       %b: tensor<3xi8> {ssm.example = dense<[2, 7, 0]> : tensor<3xi8>})
    -> tensor<3xi8> {
  %y = ssm.shift_right %a, %b : tensor<3xi8>
  return %y : tensor<3xi8>
}

// CHECK: @equal result0: 0 1 0{{$}}
func.func @equal(%a: tensor<3xi64> {ssm.example = dense<[1, 2, 3]> : tensor<3xi64>},
                 %b: tensor<3xi64> {ssm.example = dense<[2, 2, 2]> : tensor<3xi64>})
    -> tensor<3xi1> {
  %y = ssm.equal %a, %b : (tensor<3xi64>, tensor<3xi64>) -> tensor<3xi1>
  return %y : tensor<3xi1>
}

// CHECK: @less result0: 1 0 0{{$}}
func.func @less(%a: tensor<3xi64> {ssm.example = dense<[1, 2, 3]> : tensor<3xi64>},
                %b: tensor<3xi64> {ssm.example = dense<[2, 2, 2]> : tensor<3xi64>})
    -> tensor<3xi1> {
  %y = ssm.less %a, %b : (tensor<3xi64>, tensor<3xi64>) -> tensor<3xi1>
  return %y : tensor<3xi1>
}

// CHECK: @less_equal result0: 1 1 0{{$}}
func.func @less_equal(%a: tensor<3xi64> {ssm.example = dense<[1, 2, 3]> : tensor<3xi64>},
                      %b: tensor<3xi64> {ssm.example = dense<[2, 2, 2]> : tensor<3xi64>})
    -> tensor<3xi1> {
  %y = ssm.less_equal %a, %b : (tensor<3xi64>, tensor<3xi64>) -> tensor<3xi1>
  return %y : tensor<3xi1>
}

// CHECK: @select result0: 1 4{{$}}
func.func @select(%a: tensor<2xi1> {ssm.example = dense<[true, false]> : tensor<2xi1>},
                  %b: tensor<2xf64> {ssm.example = dense<[1.0, 2.0]> : tensor<2xf64>},
                  %c: tensor<2xf64> {ssm.example = dense<[3.0, 4.0]> : tensor<2xf64>})
    -> tensor<2xf64> {
  %y = ssm.select %a, %b, %c : (tensor<2xi1>, tensor<2xf64>, tensor<2xf64>) -> tensor<2xf64>
  return %y : tensor<2xf64>
}

// CHECK: @convert result0: -2.5 0.1{{$}}
func.func @convert(%a: tensor<2xf64> {ssm.example = dense<[-2.5, 0.1]> : tensor<2xf64>})
    -> tensor<2xf32> {
  %y = ssm.convert %a : (tensor<2xf64>) -> tensor<2xf32>
  return %y : tensor<2xf32>
}

// CHECK: @convert_truncates_and_wraps result0: -2 44{{$}}
func.func @convert_truncates_and_wraps(%a: tensor<2xf64> {ssm.example = dense<[-2.5, 300.5]> : tensor<2xf64>})
    -> tensor<2xi8> {
  %y = ssm.convert %a : (tensor<2xf64>) -> tensor<2xi8>
  return %y : tensor<2xi8>
}

// A `select` in place of `chain` would get this second derivative wrong.
// CHECK: @chain_at_zero result0: 0{{$}}
func.func @chain_at_zero(%a: tensor<1xf64> {ssm.example = dense<[0.0]> : tensor<1xf64>},
                         %b: tensor<1xf64> {ssm.example = dense<[3.0]> : tensor<1xf64>})
    -> tensor<1xf64> {
  %y = ssm.grad_mul %a, %b : tensor<1xf64>
  return %y : tensor<1xf64>
}
