// Parses JSON that may hold anything, in bounded time and memory.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include <stdexcept>

namespace ssmc {

constexpr size_t mostJsonBytes = size_t(256) << 20;

/// Throws std::invalid_argument, which names the place, if the text is not JSON, gives a key twice,
/// or is too long, too deep or has too many values.
nlohmann::json parseBounded(std::string_view text);

} // namespace ssmc
