#include "tools/driver/support/Outputs.h"

#include "tools/driver/support/Text.h"

#include "llvm/ADT/ScopeExit.h"

#include <fcntl.h>

namespace ssmc {
namespace {

constexpr llvm::StringLiteral sealPrefix = "ssmc-output-digest:";

/// `content` with the digest that its seal should have. Unchanged if it has no seal.
std::string sealed(OutputKind kind, std::string content) {
  const std::string blank = blankSeal();
  if (const size_t at = content.find(sealPrefix); at != std::string::npos) {
    content.replace(at, blank.size(), blank);
    content.replace(at, blank.size(), sealPrefix.str() + hashText(char(kind) + content));
  }
  return content;
}

/// Has a line for each file that ssmc wrote: its digest, and its name.
constexpr const char *manifestName = ".ssmc-files";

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

std::string blankSeal() { return sealPrefix.str() + std::string(hashText("").size(), '0'); }

void requireReplaceableFile(const std::string &path, OutputKind kind) {
  if (fs::is_directory(path))
    require(std::make_error_code(std::errc::is_a_directory), path, "write the file");
  if (!fs::exists(path))
    require(fs::access(parent_path(absolutePath(path)) + "/.", fs::AccessMode::Write), path,
            "write the file");
  if (!fs::is_regular_file(path))
    return;
  const std::string content = readFile(path);
  if (!content.empty() &&
      (!llvm::StringRef(content).contains(sealPrefix) || sealed(kind, content) != content))
    throw Failure(path, "this file is not an earlier output of the command, or has changed since",
                  "name another file, or move or delete this one");
}

void writeOutput(const std::string &path, OutputKind kind, std::string content) {
  requireReplaceableFile(path, kind);
  writeFile(path, sealed(kind, std::move(content)));
}

void requireReplaceableFolder(const std::string &folder) {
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
  const llvm::scope_exit cleanUp([&] { std::ignore = fs::remove_directories(staged); });
  writeFiles(staged, files);

  requireReplaceableFolder(folder);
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
    std::ignore = fs::remove_directories(retired);
}

} // namespace ssmc
