// A program whose kernels are shared objects in the cache. docs/cli.md gives the file's format.
#pragma once

#include "ssmc/entry.h"

#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace ssmc::runtime {

/// What a plan's file says, which holds at all sizes. Resized plans share it.
struct PlanText;
struct EntryText;

/// Forward or backward at one choice of sizes.
class PlanEntry : public Entry {
public:
  /// `values` has the value of each formula.
  PlanEntry(const PlanText &plan, const EntryText &text, const int64_t *values);
  PlanEntry(const PlanEntry &) = delete;
  ~PlanEntry() { destroy_resources(kept); }

  void launch(size_t index, Launcher &launcher) const;

private:
  const EntryText &text;
  std::vector<int64_t> ints;
  std::vector<double> reals;
  std::vector<ssmc_tensor> tensors;
  Resource *kept = nullptr;
};

class Plan {
  std::shared_ptr<const PlanText> text;

public:
  /// Loads the kernels, for the sizes that the plan was compiled at. `place` names the text in
  /// errors.
  Plan(const std::string &json, const std::string &place);

  /// The same plan at other sizes. `values` must come from `other.serves`.
  Plan(const Plan &other, const int64_t *values);

  size_t sizeCount() const;
  size_t formulaCount() const;

  /// Whether the plan is right at these sizes. If so, `values` gets the value of each formula.
  bool serves(const int64_t *sizes, int64_t *values) const;

  std::optional<PlanEntry> forward, backward; ///< There is always a forward.

private:
  void makeEntries(const int64_t *values);
};

/// Finds a symbol in a shared object, which stays loaded: OpenMP's idle threads run in a library
/// that it brought in, and kernels keep tables.
void *loadSymbol(const std::string &library, const std::string &symbol);

} // namespace ssmc::runtime
