// The kernels of diagonal state-space models. A complex number is two of a stage's values.

def VandermondeShape : Problem<"VandermondeShape", ["rows", "modes", "length"]>;
def DiagonalShape : Problem<"DiagonalShape", ["batch", "channels", "length", "modes"]>;

def VandermondeLaunch : LaunchOp<"modal", "vandermonde", (ins FloatSums:$element), VandermondeShape,
                                 [Gives<"modes", 4>, Takes<"store">]>;
def VandermondeAdjointLaunch
    : LaunchOp<"modal", "vandermonde_adjoint", (ins FloatSums:$element), VandermondeShape,
               [Gives<"modes", 2>, Gives<"signal">, Takes<"store", 2>]>;
def DiagonalConvLaunch
    : LaunchOp<"modal", "diagonal_conv", (ins FloatSums:$element, BoolAttr:$reverse), DiagonalShape,
               [Gives<"modes", 5>, Gives<"signal">, Takes<"store">], (ins),
               [Implements<CarriesState>]>;
def DiagonalCorrLaunch
    : LaunchOp<"modal", "diagonal_corr", (ins FloatSums:$element), DiagonalShape,
               [Gives<"modes", 2>, Gives<"later">, Gives<"earlier">, Takes<"store", 5>]>;
def CauchyLaunch : LaunchOp<"modal", "cauchy", (ins FloatSums:$element, I64Attr:$power),
                            Problem<"CauchyShape", ["rows", "sources", "targets"]>,
                            [Gives<"sources", -1>, Gives<"targets", 2>, Takes<"store", -1>]>;
