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
  const Program after = compileGraph(graph, options.compile);
  std::cout << (hazards.empty() ? hazardsText({}) : "") << reportText(after);
  if (!options.drawing.empty()) {
    CompileOptions unfused = options.compile;
    unfused.fuse = false;
    drawFusion(compileGraph(graph, unfused), after, options.drawing);
  }
}

} // namespace ssmc
