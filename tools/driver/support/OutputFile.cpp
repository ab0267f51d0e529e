#include "tools/driver/support/OutputFile.h"

#include "runtime/files/ReadFile.h"
#include "tools/driver/support/Text.h"

#include "llvm/Support/FileSystem.h"

namespace ssmc {
namespace {

constexpr llvm::StringLiteral sealPrefix = "ssmc-output-digest:";

/// `content` with the digest that its seal should have. Unchanged if it has no seal.
std::string sealed(std::string content) {
  const std::string blank = blankSeal();
  if (const size_t at = content.find(sealPrefix); at != std::string::npos) {
    content.replace(at, blank.size(), blank);
    content.replace(at, blank.size(), sealPrefix.str() + hashText(content));
  }
  return content;
}

} // namespace

std::string blankSeal() { return sealPrefix.str() + std::string(hashText("").size(), '0'); }

void requireReplaceableFile(const std::string &path) {
  if (!llvm::sys::fs::is_regular_file(path))
    return;
  const std::string content = readFile(path);
  if (!content.empty() &&
      (!llvm::StringRef(content).contains(sealPrefix) || sealed(content) != content))
    throw Failure(path, "this file is not an earlier output of the command, or has changed since",
                  "name another file, or move or delete this one");
}

void writeOutput(const std::string &path, std::string content) {
  requireReplaceableFile(path);
  writeFile(path, sealed(std::move(content)));
}

} // namespace ssmc
