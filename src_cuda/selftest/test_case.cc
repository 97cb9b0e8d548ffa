#include "src_cuda/selftest/test_case.h"

#include <algorithm>
#include <exception>
#include <utility>

namespace mxop::cuda {
namespace {

// Adds up what the self-test's passes launch, and the most scratch that one takes.
Fixture DryRunCase(const SelfTest& test, const Variant& variant, const Stream& stream,
                   DryRun& all) {
  const auto add_dry_run = [&all](const Work& work, const std::function<void()>&) {
    const DryRun one = Queue::DryRunOf(work);
    all.scratch_bytes = std::max(all.scratch_bytes, one.scratch_bytes);
    for (const Launched& launch : one.launches) all.launches.Add(launch);
  };
  Fixture fixture(variant, stream, reinterpret_cast<void*>(kNowhere / 2), add_dry_run);
  test.run(fixture);
  return fixture;
}

}  // namespace

std::vector<TestCase> TestCase::AllOf(const SelfTest& test, const Stream& stream) {
  std::vector<TestCase> cases;
  for (std::optional<Variant> variant = Variant(); variant;) {
    DryRun dry_run;
    const Fixture fixture = DryRunCase(test, *variant, stream, dry_run);
    const Variant current = *std::exchange(variant, fixture.NextVariant());
    if (dry_run.launches.empty()) continue;
    auto alike = cases.begin();
    while (alike != cases.end() && alike->launches_ != dry_run.launches) ++alike;
    TestCase& test_case =
        alike != cases.end() ? *alike : cases.emplace_back(TestCase(test, dry_run.launches));
    test_case.variants_.push_back(current);
  }
  return cases;
}

std::string TestCase::Names() const {
  std::string names;
  for (const Launched& launch : launches_) names += "\n  " + launch.Name();
  return names;
}

std::string TestCase::Outcome(const Stream& stream) const {
  for (const Variant& variant : variants_) {
    if (std::string outcome = OutcomeOf(variant, stream); outcome != kPassed) return outcome;
  }
  return kPassed;
}

std::string TestCase::OutcomeOf(const Variant& variant, const Stream& stream) const {
  const auto run = [&](void* memory, Fixture::Runner runner) {
    Fixture fixture(variant, stream, memory, std::move(runner));
    test_->run(fixture);
  };
  const Driver& driver = stream.gpu.driver;
  DryRun dry_run;
  const Fixture arrays = DryRunCase(*test_, variant, stream, dry_run);
  const size_t bytes = arrays.bytes() + dry_run.scratch_bytes;
  std::string of_cpu(bytes, '\xff'), of_gpu(arrays.bytes(), 0);  // what nothing writes is NaN
  arrays.Fill(of_cpu.data());

  char* const memory = static_cast<char*>(stream.workspace(bytes));
  driver.Check(driver.cuMemcpyHtoDAsync_v2(memory, of_cpu.data(), bytes, stream.handle),
               "copy a self-test's input");
  // So that a fault of earlier work is not taken for ours.
  driver.Check(driver.cuStreamSynchronize(stream.handle), "finish earlier work");

  bool supported = true;
  std::exception_ptr error;
  try {
    run(memory, [&](const Work& work, const std::function<void()>&) {
      supported = supported && Queue::Run(work, stream, memory + arrays.bytes());
    });
  } catch (const std::runtime_error&) {
    error = std::current_exception();  // it may only echo the fault of an earlier kernel
  }
  if (const int status = driver.cuStreamSynchronize(stream.handle)) {
    return "ended with CUDA error " + std::to_string(status);
  }
  if (error) std::rethrow_exception(error);
  if (!supported) return kUnsupported;
  driver.Check(driver.cuMemcpyDtoHAsync_v2(of_gpu.data(), memory, of_gpu.size(), stream.handle),
               "copy a self-test's results");
  driver.Check(driver.cuStreamSynchronize(stream.handle), "copy a self-test's results");

  run(of_cpu.data(), [](const Work&, const std::function<void()>& on_cpu) { on_cpu(); });
  return arrays.Difference(of_gpu.data(), of_cpu.data()).value_or(kPassed);
}

}  // namespace mxop::cuda
