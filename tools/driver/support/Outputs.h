// Files and folders that the user names as outputs. A file holds a digest of itself, and a folder a
// manifest, by which a later command knows that it is ssmc's own and unchanged. Nothing else is
// ever replaced.
#pragma once

#include "tools/driver/support/Files.h"

namespace ssmc {

/// A placeholder for the digest. Put it into an output once, wherever the format allows a comment.
std::string blankSeal();

/// It is part of the digest, so that one kind of output never replaces another.
enum class OutputKind : char { Results = 'r', Plan = 'p', Drawing = 'd', Tuning = 't' };

/// Throws unless `path` is free in a folder that can be written, or is empty, a device, or such an
/// output that is as it was written.
void requireReplaceableFile(const std::string &path, OutputKind kind);

/// Fills in the seal that `content` has, and writes the file if it may be replaced.
void writeOutput(const std::string &path, OutputKind kind, std::string content);

/// Throws unless the folder is absent, or holds nothing but an earlier output.
void requireReplaceableFolder(const std::string &folder);

/// Writes a sibling and renames it into place, so that a failure leaves the old output whole.
void replaceFolder(const std::string &folder, const FileSet &files);

} // namespace ssmc
