// The run-time arguments of one launch. Whatever follows from the shapes goes through here rather
// than into the source, so that one compiled kernel serves many shapes and layers.
#pragma once

#include "dialect/Ops.h"
#include "passes/emit/Program.h"

namespace mlir::ssm {

/// Each method adds an argument to the record, and returns the expression that reads it.
class Bindings {
public:
  /// `scratch` gives each buffer of the arena a number, and is shared by all of a program's
  /// launches.
  Bindings(ssmc::LaunchRecord &record, DenseMap<Value, int64_t> &scratch)
      : record(record), scratch(scratch) {}

  std::string integer(Extent number);
  std::string real(Real number);
  std::string pointer(Value buffer, Extent offset, bool written);

private:
  ssmc::LaunchRecord &record;
  DenseMap<Value, int64_t> &scratch;
};

/// The variable that counts the steps of a loop.
std::string stepName(RunsSteps loop);

/// Such as "const float *".
std::string pointerType(Value buffer, bool written);

/// Prints the struct for `stage`, as docs/kernels.md describes it, and returns the expression that
/// makes an instance. StagePrinter.cpp defines it.
std::string printStage(StageOp stage, Bindings &bindings, raw_ostream &out);

} // namespace mlir::ssm
