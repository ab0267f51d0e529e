// The passes that only ssmc-opt has.

include "passes/Base.td"

def ImportPass : Ssm_Pass<"ssm-import", "Any"> {
  let summary = "Replace the module by a JSON graph";
  let options = [Option<"graph", "graph", "std::string", "", "A graph's path, from ssmc.export">];
}

def InterpretPass : Ssm_Pass<"ssm-test-interpret", "Functional"> {
  let summary = "Print each function's float64 results on example arguments";
}

def GradientsPass : Ssm_Pass<"ssm-test-gradients", "Functional"> {
  let summary = "Check each function's first and second derivatives against finite differences";
}

def LaunchesPass : Ssm_Pass<"ssm-test-launches", "Real"> {
  let summary = "Check that fuse and plan keep every result, on each target, joined or not";
}
