include "passes/Base.td"

def Functionalize : Ssm_Pass<"ssm-functionalize", "Any", "Functional"> {
  let summary = "Turn writes through views and aliases into values; state becomes a result";
}

def Raise : Ssm_Pass<"ssm-raise", "Functional"> {
  let summary = "Find long convolutions, and Vandermonde and Cauchy sums, and the scans in loops";
}

def Stream : Ssm_Pass<"ssm-stream", "Functional"> {
  let summary = "Make a causal model take one block of time, and carry state";
  let options = [
    Option<"block", "block", "int64_t", "1", "The most steps in a block">,
    Option<"hops", "hops", "int64_t", "0", "The hops in a block, if fewer than the most">
  ];
}

def Choose : Ssm_Pass<"ssm-choose", "Functional"> {
  let summary = "Give each op that has several algorithms the one with the least estimated cost";
  let options = [targetOption,
                 Option<"preferred", "prefer", "std::string", "",
                        "An algorithm to take wherever it applies, such as fft">,
                 Option<"decompose", "decompose", "bool", "false",
                        "Write each composite op in plain ops, which have higher derivatives">,
                 smOption,
                 Option<"isHopper", "hopper", "bool", "false", "The GPU is sm_90a">];
}

def Derive : Ssm_Pass<"ssm-derive", "Functional"> {
  let summary = "Make each function give its gradients, so that they can be differentiated again";
  let options = [
    Option<"times", "times", "unsigned", "1", "How often to do so">,
    Option<"repeatChecks", "repeat-checks", "bool", "true", "Keep the function's own checks">
  ];
}

def Differentiate : Ssm_Pass<"ssm-differentiate", "Functional"> {
  let summary = "Add @backward, and choose what @forward saves for it";
}

def LowerComplex : Ssm_Pass<"ssm-lower-complex", "Functional", "Real"> {
  let summary = "Replace complex values by pairs of real ones";
  let options = [targetOption];
}

def OutlineLoops : Ssm_Pass<"ssm-outline-loops", "Real"> {
  let summary = "Copy the body of each loop into a function, for the fuser";
}

def GroupPass : Ssm_Pass<"ssm-group", "Real"> {
  let summary = "Decide which values each launch computes; @backward waits for @forward's layouts";
  let options = [targetOption, smOption,
                 Option<"join", "join", "bool", "true", "If false, each op has its own launch">];
}

def LayoutPass : Ssm_Pass<"ssm-layout", "Real"> {
  let summary = "Choose each group's loop order, and the strides of the values that it stores";
  let options = [targetOption, smOption];
}

def LowerLaunches : Ssm_Pass<"ssm-lower-launches", "Scheduled", "Launches"> {
  let summary = "Replace values by buffers, and groups by launches";
  let options = [targetOption, smOption,
                 Option<"fusedProducts", "fused-products", "bool", "false",
                        "Prefer our own half-precision product to cuBLASLt's">];
}

def Tile : Ssm_Pass<"ssm-tile", "Launches"> {
  let summary = "On the CPU, run each diagonal SSM and its neighbours in tiles, and each loop by rows";
}

def Plan : Ssm_Pass<"ssm-plan", "Launches", "Planned"> {
  let summary = "Give each buffer its place in the scratch arena or on the tape";
}

def Emit : Ssm_Pass<"ssm-emit", "Planned"> {
  let summary = "Print the kernels' source and the launches";
  let options = [targetOption];
}
