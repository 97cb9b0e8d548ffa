// Counts what mxop did for a program, for `mxop run --report` and mxop.status().
//
// Any thread may count at any time, and a forked worker counts along with its parent. Each distinct
// text takes a line of the report, so none should hold a shape or a node's name.
#pragma once

#include <atomic>
#include <cstdint>
#include <string>

// Each adds one. They have C linkage, so that Python can call them by name or by address.
extern "C" {

// mxop served a call of `name`, such as "Trainer.step".
void mxop_count_ran(const char* name);

// A call went to stock. `reason` completes "because ...", as in "an array is sparse".
void mxop_count_stock(const char* name, const char* reason);

// One place in a graph was fused, such as "BatchNorm + relu".
void mxop_count_fused(const char* pattern);
}

namespace mxop {

// The counts of one kernel. It finds its line once, so a served call costs one atomic addition.
class Usage {
 public:
  explicit Usage(std::string name);

  // What has been counted on this thread since the profile last cleared it. A fused layer that runs
  // stock's kernel sets both.
  struct Latest {
    bool was_served;
    const char* stock_reason;
  };
  static inline thread_local Latest latest = {};

  // Takes the reason why the call went to stock, or null if mxop served it. The text must last.
  void Count(const char* stock_reason) const {
    if (stock_reason) return CountStock(latest.stock_reason = stock_reason);
    latest.was_served = true;
    ran_.fetch_add(1, std::memory_order_relaxed);
  }

  const std::string& name() const { return name_; }

 private:
  void CountStock(const char* reason) const;

  const std::string name_;
  std::atomic<uint64_t>& ran_;
};

}  // namespace mxop
