// The results of trials as JSON, for the kernel cache and for `--tuning`.
#pragma once

#include "dialect/core/Target.h"
#include "passes/choose/Tuning.h"

namespace ssmc {

/// It has a blank seal, so it can be an output.
std::string tuningText(const Tuning &tuning, Target target);

/// `place` names the text in errors. Throws if the trials were made on the other kind of target.
Tuning parseTuning(const std::string &text, const std::string &place, Target target);

} // namespace ssmc
