// Facts about arrays that MXNet gives a kernel no way to pass on, found by the array's address.
#pragma once

#include <mutex>
#include <optional>
#include <unordered_map>

#include "mxnet/abi/abi.h"

namespace mxop {

template <class Note>
class ArrayNotes {
 public:
  // The note lasts as long as the array's memory, or until another is written for it.
  void Write(abi::Memory memory, const Note& note) {
    const std::lock_guard lock(mutex_);
    if (entries_.size() >= next_cleanup_) {
      for (auto at = entries_.begin(); at != entries_.end();) {
        at = at->second.Freed() ? entries_.erase(at) : std::next(at);
      }
      next_cleanup_ = 2 * entries_.size() + 64;
    }
    entries_[memory.address] = {memory, note};
  }

  std::optional<Note> Read(const void* address) const {
    const std::lock_guard lock(mutex_);
    const auto found = entries_.find(address);
    if (found == entries_.end() || found->second.Freed()) return std::nullopt;
    return found->second.note;
  }

 private:
  struct Entry {
    abi::Memory memory;
    Note note;

    bool Freed() const { return memory.owner && memory.owner->expired(); }
  };

  mutable std::mutex mutex_;
  std::unordered_map<const void*, Entry> entries_;
  size_t next_cleanup_ = 0;
};

}  // namespace mxop
