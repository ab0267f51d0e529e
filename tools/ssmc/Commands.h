// The five commands. Each returns its exit status, or throws a `Failure`.
#pragma once

#include "tools/driver/Compiler.h"

namespace ssmc {

/// Each command reads the options that Main.cpp gives it.
struct Options {
  std::vector<std::string> graphs, addedStreams;
  CompileOptions compile;
  std::string output, plan, name, arch, inputs, drawing;
  bool progress = false, sourceOnly = false, interpret = false, addDoubleBackward = false;
  int threads = 1;
  int64_t seed = 0;
  double seconds = 1;
};

int compileCommand(const Options &options);
int runCommand(const Options &options);
int checkCommand(const Options &options);
int benchCommand(const Options &options);
int explainCommand(const Options &options);

} // namespace ssmc
