#include "tools/driver/report/Drawing.h"
#include "tools/driver/report/Report.h"
#include "tools/driver/support/Files.h"
#include "tools/ssmc/Commands.h"

#include <iostream>

namespace ssmc {

int explainCommand(const Options &options) {
  const std::string &graph = options.graphs.front();
  const std::vector<Hazard> hazards = graphHazards(graph);
  llvm::Expected<Program> program = compileGraph(graph, options.compile);
  if (program || !hazards.empty())
    std::cout << hazardsText(hazards);
  const Program after = orThrow(std::move(program));
  std::cout << reportText(after);
  if (!options.drawing.empty()) {
    CompileOptions unfused = options.compile;
    unfused.fuse = false;
    drawFusion(orThrow(compileGraph(graph, unfused)), after, options.drawing);
  }
  return 0;
}

} // namespace ssmc
