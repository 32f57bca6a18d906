#include "sampling/buffer.hpp"

#include <sys/mman.h>

#include <cstdint>
#include <new>

namespace sbs {

void* allocate_bytes(std::size_t count, std::size_t size, std::size_t alignment) {
  constexpr std::size_t kHugePage = 1 << 21;
  std::size_t bytes;
  if (__builtin_mul_overflow(count, size, &bytes) || bytes > PTRDIFF_MAX) throw std::bad_alloc();
  const bool is_large = bytes >= kHugePage / 2;
  if (is_large) alignment = kHugePage;
  bytes = (bytes + alignment - 1) & ~(alignment - 1);
  void* memory = alignment <= alignof(std::max_align_t) ? std::malloc(bytes)
                                                        : std::aligned_alloc(alignment, bytes);
  if (!memory && bytes > 0) throw std::bad_alloc();
#if defined(MADV_HUGEPAGE)
  if (is_large) madvise(memory, bytes, MADV_HUGEPAGE);
#endif
  return memory;
}

}  // namespace sbs
