#include "tools/driver/support/Files.h"

#include "llvm/Support/Signals.h"
#include "llvm/Support/raw_ostream.h"

#include <unistd.h>

namespace ssmc {

using Path = llvm::SmallString<256>;

void require(std::error_code error, const std::string &path, const std::string &action) {
  if (error)
    throw Failure(path, "cannot " + action + ": " + error.message());
}

void writeFile(const std::string &path, llvm::StringRef content, bool isPrivate) {
  const auto writeTo = [&](const std::string &destination) {
    std::error_code error;
    llvm::raw_fd_ostream out(destination, error);
    require(error, path, "write the file");
    out << content;
    out.close();
    // An error left in the stream, such as a full disk, would abort the process.
    error = out.error();
    out.clear_error();
    require(error, path, "write the file");
  };
  // Renaming would replace a device or a pipe.
  if (fs::exists(path) && !fs::is_regular_file(path))
    return writeTo(path);
  const std::string target = absolutePath(path);
  const TemporaryFile temporary(parent_path(target).str(), "");
  writeTo(temporary.path());
  if (isPrivate)
    require(fs::setPermissions(temporary.path(), fs::owner_read | fs::owner_write), path,
            "write the file");
  require(fs::rename(temporary.path(), target), path, "write the file");
}

std::string absolutePath(const std::string &path) {
  Path result;
  if (!fs::real_path(path, result))
    return std::string(result);
  result = path;
  require(fs::make_absolute(result), path, "find the working folder");
  llvm::sys::path::remove_dots(result);
  return std::string(result);
}

std::vector<std::string> listFiles(const std::string &folder, bool followLinks) {
  const std::string root = absolutePath(folder);
  std::vector<std::string> files;
  std::error_code error;
  for (fs::recursive_directory_iterator entry(root, error, followLinks), end;
       !error && entry != end; entry.increment(error))
    if (entry->type() != fs::file_type::directory_file)
      files.push_back(entry->path().substr(root.size() + 1));
  require(error, folder, "list the folder");
  std::ranges::sort(files);
  return files;
}

std::string installedPath(const llvm::Twine &relative) {
  const std::string binary = fs::getMainExecutable("ssmc", nullptr);
  return (parent_path(parent_path(binary)) + "/" + relative).str();
}

std::string weightsBeside(const std::string &graph) {
  Path path(graph);
  llvm::sys::path::replace_extension(path, "safetensors");
  return std::string(path);
}

std::string temporaryName() {
  Path name;
  fs::createUniquePath(temporaryPrefix + llvm::Twine(getpid()) + "-%%%%%%%%%%%%", name,
                       /*MakeAbsolute=*/false);
  return std::string(name);
}

std::string temporaryFolder() {
  Path folder;
  llvm::sys::path::system_temp_directory(/*erasedOnReboot=*/true, folder);
  return std::string(folder);
}

TemporaryFile::TemporaryFile(const std::string &folder, const std::string &extension)
    : location(folder + "/" + temporaryName() + extension) {
  llvm::sys::RemoveFileOnSignal(location);
}

TemporaryFile::~TemporaryFile() {
  unlink(location.c_str());
  llvm::sys::DontRemoveFileOnSignal(location);
}

} // namespace ssmc
