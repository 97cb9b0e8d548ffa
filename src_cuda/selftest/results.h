// What one operator's self-test has shown on one device. A kernel, or a way of calling cuDNN,
// serves only after a test case in which it gave the CPU's results. After one failure, the operator
// is not served on that device.
#pragma once

#include <atomic>
#include <mutex>

#include "src_cuda/selftest/test_case.h"

namespace mxop::cuda {

class TestResults {
 public:
  // Lasts until the process ends.
  static TestResults& Of(const Gpu& gpu, const SelfTest& test);

  bool failed() const { return failed_; }

  // Whether these launches may go ahead. For those that are new it runs test cases, unless the
  // disk has their outcomes. A way of calling cuDNN that is turned down is no failure, but is not
  // allowed.
  bool Allows(const Launches& launches, const Stream& stream);

  // Says so on standard error, the first time.
  void Fail(const Gpu& gpu, const std::string& cause);

 private:
  explicit TestResults(const SelfTest& test) : test_(test) {}

  // These throw if a test case fails.
  bool Examine(const Launched& launch, const Launches& company, const Stream& stream);
  bool Passes(const TestCase& test_case, const Stream& stream) const;

  const SelfTest& test_;
  std::atomic<bool> failed_ = false;
  std::mutex mutex_;
  std::vector<TestCase> cases_;
  Launches allowed_;
  Launches turned_down_;
};

}  // namespace mxop::cuda
