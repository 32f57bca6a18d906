#pragma once

#include <algorithm>
#include <span>
#include <utility>

#include "base/buffer.hpp"

namespace sbs {

// A vector of plain data, whose new items are not cleared.
template <class T>
class Column {
 public:
  std::size_t size() const { return size_; }
  std::size_t capacity() const { return capacity_; }
  T* begin() const { return data_.get(); }
  T* end() const { return begin() + size_; }
  T& operator[](std::size_t index) const { return begin()[index]; }

  [[gnu::noinline]] void reserve(std::size_t capacity) {
    if (capacity <= capacity_) return;
    Memory<T> larger = allocate<T>(capacity);
    std::copy(begin(), end(), larger.get());
    data_ = std::move(larger);
    capacity_ = capacity;
  }

  void make_room(std::size_t size) {
    if (size > capacity_) [[unlikely]]
      reserve(std::max({size, 2 * capacity_, std::size_t{16}}));
  }

  void resize(std::size_t size) {
    make_room(size);
    size_ = size;
  }

  void push_back(const T& item) {
    make_room(size_ + 1);
    begin()[size_++] = item;
  }

  void clear() { size_ = 0; }

 private:
  Memory<T> data_;
  std::size_t size_ = 0, capacity_ = 0;
};

}  // namespace sbs
