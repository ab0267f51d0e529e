#include "runtime/files/ReadFile.h"

#include "runtime/core/Failure.h"
#include "runtime/files/FileCalls.h"

#include <algorithm>
#include <cerrno>
#include <system_error>

namespace ssmc {

InputFile::InputFile(std::string filePath)
    : path(std::move(filePath)), file(openToRead(nativePath(path)), std::fclose) {
  if (!file)
    fail();
}

void InputFile::fail() const {
  throw Failure(path, "cannot read the file: " + std::generic_category().message(errno));
}

uint64_t InputFile::size() const {
  const int64_t length = lengthOf(file.get());
  if (length < 0)
    fail();
  return length;
}

std::string InputFile::read(uint64_t most) {
  std::string content;
  content.reserve(std::min(most, size()));
  char block[16384];
  while (content.size() < most && !std::feof(file.get())) {
    const size_t wanted = std::min<uint64_t>(sizeof block, most - content.size());
    content.append(block, std::fread(block, 1, wanted, file.get()));
    if (std::ferror(file.get()))
      fail();
  }
  return content;
}

} // namespace ssmc
