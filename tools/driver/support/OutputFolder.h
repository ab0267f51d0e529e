// Writes a folder all at once. A manifest in it records which files are ssmc's to replace.
#pragma once

#include "tools/driver/support/Files.h"

namespace ssmc {

/// Throws unless the folder is absent, or holds nothing but an earlier output.
void requireReplaceable(const std::string &folder);

/// Writes a sibling and renames it into place, so that a failure leaves the old output whole.
void replaceFolder(const std::string &folder, const FileSet &files);

} // namespace ssmc
