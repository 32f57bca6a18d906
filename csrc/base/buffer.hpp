#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <memory>

namespace sbs {

struct FreeMemory {
  void operator()(void* memory) const { std::free(static_cast<void**>(memory)[-1]); }
};

// Room for plain data, which is not cleared.
template <class T>
using Memory = std::unique_ptr<T[], FreeMemory>;

// A large block lies in huge pages, since faulting in small ones took a third of a wide search.
void* allocate_bytes(std::size_t count, std::size_t size, std::size_t alignment);

template <class T>
Memory<T> allocate(std::size_t count) {
  return Memory<T>(static_cast<T*>(allocate_bytes(count, sizeof(T), alignof(T))));
}

// Scratch memory that grows and is never cleared, so pages that go unused cost nothing.
template <class T>
class Buffer {
 public:
  // Growing discards the contents.
  T* room_for(std::size_t count) {
    if (count > capacity_) [[unlikely]] {
      grow(count + count / 2 + 128 / sizeof(T));
    }
    return data_.get();
  }

  T* data() const { return data_.get(); }
  T& operator[](std::size_t index) const { return data_.get()[index]; }

 private:
  [[gnu::noinline]] void grow(std::size_t capacity) {
    capacity_ = 0;
    data_.reset();
    data_ = allocate<T>(capacity);
    capacity_ = capacity;
  }

  Memory<T> data_;
  std::size_t capacity_ = 0;
};

// Room that starts on a cache line.
template <class T>
T* aligned_room(Buffer<T>& buffer, std::size_t count) {
  T* const memory = buffer.room_for(count + 64 / sizeof(T));
  return memory + -reinterpret_cast<std::uintptr_t>(memory) % 64 / sizeof(T);
}

}  // namespace sbs
