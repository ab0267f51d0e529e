#include "runtime/ReadFile.h"

#include "runtime/Failure.h"

#include <cerrno>
#include <cstdio>
#include <memory>
#include <system_error>

namespace ssmc {

std::string readFile(const std::string &path) {
  const std::unique_ptr<FILE, int (*)(FILE *)> file(std::fopen(path.c_str(), "rbe"), std::fclose);
  std::string content;
  char block[16384];
  while (file && !std::feof(file.get()) && !std::ferror(file.get()))
    content.append(block, std::fread(block, 1, sizeof block, file.get()));
  if (!file || std::ferror(file.get()))
    throw Failure(path, "cannot read the file: " + std::generic_category().message(errno));
  return content;
}

} // namespace ssmc
