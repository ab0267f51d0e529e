#include "tools/driver/Files.h"
#include "tools/driver/Report.h"
#include "tools/ssmc/Commands.h"

#include <iostream>

namespace ssmc {

int explainCommand(const Options &options) {
  const std::string &graph = options.graphs.front();
  const std::vector<Hazard> hazards = graphHazards(graph);
  llvm::Expected<Program> program = compileGraph(graph, options.compile);
  if (program || !hazards.empty())
    std::cout << hazardsText(hazards);
  std::cout << reportText(orThrow(std::move(program)));
  return 0;
}

} // namespace ssmc
