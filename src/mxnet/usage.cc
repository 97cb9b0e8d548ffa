#include "mxnet/usage.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <map>

namespace mxop {
namespace {

enum class Kind { kUnwritten, kRan, kStock, kFused };  // as in mxop/_status.py

struct alignas(64) Line {
  std::atomic<uint64_t> count;
  std::atomic<Kind> kind;  // written last
  char name[116];
  char reason[256];
};

// It only grows, and has no lock that a killed worker could leave held. Two threads may so add the
// same line, and the reader sums them.
struct Table {
  static constexpr size_t kCapacity = 2048;

  std::atomic<size_t> taken;
  Line lines[kCapacity];
  Line overflow;

  size_t size() const { return std::min(taken.load(), kCapacity); }
};

// Shared, since a DataLoader's workers are forked, and run the image operators.
Table& MapTable() {
  static Table unshared;
  void* shared =
      mmap(nullptr, sizeof(Table), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  return shared == MAP_FAILED ? unshared : *static_cast<Table*>(shared);
}

Table& table = MapTable();

template <size_t kSize>
bool Holds(const char (&kept)[kSize], const char* text) {
  return std::strncmp(kept, text, kSize - 1) == 0;
}

std::atomic<uint64_t>& CountOf(Kind kind, const char* name, const char* reason = "") {
  for (size_t i = 0, size = table.size(); i < size; ++i) {
    Line& line = table.lines[i];
    if (line.kind == kind && Holds(line.name, name) && Holds(line.reason, reason)) {
      return line.count;
    }
  }
  const size_t index = table.taken++;
  if (index >= Table::kCapacity) return table.overflow.count;
  Line& line = table.lines[index];
  std::snprintf(line.name, sizeof line.name, "%s", name);
  std::snprintf(line.reason, sizeof line.reason, "%s", reason);
  line.kind = kind;
  return line.count;
}

}  // namespace

Usage::Usage(std::string name) : name_(std::move(name)), ran_(CountOf(Kind::kRan, name_.c_str())) {}

// Every call on a GPU comes here, and the table is too long to search each time.
void Usage::CountStock(const char* reason) const {
  thread_local std::map<std::pair<const void*, const void*>, std::atomic<uint64_t>*> known;
  std::atomic<uint64_t>*& count = known[{&ran_, reason}];
  if (!count) count = &CountOf(Kind::kStock, name_.c_str(), reason);
  count->fetch_add(1, std::memory_order_relaxed);
}

}  // namespace mxop

void mxop_count_ran(const char* name) { ++mxop::CountOf(mxop::Kind::kRan, name); }

void mxop_count_stock(const char* name, const char* reason) {
  ++mxop::CountOf(mxop::Kind::kStock, name, reason);
}

void mxop_count_fused(const char* pattern) { ++mxop::CountOf(mxop::Kind::kFused, pattern); }

// Returns the line's Kind, or -1 after the last. The rest is valid only for a written one.
extern "C" int mxop_usage_line(size_t index, const char** name, const char** reason,
                               uint64_t* count) {
  if (index >= mxop::table.size()) return -1;
  const mxop::Line& line = mxop::table.lines[index];
  const mxop::Kind kind = line.kind;
  *name = line.name;
  *reason = line.reason;
  *count = line.count;
  return int(kind);
}
