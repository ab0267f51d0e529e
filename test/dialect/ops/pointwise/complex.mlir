// RUN: ssmc-opt %s --ssm-test-interpret -o /dev/null | FileCheck %s
// RUN: ssmc-opt %s --ssm-test-gradients -o /dev/null

// Each pointwise op on complex numbers. The expected values are those of Python's cmath module.

// CHECK: @neg result0: (-0.5,1.5) (0.75,-0.25){{$}}
func.func @neg(%a: tensor<2xcomplex<f64>> {ssm.example = dense<[(0.5, -1.5), (-0.75, 0.25)]> : tensor<2xcomplex<f64>>})
    -> tensor<2xcomplex<f64>> {
  %y = ssm.neg %a : tensor<2xcomplex<f64>>
  return %y : tensor<2xcomplex<f64>>
}

// CHECK: @conj result0: (0.5,1.5) (-0.75,-0.25){{$}}
func.func @conj(%a: tensor<2xcomplex<f64>> {ssm.example = dense<[(0.5, -1.5), (-0.75, 0.25)]> : tensor<2xcomplex<f64>>})
    -> tensor<2xcomplex<f64>> {
  %y = ssm.conj %a : tensor<2xcomplex<f64>>
  return %y : tensor<2xcomplex<f64>>
}

// CHECK: @exp result0: (0.116626,-1.64459) (0.457682,0.116865){{$}}
func.func @exp(%a: tensor<2xcomplex<f64>> {ssm.example = dense<[(0.5, -1.5), (-0.75, 0.25)]> : tensor<2xcomplex<f64>>})
    -> tensor<2xcomplex<f64>> {
  %y = ssm.exp %a : tensor<2xcomplex<f64>>
  return %y : tensor<2xcomplex<f64>>
}

// CHECK: @expm1 result0: (-0.883374,-1.64459) (-0.542318,0.116865){{$}}
func.func @expm1(%a: tensor<2xcomplex<f64>> {ssm.example = dense<[(0.5, -1.5), (-0.75, 0.25)]> : tensor<2xcomplex<f64>>})
    -> tensor<2xcomplex<f64>> {
  %y = ssm.expm1 %a : tensor<2xcomplex<f64>>
  return %y : tensor<2xcomplex<f64>>
}

// CHECK: @log result0: (0.458145,-1.24905) (-0.235002,2.81984){{$}}
func.func @log(%a: tensor<2xcomplex<f64>> {ssm.example = dense<[(0.5, -1.5), (-0.75, 0.25)]> : tensor<2xcomplex<f64>>})
    -> tensor<2xcomplex<f64>> {
  %y = ssm.log %a : tensor<2xcomplex<f64>>
  return %y : tensor<2xcomplex<f64>>
}

// CHECK: @sqrt result0: (1.02008,-0.735234) (0.142424,0.877659){{$}}
func.func @sqrt(%a: tensor<2xcomplex<f64>> {ssm.example = dense<[(0.5, -1.5), (-0.75, 0.25)]> : tensor<2xcomplex<f64>>})
    -> tensor<2xcomplex<f64>> {
  %y = ssm.sqrt %a : tensor<2xcomplex<f64>>
  return %y : tensor<2xcomplex<f64>>
}

// CHECK: @sin result0: (1.12781,-1.86862) (-0.703051,0.184834){{$}}
func.func @sin(%a: tensor<2xcomplex<f64>> {ssm.example = dense<[(0.5, -1.5), (-0.75, 0.25)]> : tensor<2xcomplex<f64>>})
    -> tensor<2xcomplex<f64>> {
  %y = ssm.sin %a : tensor<2xcomplex<f64>>
  return %y : tensor<2xcomplex<f64>>
}

// CHECK: @cos result0: (2.06443,1.02083) (0.754673,0.17219){{$}}
func.func @cos(%a: tensor<2xcomplex<f64>> {ssm.example = dense<[(0.5, -1.5), (-0.75, 0.25)]> : tensor<2xcomplex<f64>>})
    -> tensor<2xcomplex<f64>> {
  %y = ssm.cos %a : tensor<2xcomplex<f64>>
  return %y : tensor<2xcomplex<f64>>
}

// CHECK: @add result0: (2.5,-0.5) (-1.75,-2.75){{$}}
func.func @add(%a: tensor<2xcomplex<f64>> {ssm.example = dense<[(0.5, -1.5), (-0.75, 0.25)]> : tensor<2xcomplex<f64>>},
               %b: tensor<2xcomplex<f64>> {ssm.example = dense<[(2.0, 1.0), (-1.0, -3.0)]> : tensor<2xcomplex<f64>>})
    -> tensor<2xcomplex<f64>> {
  %y = ssm.add %a, %b : tensor<2xcomplex<f64>>
  return %y : tensor<2xcomplex<f64>>
}

