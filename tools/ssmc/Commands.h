// The five commands. One that fails throws a `Failure`.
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

void compileCommand(const Options &options);
void runCommand(const Options &options);
void checkCommand(const Options &options);
void benchCommand(const Options &options);
void explainCommand(const Options &options);

} // namespace ssmc
