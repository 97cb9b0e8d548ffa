#include "src_cuda/selftest/results.h"

#include <cstdio>
#include <stdexcept>

namespace mxop::cuda {

TestResults& TestResults::Of(const Gpu& gpu, const SelfTest& test) {
  static std::mutex mutex;
  static auto& all = *new std::map<std::pair<const Gpu*, const SelfTest*>, TestResults*>;
  const std::lock_guard lock(mutex);
  TestResults*& results = all[{&gpu, &test}];
  if (!results) results = new TestResults(test);
  return *results;
}

bool TestResults::Allows(const Launches& launches, const Stream& stream) {
  const std::lock_guard lock(mutex_);
  if (failed_) return false;
  try {
    for (const Launched& launch : launches) {
      if (turned_down_.Has(launch)) return false;
    }
    for (const Launched& launch : launches) {
      if (!allowed_.Has(launch) && !Examine(launch, launches, stream)) return false;
    }
    return true;
  } catch (const std::exception& error) {
    Fail(stream.gpu, error.what());
    return false;
  }
}

void TestResults::Fail(const Gpu& gpu, const std::string& cause) {
  if (failed_.exchange(true)) return;
  std::fprintf(stderr, "mxop: on gpu(%d), stock MXNet's kernels stay in use for %s, since %s\n",
               gpu.ordinal, test_.operators, cause.c_str());
}

bool TestResults::Examine(const Launched& launch, const Launches& company, const Stream& stream) {
  if (cases_.empty()) cases_ = TestCase::AllOf(test_, stream);
  const TestCase* closest = nullptr;
  int most_shared = 0;
  for (const TestCase& test_case : cases_) {
    int shared = 0;
    for (const Launched& other : company) shared += test_case.launches().Has(other);
    if (shared > most_shared && test_case.launches().Has(launch))
      closest = &test_case, most_shared = shared;
  }
  if (closest && Passes(*closest, stream)) {
    for (const Launched& passed : closest->launches()) allowed_.Add(passed);
    return true;
  }
  bool has_another_way = false;
  for (const Launched& other : company) {
    if (!other.kernel) turned_down_.Add(other), has_another_way = true;
  }
  if (has_another_way) return false;
  throw std::runtime_error("no self-test reaches " + launch.Name());
}

// False if cuDNN turns the test case down.
bool TestResults::Passes(const TestCase& test_case, const Stream& stream) const {
  Gpu& gpu = stream.gpu;
  const auto passed = [&](const std::string& outcome, const std::string& when) {
    if (outcome == kPassed || outcome == kUnsupported) return outcome == kPassed;
    throw std::runtime_error("a self-test " + outcome + when + ". It ran:" + test_case.Names());
  };
  const std::string key = gpu.identity() + test_.operators + test_case.Names();
  const std::optional<std::string> kept = gpu.cache.Read(key);
  if (kept &&
      !passed(*kept, ", in an earlier process (to try again, delete " + gpu.cache.path() + ")")) {
    return false;
  }
  // Even after a pass that was kept: a kernel that cannot be had must not stop an operator midway.
  for (const Launched& launch : test_case.launches()) {
    if (launch.kernel) gpu.Function(*launch.kernel);
  }
  if (kept) return true;
  const std::string outcome = test_case.Outcome(stream);
  gpu.cache.Write(key, outcome);
  return passed(outcome, "");
}

}  // namespace mxop::cuda
