#include "mxnet/abi/memory_pool.h"

#include <mxnet/storage.h>
#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <thread>

#include "mxnet/abi/abi.h"

namespace mxop {
namespace {

using mxnet::Storage;
using Clock = std::chrono::steady_clock;

// From this size on, malloc may hand a freed block back to Linux.
constexpr size_t kLeastPooledBytes = 128 << 10;

// Of the whole process, or 0 if Linux does not say.
int64_t ResidentBytes() {
  long pages = 0;
  if (std::FILE* file = std::fopen("/proc/self/statm", "re")) {
    if (std::fscanf(file, "%*d %ld", &pages) != 1) pages = 0;
    std::fclose(file);
  }
  return pages * sysconf(_SC_PAGESIZE);
}

// Idle blocks only fill the room below the peak that the process has had without them. So they go
// when anything else grows, be it other arrays or numpy's, and also when they stay unused.
class MemoryPool {
 public:
  static constexpr int64_t kMostIdleBytes = 512 << 20;
  static constexpr std::chrono::seconds kLongestIdleTime{2};
  // Other code can fill some tens of MB in this time.
  static constexpr std::chrono::milliseconds kWatchInterval{4};
  // So many times its size, for a workspace. With more, it would keep a huge block from ageing.
  static constexpr int64_t kMostBorrowed = 8;
  // So few idle bytes are not worth interrupting the kernels for that often.
  static constexpr int64_t kFewBytes = 8 << 20;

  // Returns the block to use: an idle one that fits, in place of the fresh one, or else that.
  void* Exchange(void* fresh, int64_t bytes, bool may_borrow) {
    const std::lock_guard lock(mutex_);
    Block block{fresh, bytes, {}};
    // The last to be freed is the most likely to be in cache.
    const auto find = [&](int64_t most) {
      return std::find_if(idle_.rbegin(), idle_.rend(), [&](const Block& idle) {
        return idle.bytes >= bytes && idle.bytes <= most;
      });
    };
    auto found = find(bytes + bytes / 8);
    if (found == idle_.rend() && may_borrow) found = find(kMostBorrowed * bytes);
    if (found != idle_.rend()) {
      std::free(fresh);
      block = *found;
      idle_.erase(std::next(found).base());
      idle_bytes_ -= block.bytes;
    }
    used_[block.address] = block.bytes;
    used_bytes_ += block.bytes;
    if (is_watched_) TrimToPeak();
    return block.address;
  }

  // False if the block is not to be kept.
  bool Keep(void* address) {
    const std::lock_guard lock(mutex_);
    const auto found = used_.extract(address);
    if (!found) return false;
    if (!std::exchange(is_watched_, true)) {
      Measure();
      std::thread(&MemoryPool::Watch, this).detach();
    }
    const int64_t bytes = found.mapped();
    used_bytes_ -= bytes;
    if (bytes > kMostIdleBytes) return false;
    TrimTo(kMostIdleBytes - bytes);
    idle_.push_back({address, bytes, Clock::now()});
    if (idle_bytes_ <= kFewBytes && idle_bytes_ + bytes > kFewBytes) has_grown_.notify_one();
    idle_bytes_ += bytes;
    most_idle_bytes_ = std::max(most_idle_bytes_, idle_bytes_);
    return true;
  }

  int64_t IdleBytes(bool at_most) {
    const std::lock_guard lock(mutex_);
    return at_most ? most_idle_bytes_ : idle_bytes_;
  }

  void Empty() {
    const std::lock_guard lock(mutex_);
    TrimTo(0);
    peak_bytes_ = 0;
  }

 private:
  struct Block {
    void* address;
    int64_t bytes;
    Clock::time_point idle_since;
  };

  void Measure() {
    other_bytes_ = std::max<int64_t>(ResidentBytes() - used_bytes_ - idle_bytes_, 0);
    TrimToPeak();
  }

  // Nothing tells us when other code takes memory, so a thread looks while there are idle blocks.
  void Watch() {
    for (bool goes_on = true; goes_on;) {
      std::this_thread::sleep_for(kWatchInterval);
      std::unique_lock lock(mutex_);
      if (idle_bytes_ <= kFewBytes) has_grown_.wait_for(lock, kLongestIdleTime / 8.0);
      Measure();
      const Clock::time_point oldest = Clock::now() - kLongestIdleTime;
      while (!idle_.empty() && idle_.front().idle_since < oldest) TrimTo(idle_bytes_ - 1);
      goes_on = is_watched_ = !idle_.empty();
    }
  }

