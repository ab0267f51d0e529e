#include "tools/driver/Files.h"
#include "tools/driver/Report.h"
#include "tools/ssmc/Commands.h"

#include <iostream>

namespace ssmc {

int explainCommand(const Options &options) {
  std::cout << reportText(orThrow(compileGraph(options.graphs.front(), options.compile)));
  return 0;
}

} // namespace ssmc
