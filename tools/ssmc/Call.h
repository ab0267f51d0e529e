// What `run`, `check` and `bench` share: a program at the sizes of its inputs, and those inputs.
#pragma once

#include "tools/driver/execution/InputSizes.h"
#include "tools/driver/execution/Inputs.h"
#include "tools/ssmc/Commands.h"

namespace ssmc {

struct Call {
  Call(const Options &given, bool randomCotangents)
      : sources{given.graphs.front(), given.inputs, given.seed, randomCotangents,
                /*fitDefaults=*/!given.compile.sizes.empty() && given.compile.stream == 0},
        options(withSizesOfInputs(given.compile, sources.graph, filesWithSizes(sources))),
        program(compileForThisMachine(given, options)) {}

  ArgumentValues inputs() const { return gatherInputs(program, sources); }

  const InputSources sources;
  CompileOptions options;
  const Program program;
};

} // namespace ssmc
