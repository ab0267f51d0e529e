#include "tools/driver/support/Text.h"

#include "llvm/Support/BLAKE3.h"
#include "llvm/Support/MathExtras.h"
#include "llvm/Support/Unicode.h"

#include <charconv>
#include <cmath>

namespace ssmc {
namespace {

constexpr llvm::StringLiteral reservedWords =
    " alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t"
    " char32_t class co_await co_return co_yield compl complex concept const const_cast consteval"
    " constexpr constinit continue decltype default delete do double dynamic_cast else enum errno"
    " explicit export extern false float for friend goto I if imaginary inline int int8_t int16_t"
    " int32_t int64_t linux long mutable namespace new noexcept noreturn not not_eq nullptr"
    " operator or or_eq private protected public register reinterpret_cast requires restrict return"
    " short signed size_t sizeof static static_assert static_cast stderr stdin stdout struct switch"
    " template this thread_local throw true try typedef typeid typename typeof typeof_unqual"
    " uint8_t uint16_t union unix unsigned using virtual void volatile wchar_t while xor xor_eq ";

/// Leaves room in a file name for a number and an extension.
constexpr size_t longestIdentifier = 160;

size_t columns(const std::string &text) {
  const int width = llvm::sys::unicode::columnWidthUTF8(text);
  return width < 0 ? text.size() : width;
}

} // namespace

std::string identifier(llvm::StringRef name, llvm::StringRef fallback) {
  std::string result;
  for (char c : name.take_front(longestIdentifier)) {
    if (llvm::isAlnum(c))
      result += c;
    else if (!result.empty() && result.back() != '_')
      result += '_';
  }
  result = llvm::StringRef(result).rtrim('_').str();
  if (result.empty())
    return fallback.str();
  if (llvm::isDigit(result.front()))
    return fallback.str() + "_" + result;
  const bool likeMacro = result.size() > 2 && llvm::none_of(result, llvm::isLower);
  return likeMacro || reservedWords.contains(" " + result + " ") ? result + "_" : result;
}

std::string UniqueNames::claim(const std::string &name) {
  std::string candidate = name;
  for (int number = 2; !taken.insert(candidate).second; ++number)
    candidate = name + "_" + std::to_string(number);
  return candidate;
}

std::string plainText(llvm::StringRef text) {
  std::string result;
  for (unsigned char c : text) {
    // "??/" is a backslash in C.
    if (c < ' ' || c == 0x7f || c == '\\' || (c == '?' && result.ends_with('?')))
      result += llvm::formatv("\\x{0:x-2}", int{c});
    else
      result += static_cast<char>(c);
  }
  return result;
}

std::string hashText(llvm::StringRef text) {
  return llvm::toHex(llvm::BLAKE3::hash<hashLength / 2>(llvm::arrayRefFromStringRef(text)),
                     /*LowerCase=*/true);
}

std::string stringLiteral(llvm::StringRef text) {
  std::string result = "\"";
  for (char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    if (llvm::isPrint(c) && c != '"' && c != '\\' && c != '?')
      result += c;
    else
      result += llvm::formatv("\\{0}{1}{2}", byte / 64, byte / 8 % 8, byte % 8);
  }
  return result + "\"";
}

std::string exactText(double real) {
  char text[32];
  return {text, std::to_chars(text, std::end(text), real).ptr};
}

std::string bytesText(int64_t bytes) {
  if (bytes < 1024)
    return std::to_string(bytes) + " B";
  const int power = llvm::Log2_64(bytes) / 10;
  return llvm::formatv("{0:f1} {1}iB", std::ldexp(bytes, -10 * power), "KMGTPE"[power - 1]);
}

std::string countText(size_t count, llvm::StringRef one, llvm::StringRef several) {
  return llvm::formatv("{0} {1}", count, count == 1 ? one : several);
}

std::string tableText(llvm::StringRef alignments,
                      const std::vector<std::vector<std::string>> &rows) {
  std::vector<size_t> widths(alignments.size());
  for (const auto &row : rows)
    for (auto [width, cell] : llvm::zip(widths, row))
      width = std::max(width, columns(plainText(cell)));

  std::string table;
  for (const auto &row : rows) {
    std::string line;
    for (auto [alignment, width, cell] : llvm::zip(alignments, widths, row)) {
      const std::string text = plainText(cell), padding(width - columns(text), ' ');
      line += (alignment == 'r' ? padding + text : text + padding) + "  ";
    }
    table += llvm::StringRef(line).rtrim().str() + "\n";
  }
  return table;
}

} // namespace ssmc
