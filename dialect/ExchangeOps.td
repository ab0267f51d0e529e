// What passes between processes. Rules: ExchangeRules.cpp.

include "dialect/Base.td"

def ExchangeOp : Ssm_ValueOp<"exchange", [AllTypesMatch<["source", "result"]>]> {
  let summary = "What the caller's collective of this number makes of `source`";
  let description = [{
    The other processes wait for it, so it must happen once and in order. It happens only if
    `ready`, which functionalize makes false after a failed check; otherwise the result may hold
    anything. It has no derivative, and to the interpreter the process is alone.
  }];
  let arguments = (ins RealValues:$source, 0DTensorOf<[I1]>:$ready, I64Attr:$number);
  let results = (outs RealValues:$result);
}
