// Imperative code makes a new node for each call, so what was worked out for an earlier call can
// only be found by what it was made from.
#pragma once

#include <nnvm/node.h>

#include <cstring>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace mxop {

// An operator and its arguments as bytes, and whatever is added. A thread has one at a time.
class Key {
 public:
  explicit Key(const nnvm::NodeAttrs& attrs) {
    const size_t head[] = {size_t(attrs.op), attrs.dict.size()};
    Add(head, sizeof head);
    for (const auto& [name, text] : attrs.dict)
      Add(name.data(), name.size()), Add(text.data(), text.size());
  }

  void Add(const void* data, uint32_t bytes) {
    const size_t end = size_ + sizeof bytes + bytes;
    if (buffer_.size() < end) buffer_.resize(2 * end);
    std::memcpy(buffer_.data() + size_, &bytes, sizeof bytes);
    std::memcpy(buffer_.data() + end - bytes, data, bytes);
    size_ = end;
  }

  std::string_view bytes() const { return {buffer_.data(), size_}; }

 private:
  static inline thread_local std::vector<char> of_thread_;
  std::vector<char>& buffer_ = of_thread_;  // in a shared library, each use of that is a call
  size_t size_ = 0;
};

template <class Value>
class Memo {
 public:
  // It is valid until the next call. `make` may use keys of its own.
  template <class Make>
  const Value& Find(std::string_view key, Make make) {
    auto found = known_.find(key);
    if (found != known_.end()) return found->second.second;
    std::vector<char> kept(key.begin(), key.end());
    const std::string_view view(kept.data(), kept.size());
    Value value = make();
    if (known_.size() == kMostValues) known_.clear();
    return known_.try_emplace(view, std::move(kept), std::move(value)).first->second.second;
  }

 private:
  static constexpr size_t kMostValues = 1024;  // or a program whose calls keep changing would grow
  std::unordered_map<std::string_view, std::pair<std::vector<char>, Value>> known_;
};

}  // namespace mxop
