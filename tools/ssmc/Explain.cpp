#include "tools/driver/execution/Timing.h"
#include "tools/driver/report/Report.h"
#include "tools/ssmc/Call.h"

#include <iostream>

namespace ssmc {
namespace {

std::string timesText(const Call &call, const Options &options) {
  const Program &program = call.program;
  InputSources sources = call.sources;
  sources.startsStream = options.compile.stream > 0;
  const Execution execution(program, gatherInputs(program, sources), options.threads, options.arch);
  std::string warning;
  try {
    requireChecksHeld(program, execution.results());
  } catch (const Failure &failure) {
    warning = std::string("\nThe timed call fails its checks: ") + failure.what() + "\n";
  }
  const std::vector<Times> times = timeDirections(execution, options.seconds);
  const std::vector<TimedLine> lines = timedLines(times);
  return warning + "\n" + totalsText(program, times, options.threads) + "\nBy line, in ms:\n" +
         lineTable(lines) + (lines.empty() ? "" : "\n" + adviceText(program, lines));
}

} // namespace

void explainCommand(const Options &options) {
  const std::string &graph = options.graphs.front();
  const std::vector<Hazard> hazards = graphHazards(graph);
  // Hazards may explain an error, so they are printed even if the graph does not compile.
  if (!hazards.empty())
    std::cout << hazardsText(hazards);
  const auto report = [&](const Program &program, CompileOptions compile) {
    std::cout << (hazards.empty() ? hazardsText({}) : "") << reportText(program);
    compile.fuse = false;
    if (!options.drawing.empty())
      drawFusion(compileGraph(graph, compile), program, options.drawing);
  };
  if (options.time) {
    const Call call(options, /*randomCotangents=*/true);
    report(call.program, call.options);
    std::cout << timesText(call, options);
    return;
  }
  CompileOptions sized = options.inputs.empty()
                             ? options.compile
                             : withSizesOfInputs(options.compile, graph, {options.inputs});
  const Program program = options.asPlanned ? compileForThisMachine(options, sized)
                                            : compileWithoutTrials(options, sized);
  report(program, sized);
}

} // namespace ssmc
