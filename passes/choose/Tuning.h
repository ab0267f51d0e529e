// What the choose pass wants to know of a device, and what trials there have found.
// It includes none of MLIR's headers, so the driver can use it.
#pragma once

#include <map>
#include <string>
#include <vector>

namespace ssmc {

/// An op that has several algorithms.
struct Problem {
  std::string sizeClass; ///< Ops of one class share their trials.
  std::string place;     ///< "file:line".
  std::string chosen;
  std::string plain; ///< The algorithm with which the others are compared.
  /// Those that are worth timing, from the least estimated cost. Empty if there are not two.
  std::vector<std::string> rivals;
  /// Modules in MLIR's text, each with an op of the class, to compare and to time.
  std::string smallSample, largeSample;
  std::string kernel; ///< If set, `chosen` takes effect only where this template is launched.
};

/// The trials of one size class, by the algorithms' names.
struct Trials {
  /// What was wrong with each that has been compared with the plain one; empty if nothing was.
  std::map<std::string, std::string> faults;
  std::map<std::string, double> seconds;

  bool hasFailed(const std::string &name) const {
    return faults.contains(name) && !faults.at(name).empty();
  }

  /// A sample has no neighbours to fuse with, and times are noisy. So the first of `rivals` stays
  /// unless another is clearly faster.
  std::string fastest(const std::vector<std::string> &rivals) const {
    constexpr double margin = 1.2;
    std::string best = rivals.front();
    double toBeat = seconds.contains(best) ? seconds.at(best) / margin : 0;
    for (const std::string &name : rivals)
      if (seconds.contains(name) && seconds.at(name) < toBeat)
        toBeat = seconds.at(best = name);
    return best;
  }
};

using Tuning = std::map<std::string, Trials>; ///< By size class.

} // namespace ssmc