// CHECK: @sub result0: (-1.5,-2.5) (0.25,3.25){{$}}
func.func @sub(%a: tensor<2xcomplex<f64>> {ssm.example = dense<[(0.5, -1.5), (-0.75, 0.25)]> : tensor<2xcomplex<f64>>},
               %b: tensor<2xcomplex<f64>> {ssm.example = dense<[(2.0, 1.0), (-1.0, -3.0)]> : tensor<2xcomplex<f64>>})
    -> tensor<2xcomplex<f64>> {
  %y = ssm.sub %a, %b : tensor<2xcomplex<f64>>
  return %y : tensor<2xcomplex<f64>>
}

// CHECK: @mul result0: (2.5,-2.5) (1.5,2){{$}}
func.func @mul(%a: tensor<2xcomplex<f64>> {ssm.example = dense<[(0.5, -1.5), (-0.75, 0.25)]> : tensor<2xcomplex<f64>>},
               %b: tensor<2xcomplex<f64>> {ssm.example = dense<[(2.0, 1.0), (-1.0, -3.0)]> : tensor<2xcomplex<f64>>})
    -> tensor<2xcomplex<f64>> {
  %y = ssm.mul %a, %b : tensor<2xcomplex<f64>>
  return %y : tensor<2xcomplex<f64>>
}

// CHECK: @div result0: (-0.1,-0.7) (0,-0.25){{$}}
func.func @div(%a: tensor<2xcomplex<f64>> {ssm.example = dense<[(0.5, -1.5), (-0.75, 0.25)]> : tensor<2xcomplex<f64>>},
               %b: tensor<2xcomplex<f64>> {ssm.example = dense<[(2.0, 1.0), (-1.0, -3.0)]> : tensor<2xcomplex<f64>>})
    -> tensor<2xcomplex<f64>> {
  %y = ssm.div %a, %b : tensor<2xcomplex<f64>>
  return %y : tensor<2xcomplex<f64>>
}

// CHECK: @chain result0: (2.5,-2.5) (1.5,2){{$}}
func.func @chain(%a: tensor<2xcomplex<f64>> {ssm.example = dense<[(0.5, -1.5), (-0.75, 0.25)]> : tensor<2xcomplex<f64>>},
                 %b: tensor<2xcomplex<f64>> {ssm.example = dense<[(2.0, 1.0), (-1.0, -3.0)]> : tensor<2xcomplex<f64>>})
    -> tensor<2xcomplex<f64>> {
  %y = ssm.grad_mul %a, %b : tensor<2xcomplex<f64>>
  return %y : tensor<2xcomplex<f64>>
}

// CHECK: @real result0: 0.5 -0.75{{$}}
func.func @real(%a: tensor<2xcomplex<f64>> {ssm.example = dense<[(0.5, -1.5), (-0.75, 0.25)]> : tensor<2xcomplex<f64>>})
    -> tensor<2xf64> {
  %y = ssm.real %a : (tensor<2xcomplex<f64>>) -> tensor<2xf64>
  return %y : tensor<2xf64>
}

// CHECK: @imag result0: -1.5 0.25{{$}}
func.func @imag(%a: tensor<2xcomplex<f64>> {ssm.example = dense<[(0.5, -1.5), (-0.75, 0.25)]> : tensor<2xcomplex<f64>>})
    -> tensor<2xf64> {
  %y = ssm.imag %a : (tensor<2xcomplex<f64>>) -> tensor<2xf64>
  return %y : tensor<2xf64>
}

// CHECK: @complex result0: (1,3) (2,-4){{$}}
func.func @complex(%a: tensor<2xf64> {ssm.example = dense<[1.0, 2.0]> : tensor<2xf64>},
                   %b: tensor<2xf64> {ssm.example = dense<[3.0, -4.0]> : tensor<2xf64>})
    -> tensor<2xcomplex<f64>> {
  %y = ssm.complex %a, %b : (tensor<2xf64>, tensor<2xf64>) -> tensor<2xcomplex<f64>>
  return %y : tensor<2xcomplex<f64>>
}

// CHECK: @equal result0: 1 0{{$}}
func.func @equal(%a: tensor<2xcomplex<f64>> {ssm.example = dense<[(1.0, 2.0), (1.0, 2.0)]> : tensor<2xcomplex<f64>>},
                 %b: tensor<2xcomplex<f64>> {ssm.example = dense<[(1.0, 2.0), (1.0, 3.0)]> : tensor<2xcomplex<f64>>})
    -> tensor<2xi1> {
  %y = ssm.equal %a, %b : (tensor<2xcomplex<f64>>, tensor<2xcomplex<f64>>) -> tensor<2xi1>
  return %y : tensor<2xi1>
}
