#pragma once

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <new>
#include <span>
#include <utility>

namespace sbs {

// A vector of plain data. New items are not zeroed, and a large one grows without being copied.
template <class T>
class Column {
 public:
  Column() = default;
  Column(Column&& other) noexcept
      : data_(std::exchange(other.data_, nullptr)),
        size_(std::exchange(other.size_, 0)),
        capacity_(std::exchange(other.capacity_, 0)) {}
  ~Column() { std::free(data_); }

  std::size_t size() const { return size_; }
  std::size_t capacity() const { return capacity_; }
  bool empty() const { return size_ == 0; }
  T* begin() const { return data_; }
  T* end() const { return data_ + size_; }
  T& operator[](std::size_t index) const { return data_[index]; }

  void reserve(std::size_t capacity) {
    if (capacity <= capacity_) return;
    void* moved = std::realloc(static_cast<void*>(data_), capacity * sizeof(T));
    if (!moved) throw std::bad_alloc();
    data_ = static_cast<T*>(moved);
    capacity_ = capacity;
  }

  void make_room(std::size_t size) {
    if (size > capacity_) [[unlikely]]
      reserve(std::max(size, 2 * capacity_));
  }

  void resize(std::size_t size) {
    make_room(size);
    size_ = size;
  }

  // Resizes it for new contents, so that growing copies nothing.
  T* renew(std::size_t size) {
    if (size > capacity_) [[unlikely]] {
      std::free(std::exchange(data_, nullptr));
      size_ = 0;
      reserve(std::max(size, 2 * std::exchange(capacity_, 0)));
    }
    size_ = size;
    return data_;
  }

  void push_back(const T& item) {
    make_room(size_ + 1);
    data_[size_++] = item;
  }

  void clear() { size_ = 0; }

 private:
  T* data_ = nullptr;
  std::size_t size_ = 0, capacity_ = 0;
};

}  // namespace sbs
