#include "tools/driver/tune/Tuner.h"

#include "tools/driver/support/Programs.h"
#include "tools/driver/support/Text.h"
#include "tools/driver/tune/TuningFile.h"

namespace ssmc {
namespace {

/// runTool's message gives the command, and then what that printed.
std::string causeOf(const Failure &failure) {
  const llvm::StringRef printed = llvm::StringRef(failure.what()).split('\n').second;
  const llvm::StringRef line = printed.trim().split('\n').first;
  return plainText(line.substr(line.starts_with("ssmc: error: ") ? 13 : 0).take_front(200));
}

bool overrules(const Trials &trials, const Problem &problem) {
  return trials.hasFailed(problem.chosen) ||
         (!problem.rivals.empty() && trials.fastest(problem.rivals) != problem.chosen);
}

std::vector<std::string> warningsOf(const Program &program, const Tuning &tuning) {
  std::vector<std::string> warnings;
  std::set<std::string> seen;
  for (const Problem &problem : program.problems)
    if (seen.insert(problem.sizeClass).second)
      for (const auto &[name, fault] : tuning.at(problem.sizeClass).faults)
        if (!fault.empty())
          warnings.push_back(llvm::formatv(
              "{0}: warning: ssmc does not use its algorithm '{1}' for this {2}, because it failed "
              "a trial on this device: {3}\nnote: results are not affected; please report this",
              problem.place, name, problem.sizeClass, fault));
  return warnings;
}

} // namespace

std::optional<double> tuningBudget() {
  const std::string given = environmentVariable("SSMC_TUNE", "20");
  double seconds = 0;
  if (given != "off" && (llvm::StringRef(given).getAsDouble(seconds) || !(seconds >= 0)))
    throw Failure("ssmc", "SSMC_TUNE is neither a number of seconds nor 'off'");
  return given == "off" ? std::nullopt : std::optional(seconds);
}

Program Tuner::compile(const std::string &graph, CompileOptions &options) {
  target = options.target;
  options.listsProblems = true;
  // Only a program that launches a faulty kernel may know the line that it is for.
  std::map<std::string, std::string> places;
  // An algorithm that takes the place of a faulty one may need a trial too.
  while (true) {
    Program program = compileGraph(graph, options);
    bool isFinal = true;
    for (Problem &problem : program.problems) {
      problem.place = places.try_emplace(problem.sizeClass, problem.place).first->second;
      Trials &trials = options.tuning[problem.sizeClass];
      settle(problem, trials);
      isFinal &= !overrules(trials, problem);
    }
    if (!isFinal)
      continue;
    program.warnings = warningsOf(program, options.tuning);
    if (!isSettled())
      program.warnings.push_back(
          "ssmc: warning: the kernels could not be tried on this device, and "
          "are chosen by their estimated costs: " +
          obstacle + "\nnote: SSMC_TUNE=off turns the trials off");
    return program;
  }
}

void Tuner::settle(const Problem &problem, Trials &trials) {
  if (mode == Mode::Afresh)
    return extend(problem, trials);
  const std::string key = hashText(kernels.context + problem.sizeClass),
                    file = kernels.folder.path + "/" + key + ".tune";
  // Processes that share the cache must all take the same results.
  std::optional<CacheFolder::Claim> claim;
  if (mode == Mode::Extend)
    claim.emplace(kernels.folder, key, /*wait=*/true);
  if (const std::optional<std::string> text = CacheFolder::use(file))
    trials = parseTuning(*text, file, target)[problem.sizeClass];
  if (const Trials known = trials; claim) {
    extend(problem, trials);
    if (trials.faults != known.faults || trials.seconds != known.seconds)
      kernels.folder.offer(tuningText({{problem.sizeClass, trials}}, target), file);
  }
}

void Tuner::extend(const Problem &problem, Trials &trials) try {
  // The CPU's kernels have run in ssmc's own tests, so they are compared only before being timed.
  if (!isSettled() || (target == Target::Cuda && !verify(problem, problem.chosen, trials)) ||
      problem.rivals.empty() || !trials.seconds.empty())
    return;
  if (mode == Mode::Extend && secondsSpent >= tuningBudget().value_or(0)) {
    trials.seconds[problem.chosen] = 0; // The estimate then stands for good, so results repeat.
    return;
  }
  const Stopwatch watch;
  std::vector<std::string> right;
  llvm::copy_if(problem.rivals, std::back_inserter(right),
                [&](const std::string &name) { return verify(problem, name, trials); });
  if (right.size() > 1) {
    std::vector<std::string> arguments = right;
    arguments.emplace_back("--time");
    const std::string printed = runTrial(problem.largeSample, arguments);
    for (llvm::StringRef line : llvm::split(printed, '\n'))
      if (const auto [name, seconds] = line.split('\t'); llvm::is_contained(right, name))
        seconds.getAsDouble(trials.seconds[name.str()]);
  }
  secondsSpent += watch.seconds();
} catch (const Failure &failure) {
  obstacle = causeOf(failure);
}

bool Tuner::verify(const Problem &problem, const std::string &algorithm, Trials &trials) const {
  if (algorithm == problem.plain || trials.faults.contains(algorithm))
    return !trials.hasFailed(algorithm);
  try {
    runTrial(problem.smallSample, {problem.plain, algorithm});
    trials.faults[algorithm] = "";
  } catch (const Failure &failure) {
    // If the plain one fails too, the device is missing or full, and nothing has been learnt.
    runTrial(problem.smallSample, {problem.plain});
    trials.faults[algorithm] = "in a small case, " + causeOf(failure);
  }
  return !trials.hasFailed(algorithm);
}

std::string Tuner::runTrial(const std::string &sample, std::vector<std::string> arguments) const {
  const TemporaryFile file(temporaryFolder(), ".mlir");
  writeFile(file.path(), sample);
  arguments.insert(arguments.begin(), {"trial", file.path()});
  llvm::append_values(arguments, "--target", target == Target::Cuda ? "cuda" : "cpu", "--arch",
                      kernels.toolchain.platform.arch);
  return runTool(fs::getMainExecutable("ssmc", nullptr), arguments);
}

} // namespace ssmc