  // A little room to spare keeps small changes in the rest of the process from costing a block.
  void TrimToPeak() {
    peak_bytes_ = std::max(peak_bytes_, other_bytes_ + used_bytes_);
    TrimTo(peak_bytes_ + peak_bytes_ / 64 - other_bytes_ - used_bytes_);
  }

  void TrimTo(int64_t bytes) {
    auto kept = idle_.begin();
    for (; idle_bytes_ > bytes; ++kept) {
      std::free(kept->address);
      idle_bytes_ -= kept->bytes;
    }
    idle_.erase(idle_.begin(), kept);
  }

  std::mutex mutex_;
  std::condition_variable has_grown_;
  std::vector<Block> idle_;  // oldest first
  std::map<void*, int64_t> used_;
  int64_t idle_bytes_ = 0, most_idle_bytes_ = 0, used_bytes_ = 0;
  int64_t other_bytes_ = 0;  // the rest of the process, when it was last measured
  int64_t peak_bytes_ = 0;   // of the used blocks and that rest
  bool is_watched_ = false;
};

// Never freed, since arrays outlive static objects.
MemoryPool* memory_pool;

struct StorageFunctions {
  void (*allocate)(Storage*, Storage::Handle*);
  const void* share;
  void (*free)(Storage*, Storage::Handle);
  void (*free_directly)(Storage*, Storage::Handle);
  void (*release_all)(Storage*, mxnet::Context);
  const void* destructors[2];
};

StorageFunctions stock_storage;
thread_local size_t overwritten_bytes = 0;
thread_local bool wants_workspace = false;

// For the tests: every block that we hand out holds NaN, in any floating-point dtype.
const bool kIsPoisoned = dmlc::GetEnv("_MXOP_POISON", false);

bool IsOnCpu(mxnet::Context context) { return context.dev_type == mxnet::Context::kCPU; }

// Stock sees every request, so that its profiler counts what it did. A fresh block costs little
// until it is touched.
void AllocateFromPool(Storage* storage, Storage::Handle* handle) {
  stock_storage.allocate(storage, handle);
  void* const fresh = handle->dptr;
  const size_t bytes = handle->size, written = std::min(overwritten_bytes, bytes);
  if (!IsOnCpu(handle->ctx) || written == 0) return;
  if (bytes >= kLeastPooledBytes)
    handle->dptr = memory_pool->Exchange(fresh, bytes, wants_workspace);
  if (kIsPoisoned) std::memset(handle->dptr, 0xff, bytes);
  // A graph's later operators may use more of the block than its first.
  if (kIsPoisoned || handle->dptr != fresh) {
    std::memset(static_cast<char*>(handle->dptr) + written, 0, bytes - written);
  }
}

template <auto kFree>
void FreeToPool(Storage* storage, Storage::Handle handle) {
  if (IsOnCpu(handle.ctx) && handle.size >= kLeastPooledBytes && memory_pool->Keep(handle.dptr)) {
    handle.dptr = std::malloc(1);
  }
  (stock_storage.*kFree)(storage, handle);
}

void EmptyPool(Storage* storage, mxnet::Context context) {
  if (IsOnCpu(context)) memory_pool->Empty();
  stock_storage.release_all(storage, context);
}

}  // namespace

Overwriting::Overwriting(size_t bytes, bool is_workspace) {
  overwritten_bytes = bytes, wants_workspace = is_workspace;
}

Overwriting::~Overwriting() { overwritten_bytes = 0; }

void PoolCpuMemory() {
  memory_pool = new MemoryPool;
  // Another thread may have held the lock. Stock frees the blocks that the new pool does not know.
  pthread_atfork(nullptr, nullptr, [] { memory_pool = new MemoryPool; });
  static const abi::VirtualTable<StorageFunctions> table(
      Storage::Get(), [](StorageFunctions& functions) {
        stock_storage = functions;
        functions.allocate = AllocateFromPool;
        functions.free = FreeToPool<&StorageFunctions::free>;
        functions.free_directly = FreeToPool<&StorageFunctions::free_directly>;
        functions.release_all = EmptyPool;
      });
  table.GiveTo(Storage::Get());
}

}  // namespace mxop

// What the pool holds now, or else the most that it has held.
extern "C" int64_t mxop_idle_bytes(int at_most) {
  return mxop::memory_pool ? mxop::memory_pool->IdleBytes(at_most) : 0;
}
