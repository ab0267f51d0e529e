// The loops that every compiled call runs. ssmc/support/extension.py gives their Python types.
#ifndef SSMC_EXTENSION_FUNCTIONS_H
#define SSMC_EXTENSION_FUNCTIONS_H

#include "frontend/extension/Objects.h"

namespace ssmc::extension {

/// (sources, before) -> the position and value of each place that holds another object than
/// before, or None if the places themselves have changed. `Sources` is in state/watch.py.
Owned changedValues(Arguments<2> arguments);

/// (tensors, check, leaves, extents) -> whether `check(*tensors)` holds, each tensor's `is_leaf`
/// is as in `leaves` unless that has None, and no two overlap if they span these numbers of bytes.
Owned tensorsMatch(Arguments<4> arguments);

/// (tensors) -> for each, an alias with no history and its version. An inference tensor has no
/// version, so a clone stands for it.
Owned aliases(Arguments<1> arguments);

/// (tensors) -> their `data_ptr()`, as the bytes of an array of pointers.
Owned addresses(Arguments<1> arguments);

/// (function, plan, entry, addresses, tape, scratch, threads, stream, exchange) -> None, or the
/// message of `ssmc_plan_run_exchanging`, whose address is `function`. It releases the GIL.
Owned runPlan(Arguments<9> arguments);

/// (function, plan, entry, tensors, tape, size, alignment, threads) -> the same on the CPU, with
/// `size` bytes of scratch that each thread keeps for its next call.
Owned runPlanOnHost(Arguments<8> arguments);

} // namespace ssmc::extension

#endif
