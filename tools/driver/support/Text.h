// Turns the user's names into text that is safe in generated code and on a terminal.
#pragma once

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

#include <set>
#include <string>
#include <vector>

namespace ssmc {

/// A C and C++ identifier that is neither a keyword nor a likely macro. `fallback` replaces an
/// empty name, and is put before one that starts with a digit.
std::string identifier(llvm::StringRef name, llvm::StringRef fallback);

/// Hands out names that differ, by adding a number where needed.
class UniqueNames {
public:
  std::string claim(const std::string &name);

private:
  std::set<std::string> taken;
};

/// One line, which can follow `//`: control characters and backslashes are escaped.
std::string plainText(llvm::StringRef text);

/// A short digest, in hexadecimal.
std::string hashText(llvm::StringRef text);
constexpr size_t hashLength = 24;

std::string stringLiteral(llvm::StringRef text);

/// The shortest text that reads back as the same number.
std::string exactText(double real);

/// Such as "1.5 MiB".
std::string bytesText(int64_t bytes);

/// Such as "1 launch" or "2 launches".
std::string countText(size_t count, llvm::StringRef one, llvm::StringRef several);

/// Columns, each as wide as its widest cell. `alignments` has an 'l' or an 'r' for each.
std::string tableText(llvm::StringRef alignments,
                      const std::vector<std::vector<std::string>> &rows);

} // namespace ssmc
