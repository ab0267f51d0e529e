#include "tools/driver/cache/CacheFolder.h"

#include "tools/driver/support/Programs.h"
#include "tools/driver/support/Text.h"

#include "llvm/Support/MemoryBuffer.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

namespace ssmc {
namespace {

using namespace std::chrono_literals;

constexpr const char *locksName = "/.locks", *stampName = "/.trimmed";
/// A kernel used this recently is never removed, since another process may be about to load it.
constexpr auto inUse = 30min;

std::string chooseFolder() {
  if (std::string chosen = environmentVariable("SSMC_CACHE"); !chosen.empty())
    return chosen;
  if (const std::string caches = environmentVariable("XDG_CACHE_HOME"); !caches.empty())
    return caches + "/ssmc";
  llvm::SmallString<128> home;
  if (!llvm::sys::path::home_directory(home))
    throw Failure("ssmc", "there is no home folder for the kernel cache", "set SSMC_CACHE");
  return std::string(home) + "/.cache/ssmc";
}

/// What is in the cache gets executed, so nobody else may be able to put it there.
std::string openFolder() {
  std::string folder = absolutePath(chooseFolder());
  const std::string advice = "set SSMC_CACHE to a folder that only you can write to (chmod go-w)";
  fs::file_status status;
  std::error_code error = fs::create_directories(folder, /*IgnoreExisting=*/true, fs::owner_all);
  if (!error)
    error = fs::status(folder + "/", status);
  if (error)
    throw Failure(folder, "cannot create the kernel cache: " + error.message(), advice);
  if (status.getUser() != geteuid() ||
      (status.permissions() & (fs::group_write | fs::others_write)))
    throw Failure(folder, "other users can write to the kernel cache", advice);
  return folder;
}

uint64_t chooseBytes() {
  uint32_t megabytes = 0;
  if (llvm::StringRef(environmentVariable("SSMC_CACHE_MB", "2048")).getAsInteger(10, megabytes))
    throw Failure("ssmc", "SSMC_CACHE_MB is not a whole number");
  return uint64_t(megabytes) << 20;
}

/// The checksum covers the name too, so that a renamed file is rejected.
std::string checksum(const std::string &path, llvm::StringRef content) {
  return hashText(filename(path).str() + hashText(content));
}

struct CacheEntry {
  llvm::sys::TimePoint<> used;
  uint64_t bytes = 0;
  std::vector<std::string> files;
};

/// Only files that are named like a cache entry are removed: the user may keep others here.
bool belongsToEntry(llvm::StringRef name) {
  const auto [key, extension] = name.split('.');
  return key.size() == hashLength && llvm::all_of(key, llvm::isHexDigit) &&
         llvm::is_contained({"cpp", "cu", "in", "o", "plan", "rec", "so"}, extension);
}

} // namespace

CacheFolder::CacheFolder() : path(openFolder()), mostBytes(chooseBytes()) {}

void CacheFolder::publish(const std::string &content, const std::string &destination) {
  writeFile(destination, content + checksum(destination, content), /*isPrivate=*/true);
}

void CacheFolder::offer(const std::string &content, const std::string &destination) const {
  try {
    trim();
    publish(content, destination);
  } catch (const Failure &) {
    return;
  }
}

std::string CacheFolder::recordingsFile(llvm::StringRef description) const {
  return path + "/" + hashText(description) + ".rec";
}

std::optional<std::string> CacheFolder::use(const std::string &file) {
  const auto buffer = llvm::MemoryBuffer::getFile(file, false, false, /*IsVolatile=*/true);
  const llvm::StringRef whole = buffer ? (*buffer)->getBuffer() : "";
  if (whole.size() < hashLength || !whole.ends_with(checksum(file, whole.drop_back(hashLength))))
    return std::nullopt;
  utimensat(AT_FDCWD, file.c_str(), nullptr, 0);
  return whole.drop_back(hashLength).str();
}

void CacheFolder::trim() const {
  const auto now = std::chrono::system_clock::now();
  if (fs::file_status stamp;
      !fs::status(path + stampName, stamp) && now - stamp.getLastModificationTime() < 1min)
    return;
  writeFile(path + stampName, "", /*isPrivate=*/true);

  std::map<std::string, CacheEntry> byKey;
  uint64_t total = 0;
  std::error_code error;
  for (fs::directory_iterator file(path, error), end; !error && file != end;
       file.increment(error)) {
    const llvm::StringRef name = filename(file->path());
    const auto status = file->status();
    if (status && belongsToEntry(name)) {
      CacheEntry &entry = byKey[name.take_front(hashLength).str()];
      entry.used = std::max(entry.used, status->getLastModificationTime());
      entry.bytes += status->getSize();
      entry.files.push_back(file->path());
      total += status->getSize();
    } else if (status && name.starts_with(temporaryPrefix) &&
               now - status->getLastModificationTime() > inUse) {
      unlink(file->path().c_str());
    }
  }
  auto entries = llvm::to_vector_of<CacheEntry, 0>(llvm::make_second_range(byKey));
  std::ranges::sort(entries, {}, &CacheEntry::used);
  for (const CacheEntry &entry : entries) {
    if (total <= mostBytes)
      break;
    // Plans and recordings are read at once, so no process is about to need them.
    const llvm::StringRef name = entry.files.front();
    if (now - entry.used < inUse && !name.ends_with(".plan") && !name.ends_with(".rec"))
      continue;
    for (const std::string &file : entry.files)
      unlink(file.c_str());
    total -= entry.bytes;
  }
}

CacheFolder::Claim::Claim(const CacheFolder &folder, llvm::StringRef key, bool wait)
    : descriptor(open((folder.path + locksName).c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600)) {
  // Each key locks one byte of an empty file. The system releases the lock if the process dies.
  struct flock range{.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_len = 1};
  key.take_front(12).getAsInteger(16, range.l_start);
  granted =
      !fcntl(descriptor, wait ? F_OFD_SETLKW : F_OFD_SETLK, &range) || wait || errno != EAGAIN;
}

CacheFolder::Claim::~Claim() { close(descriptor); }

} // namespace ssmc
