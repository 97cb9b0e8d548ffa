#pragma once

#include <algorithm>
#include <array>
#include <initializer_list>

namespace mxop {

// As std::vector, but in place. Each call of an operator makes dozens of layouts, and malloc would
// take longer than a small layer does.
template <class T, int kCapacity>
class ShortList {
 public:
  ShortList() = default;
  ShortList(std::initializer_list<T> items) {
    for (const T& item : items) push_back(item);
  }

  void push_back(const T& item) { items_.at(size_++) = item; }

  size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  T* begin() { return items_.data(); }
  T* end() { return begin() + size_; }
  const T* begin() const { return items_.data(); }
  const T* end() const { return begin() + size_; }
  T& operator[](size_t index) { return items_[index]; }
  const T& operator[](size_t index) const { return items_[index]; }

  bool operator==(const ShortList& other) const {
    return std::equal(begin(), end(), other.begin(), other.end());
  }

 private:
  size_t size_ = 0;
  std::array<T, kCapacity> items_ = {};
};

}  // namespace mxop
