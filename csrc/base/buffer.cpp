#include "base/buffer.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <new>

namespace sbs {

// glibc's aligned_alloc cannot reuse a block that it has just freed once small ones lie around it,
// so the heap would grow with every call. The address to free is kept just before the block.
void* allocate_bytes(std::size_t count, std::size_t size, std::size_t alignment) {
  constexpr std::size_t kHugePage = 1 << 21;
  std::size_t bytes;
  if (__builtin_mul_overflow(count, size, &bytes) || bytes > PTRDIFF_MAX) throw std::bad_alloc();
  const bool is_large = bytes >= kHugePage / 2;
  alignment = is_large ? kHugePage : std::max(alignment, alignof(std::max_align_t));
  if (is_large) bytes = (bytes + kHugePage - 1) & ~(kHugePage - 1);
  auto* const whole = static_cast<std::byte*>(std::malloc(bytes + alignment));
  if (!whole) throw std::bad_alloc();
  void* memory = whole + alignment - (reinterpret_cast<std::uintptr_t>(whole) & (alignment - 1));
  static_cast<void**>(memory)[-1] = whole;
#if defined(MADV_HUGEPAGE)
  if (is_large) madvise(memory, bytes, MADV_HUGEPAGE);
#endif
  return memory;
}

}  // namespace sbs
