// The interface through which the stream pass reaches ops that mix steps of time.

include "mlir/IR/OpBase.td"

def Streamable : OpInterface<"Streamable"> {
  let cppNamespace = "::mlir::ssm";
  let description = "An op that may move or combine elements along the axis that is time.";
  let methods = [
    InterfaceMethod<[{
        How to compute some steps of one result. Without a rule, the op is taken as Stepwise if it
        is that.
      }], "std::optional<::mlir::ssm::BlockRule>", "blockRule",
      (ins "const ::mlir::ssm::TimeQuery &":$query)>,
  ];
}
