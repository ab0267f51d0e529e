// LLVM's file system calls, with errors turned into a `Failure` that names the path.
#pragma once

#include "runtime/core/Failure.h"
#include "runtime/files/ReadFile.h"

#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"

#include <map>

namespace ssmc {

namespace fs = llvm::sys::fs;
using llvm::sys::path::filename, llvm::sys::path::parent_path;

/// Contents by relative path.
using FileSet = std::map<std::string, std::string>;

/// Throws "PATH: error: cannot ACTION: REASON" if there is an error.
void require(std::error_code error, const std::string &path, const std::string &action);

/// Replaces the file in one step.
void writeFile(const std::string &path, llvm::StringRef content, bool isPrivate = false);

std::string absolutePath(const std::string &path);

/// The relative paths of everything under a folder, other than folders.
std::vector<std::string> listFiles(const std::string &folder, bool followLinks = false);

/// A path in ssmc's own installation, such as "include".
std::string installedPath(const llvm::Twine &relative);

/// model.safetensors for model.json.
std::string weightsBeside(const std::string &graph);

std::string temporaryFolder();

/// An unused path, whose file is deleted with this object or by a signal that ends the process.
class TemporaryFile {
public:
  TemporaryFile(const std::string &folder, const std::string &extension);
  TemporaryFile(const TemporaryFile &) = delete;
  ~TemporaryFile();

  const std::string &path() const { return location; }

private:
  std::string location;
};

constexpr llvm::StringLiteral temporaryPrefix = ".ssmc-";

/// A name that no other process will choose.
std::string temporaryName();

} // namespace ssmc
