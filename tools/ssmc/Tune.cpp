#include "tools/driver/support/Outputs.h"
#include "tools/driver/support/Text.h"
#include "tools/driver/tune/Trial.h"
#include "tools/driver/tune/Tuner.h"
#include "tools/driver/tune/TuningFile.h"
#include "tools/ssmc/Commands.h"

#include <iostream>

namespace ssmc {
namespace {

std::string verdictOf(const Problem &problem, const Trials &trials, const std::string &name) {
  const std::string verdict = name == problem.plain    ? "the reference"
                              : trials.hasFailed(name) ? "FAILED " + trials.faults.at(name)
                                                       : "agrees";
  return name == problem.chosen ? verdict + "; chosen" : verdict;
}

std::string trialsText(const Problem &problem, const Trials &trials) {
  std::set<std::string> names{problem.plain};
  for (const auto &[name, fault] : trials.faults)
    names.insert(name);
  std::vector<std::vector<std::string>> rows;
  for (const std::string &name : names) {
    const auto timed = trials.seconds.find(name);
    rows.push_back(
        {"  " + name,
         timed == trials.seconds.end() ? "" : llvm::formatv("{0:f3} ms", timed->second * 1e3).str(),
         verdictOf(problem, trials, name)});
  }
  return plainText(problem.place) + ": " + problem.sizeClass + "\n" + tableText("lrl", rows);
}

} // namespace

bool isTunedHere(const Options &options) {
  return options.tuning.empty() && !options.interpret && tuningBudget();
}

std::optional<std::string> unusedTuningWarning(const Options &options,
                                               const std::vector<Problem> &problems) {
  const Tuning &tuning = options.compile.tuning;
  const auto isTuned = [&](const Problem &problem) { return tuning.contains(problem.sizeClass); };
  if (options.tuning.empty() || (tuning.empty() && problems.empty()) ||
      llvm::any_of(problems, isTuned))
    return std::nullopt;
  return options.tuning +
         ": warning: this tuning has no size class of the model, so estimates choose its "
         "algorithms\nnote: give `ssmc tune` the same graph, --sizes and --stream";
}

Program compileWithoutTrials(const Options &options, const CompileOptions &compile) {
  Program program = compileGraph(options.graphs.front(), compile);
  if (const std::optional<std::string> warning = unusedTuningWarning(options, program.problems))
    std::cerr << *warning << "\n";
  return program;
}

Program compileForThisMachine(const Options &options, CompileOptions &compile) {
  const bool runs = options.time || !options.asPlanned;
  std::optional<KernelCache> kernels;
  try {
    if (isTunedHere(options))
      kernels.emplace(compile.target, options.arch);
  } catch (const Failure &) {
    if (runs) // Explaining needs no compiler, and without one there have been no trials.
      throw;
  }
  if (!kernels)
    return compileWithoutTrials(options, compile);
  Program program = Tuner(*kernels, runs ? Tuner::Mode::Extend : Tuner::Mode::Recall)
                        .compile(options.graphs.front(), compile);
  for (const std::string &warning : program.warnings)
    std::cerr << warning << "\n";
  return program;
}

void tuneCommand(const Options &options) {
  if (!options.output.empty())
    requireReplaceableFile(options.output, OutputKind::Tuning);
  const KernelCache kernels(options.compile.target, options.arch);
  Tuner tuner(kernels, Tuner::Mode::Afresh);
  CompileOptions compile = options.compile;
  const Program program = tuner.compile(options.graphs.front(), compile);
  if (!tuner.isSettled())
    throw Failure(program.warnings.back());
  std::string text;
  for (const Problem &problem : program.problems)
    if (const Trials &trials = compile.tuning.at(problem.sizeClass); !trials.faults.empty())
      text += trialsText(problem, trials);
  std::cout << (text.empty() ? "No op has algorithms that are worth a trial.\n" : text);
  if (!options.output.empty())
    writeOutput(options.output, OutputKind::Tuning, tuningText(compile.tuning, compile.target));
}

void trialCommand(const Options &options) {
  const Trial trial{options.graphs.front(), options.compile.target, options.arch, options.threads};
  if (!options.time)
    return trial.compare(options.algorithms);
  for (auto [name, seconds] : llvm::zip_equal(options.algorithms, trial.time(options.algorithms)))
    std::cout << name << "\t" << exactText(seconds) << "\n";
}

} // namespace ssmc
