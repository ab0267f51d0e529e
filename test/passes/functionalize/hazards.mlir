// RUN: ssmc-opt %s --ssm-functionalize --verify-diagnostics -o /dev/null

!v = tensor<4xf32>

func.func @saved_operand(%x: !v {ssm.port = {requires_grad}}, %state: !v, %new: !v) -> !v {
  %0 = ssm.mul %x, %state : !v loc("model.py":7:0)
  // expected-remark @+1 {{hazard: overwrites memory that model.py:7 keeps for backward; eager would raise}}
  ssm.assign %state, %new : !v
  return %0 : !v
}

func.func @through_data(%x: !v {ssm.port = {requires_grad}}, %state: !v, %new: !v) -> !v {
  %0 = ssm.mul %x, %state : !v
  %1 = ssm.detach %state {unversioned} : !v
  // expected-remark @+1 {{eager would be silently wrong}}
  ssm.assign %1, %new : !v
  return %0 : !v
}

func.func @saved_result(%x: !v {ssm.port = {requires_grad}}, %new: !v) -> !v {
  %0 = ssm.exp %x : !v loc("model.py":9:0)
  %1 = ssm.copy %0 : !v loc("model.py":9:0)
  %2 = ssm.add %1, %1 : !v
  // expected-remark @+1 {{overwrites memory that model.py:9 keeps}}
  ssm.assign %1, %new : !v
  return %2 : !v
}

func.func @addition_saves_nothing(%x: !v {ssm.port = {requires_grad}}, %state: !v, %new: !v) -> !v {
  %0 = ssm.add %x, %state : !v
  ssm.assign %state, %new : !v
  return %0 : !v
}

func.func @no_gradient_is_wanted(%x: !v, %state: !v, %new: !v) -> !v {
  %0 = ssm.mul %x, %state : !v
  ssm.assign %state, %new : !v
  return %0 : !v
}
