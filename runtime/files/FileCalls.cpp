#include "runtime/files/FileCalls.h"

#include <sys/stat.h>

#ifdef _WIN32
#include <fcntl.h>
#include <io.h>
#else
#include <unistd.h>
#endif

namespace ssmc {

#ifdef _WIN32

FILE *openToRead(const std::filesystem::path &path) { return _wfopen(path.c_str(), L"rbN"); }

FILE *createToWrite(const std::filesystem::path &path) {
  // The older of Windows' two C libraries does not know the mode "x".
  const int file = _wopen(path.c_str(), _O_WRONLY | _O_CREAT | _O_EXCL | _O_BINARY | _O_NOINHERIT,
                          _S_IREAD | _S_IWRITE);
  return file < 0 ? nullptr : _fdopen(file, "wb");
}

int64_t lengthOf(FILE *file) { return _filelengthi64(_fileno(file)); }

bool flushToDisk(FILE *file) { return !std::fflush(file) && !_commit(_fileno(file)); }

#else

FILE *openToRead(const std::filesystem::path &path) { return std::fopen(path.c_str(), "rbe"); }

FILE *createToWrite(const std::filesystem::path &path) { return std::fopen(path.c_str(), "wbxe"); }

int64_t lengthOf(FILE *file) {
  struct stat status{};
  return fstat(fileno(file), &status) ? -1 : status.st_size;
}

bool flushToDisk(FILE *file) { return !std::fflush(file) && !fsync(fileno(file)); }

#endif

} // namespace ssmc
