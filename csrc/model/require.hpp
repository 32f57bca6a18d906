#pragma once

#include <stdexcept>

namespace sbs {

// For sizes that may come from a file, before any kernel relies on them.
inline void require_fit(bool condition, const char* message) {
  if (!condition) throw std::invalid_argument(message);
}

}  // namespace sbs
