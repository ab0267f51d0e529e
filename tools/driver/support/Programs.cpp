#include "tools/driver/support/Programs.h"

#include "tools/driver/support/Files.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Program.h"

#include <cstdlib>

namespace ssmc {
namespace {

std::optional<std::string> findProgram(llvm::StringRef name) {
  const auto path = llvm::sys::findProgramByName(name);
  return path && fs::can_execute(*path) ? std::optional(*path) : std::nullopt;
}

} // namespace

std::string environmentVariable(const char *name, const std::string &otherwise) {
  const char *value = std::getenv(name);
  return value && *value ? value : otherwise;
}

std::string runTool(const std::string &program, const std::vector<std::string> &arguments) {
  const TemporaryFile log(temporaryFolder(), ".log");
  writeFile(log.path(), "");

  std::vector<llvm::StringRef> command{program};
  command.insert(command.end(), arguments.begin(), arguments.end());
  std::string problem;
  const int status = llvm::sys::ExecuteAndWait(program, command, std::nullopt,
                                               {"", log.path(), log.path()}, 0, 0, &problem);
  std::string printed = readFile(log.path());
  if (status != 0)
    throw Failure("ssmc", "this command failed: " + llvm::join(command, " ") + "\n" +
                              llvm::StringRef(printed + problem).take_front(8000).rtrim().str());
  return printed;
}

std::vector<std::string> findTools(const char *variable, const std::vector<std::string> &defaults,
                                   const std::string &what, const std::string &advice) {
  if (const std::string chosen = environmentVariable(variable); !chosen.empty()) {
    if (auto path = findProgram(chosen))
      return {*path};
    throw Failure("ssmc", std::string(variable) + " names '" + chosen + "', which is no program",
                  advice);
  }
  std::vector<std::string> found;
  for (const std::string &name : defaults)
    if (auto path = findProgram(name))
      found.push_back(*path);
  if (found.empty())
    throw Failure("ssmc", what + " was not found", advice);
  return found;
}

} // namespace ssmc
