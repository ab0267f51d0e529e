// Files that the user names as outputs. Each holds a digest of itself, by which a later command
// knows that it is ssmc's own and unchanged. Any other file is never replaced.
#pragma once

#include "tools/driver/support/Files.h"

namespace ssmc {

/// A placeholder for the digest. Put it into an output once, wherever the format allows a comment.
std::string blankSeal();

/// Throws unless `path` is free, empty, a device, or an output that is as it was written.
void requireReplaceableFile(const std::string &path);

/// Fills in the seal that `content` has, and writes the file if it may be replaced.
void writeOutput(const std::string &path, std::string content);

} // namespace ssmc
