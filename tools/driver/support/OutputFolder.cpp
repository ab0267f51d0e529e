#include "tools/driver/support/OutputFolder.h"

#include "runtime/files/ReadFile.h"
#include "tools/driver/support/Text.h"

#include "llvm/ADT/ScopeExit.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"

#include <fcntl.h>

namespace ssmc {
namespace {

namespace fs = llvm::sys::fs;
using llvm::sys::path::parent_path;

/// Has a line for each file that ssmc wrote: its digest, and its name.
constexpr const char *manifestName = ".ssmc-files";

void removeFolder(const std::string &folder) { std::ignore = fs::remove_directories(folder); }

void writeFiles(const std::string &folder, const FileSet &files) {
  std::string manifest;
  for (const auto &[name, content] : files) {
    const std::string path = llvm::join_items("/", folder, name);
    require(fs::create_directories(parent_path(path), true, fs::all_all), path, "write the file");
    writeFile(path, content);
    manifest += hashText(content) + " " + name + "\n";
  }
  writeFile(folder + "/" + manifestName, manifest);
}

} // namespace

void requireReplaceable(const std::string &folder) {
  if (!fs::exists(folder))
    return;
  const std::string advice = "give -o a new or empty folder";
  if (!fs::is_directory(folder))
    throw Failure(folder, "this is a file, and the output is a folder", advice);
  // Replacing it would leave the user's shell in a folder that is gone.
  if (absolutePath(folder) == absolutePath("."))
    throw Failure(folder, "the output cannot replace the working folder", advice);

  const std::string manifestPath = folder + "/" + manifestName;
  if (!fs::exists(manifestPath)) {
    std::error_code error;
    if (fs::directory_iterator(folder, error) != fs::directory_iterator())
      throw Failure(folder, "the folder is not empty, and ssmc did not write it", advice);
    return require(error, folder, "list the folder");
  }
  const std::string manifest = readFile(manifestPath);
  std::map<llvm::StringRef, llvm::StringRef> digests;
  for (const llvm::StringRef line : llvm::split(manifest, '\n'))
    digests[line.split(' ').second] = line.split(' ').first;
  for (const std::string &name : listFiles(folder)) {
    if (name == manifestName)
      continue;
    const auto ours = digests.find(name);
    if (ours == digests.end())
      throw Failure(folder, "the folder holds '" + name + "', which ssmc did not write", advice);
    if (hashText(readFile(llvm::join_items("/", folder, name))) != ours->second)
      throw Failure(folder, "'" + name + "' has changed since ssmc wrote it",
                    "move that file away, or " + advice);
  }
}

void replaceFolder(const std::string &folder, const FileSet &files) {
  const std::string target = absolutePath(folder), parent = parent_path(target).str();
  const std::string staged = parent + "/" + temporaryName();
  require(fs::create_directories(staged, false, fs::all_all), folder, "create the folder");
  const llvm::scope_exit cleanUp([&] { removeFolder(staged); });
  writeFiles(staged, files);

  requireReplaceable(folder);
  // Swapping leaves no moment without an output. Some network file systems cannot do it.
  if (!renameat2(AT_FDCWD, staged.c_str(), AT_FDCWD, target.c_str(), RENAME_EXCHANGE))
    return;
  const std::string retired = staged + "-old";
  const bool replacing = fs::exists(target);
  if (replacing)
    require(fs::rename(target, retired), folder, "replace the folder");
  const std::error_code error = fs::rename(staged, target);
  if (replacing && error)
    require(fs::rename(retired, target), retired, "move the old output back");
  require(error, folder, "create the folder");
  if (replacing)
    removeFolder(retired);
}

} // namespace ssmc
