#include "tools/driver/execution/InputSizes.h"
#include "tools/driver/report/Report.h"
#include "tools/ssmc/Commands.h"

#include <iostream>

namespace ssmc {

void explainCommand(const Options &options) {
  const std::string &graph = options.graphs.front();
  const std::vector<Hazard> hazards = graphHazards(graph);
  // Hazards may explain an error, so they are printed even if the graph does not compile.
  if (!hazards.empty())
    std::cout << hazardsText(hazards);
  const CompileOptions sized = options.inputs.empty()
                                   ? options.compile
                                   : withSizesOfInputs(options.compile, graph, {options.inputs});
  const Program after = compileGraph(graph, sized);
  std::cout << (hazards.empty() ? hazardsText({}) : "") << reportText(after);
  if (!options.drawing.empty()) {
    CompileOptions unfused = sized;
    unfused.fuse = false;
    drawFusion(compileGraph(graph, unfused), after, options.drawing);
  }
}

} // namespace ssmc
