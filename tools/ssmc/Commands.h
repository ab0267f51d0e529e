// The commands. One that fails throws a `Failure`.
#pragma once

#include "tools/driver/Compiler.h"

namespace ssmc {

/// Each command reads the options that Main.cpp gives it.
struct Options {
  std::vector<std::string> graphs, addedStreams, algorithms;
  CompileOptions compile;
  std::string output, plan, name, arch, inputs, drawing, tuning;
  bool progress = false, sourceOnly = false, interpret = false, addDoubleBackward = false;
  bool time = false, asPlanned = false;
  int threads = 1;
  int64_t seed = 0;
  double seconds = 1;
};

void compileCommand(const Options &options);
void runCommand(const Options &options);
void checkCommand(const Options &options);
void benchCommand(const Options &options);
void explainCommand(const Options &options);
void tuneCommand(const Options &options);
void trialCommand(const Options &options);

/// Whether trials on this machine choose the algorithms of a program that is to run here.
bool isTunedHere(const Options &options);

/// What the user should know if none of these ops is in the file of `--tuning`.
std::optional<std::string> unusedTuningWarning(const Options &options,
                                               const std::vector<Problem> &problems);

/// Compiles the graph as the estimates or the file of `--tuning` say, and prints that warning.
Program compileWithoutTrials(const Options &options, const CompileOptions &compile);

/// Compiles the graph to run on this machine, and prints its warnings. `compile` gets the tuning.
Program compileForThisMachine(const Options &options, CompileOptions &compile);

} // namespace ssmc
