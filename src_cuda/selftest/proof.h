// What one script has shown on one card. A kernel, or a way of calling cuDNN, serves only after a
// trial in which it gave the CPU's results. After one failure, the script's operators are not
// served.
#pragma once

#include <atomic>
#include <mutex>

#include "src_cuda/selftest/trial.h"

namespace mxop::cuda {

class Proof {
 public:
  // Lasts until the process ends.
  static Proof& Of(const Gpu& gpu, const Script& script);

  bool failed() const { return failed_; }

  // Whether these launches may go ahead. For those that are new it holds trials, unless the disk
  // has their outcomes. A way of calling cuDNN that is turned down is no failure, but is not
  // admitted.
  bool Admits(const Launches& launches, const Stream& stream);

  // Says so on standard error, the first time.
  void Fail(const Gpu& gpu, const std::string& cause);

 private:
  explicit Proof(const Script& script) : script_(script) {}

  // These throw if a trial fails.
  bool Examine(const Launched& launch, const Launches& company, const Stream& stream);
  bool Passes(const Trial& trial, const Stream& stream) const;

  const Script& script_;
  std::atomic<bool> failed_ = false;
  std::mutex mutex_;
  std::vector<Trial> trials_;
  Launches admitted_;
  Launches turned_down_;
};

}  // namespace mxop::cuda
