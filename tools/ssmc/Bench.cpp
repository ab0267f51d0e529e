#include "tools/driver/execution/Timing.h"
#include "tools/ssmc/Call.h"

#include <iostream>

namespace ssmc {

void benchCommand(const Options &options) {
  const Call call(options, /*randomCotangents=*/true);
  const Program &program = call.program;
  const std::vector<Times> times = timeDirections(
      Execution(program, call.inputs(), options.threads, options.arch), options.seconds);
  for (const Times &each : times)
    std::cout << launchTable(program, each) << "\n";
  std::cout << lineTable(timedLines(times)) << "\n" << totalsText(program, times, options.threads);
}

} // namespace ssmc
