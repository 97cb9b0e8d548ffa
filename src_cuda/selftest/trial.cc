#include "src_cuda/selftest/trial.h"

#include <algorithm>
#include <exception>
#include <utility>

namespace mxop::cuda {
namespace {

// Adds up what the script's passes launch, and the most scratch that one takes.
Fixture Rehearsed(const Script& script, const Variant& variant, const Stream& stream,
                  Rehearsal& all) {
  const auto rehearse = [&all](const Work& work, const std::function<void()>&) {
    const Rehearsal one = Queue::Rehearse(work);
    all.scratch_bytes = std::max(all.scratch_bytes, one.scratch_bytes);
    for (const Launched& launch : one.launches) all.launches.Add(launch);
  };
  Fixture fixture(variant, stream, reinterpret_cast<void*>(kNowhere / 2), rehearse);
  script.play(fixture);
  return fixture;
}

}  // namespace

std::vector<Trial> Trial::AllOf(const Script& script, const Stream& stream) {
  std::vector<Trial> trials;
  for (std::optional<Variant> variant = Variant(); variant;) {
    Rehearsal rehearsal;
    const Fixture fixture = Rehearsed(script, *variant, stream, rehearsal);
    const Variant played = *std::exchange(variant, fixture.NextVariant());
    if (rehearsal.launches.empty()) continue;
    auto alike = trials.begin();
    while (alike != trials.end() && alike->launches_ != rehearsal.launches) ++alike;
    Trial& trial =
        alike != trials.end() ? *alike : trials.emplace_back(Trial(script, rehearsal.launches));
    trial.variants_.push_back(played);
  }
  return trials;
}

std::string Trial::Names() const {
  std::string names;
  for (const Launched& launch : launches_) names += "\n  " + launch.Name();
  return names;
}

std::string Trial::Outcome(const Stream& stream) const {
  for (const Variant& variant : variants_) {
    if (std::string outcome = OutcomeOf(variant, stream); outcome != kPassed) return outcome;
  }
  return kPassed;
}

std::string Trial::OutcomeOf(const Variant& variant, const Stream& stream) const {
  const auto play = [&](void* memory, Fixture::Player player) {
    Fixture fixture(variant, stream, memory, std::move(player));
    script_->play(fixture);
  };
  const Driver& driver = stream.gpu.driver;
  Rehearsal rehearsal;
  const Fixture arrays = Rehearsed(*script_, variant, stream, rehearsal);
  const size_t bytes = arrays.bytes() + rehearsal.scratch_bytes;
  std::string of_cpu(bytes, '\xff'), of_gpu(arrays.bytes(), 0);  // what nothing writes is NaN
  arrays.Fill(of_cpu.data());

  char* const memory = static_cast<char*>(stream.workspace(bytes));
  driver.Check(driver.cuMemcpyHtoDAsync_v2(memory, of_cpu.data(), bytes, stream.handle),
               "copy a trial's input");
  // So that a fault of earlier work is not taken for ours.
  driver.Check(driver.cuStreamSynchronize(stream.handle), "finish earlier work");

  bool supported = true;
  std::exception_ptr error;
  try {
    play(memory, [&](const Work& work, const std::function<void()>&) {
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
               "copy a trial's results");
  driver.Check(driver.cuStreamSynchronize(stream.handle), "copy a trial's results");

  play(of_cpu.data(), [](const Work&, const std::function<void()>& on_cpu) { on_cpu(); });
  return arrays.Difference(of_gpu.data(), of_cpu.data()).value_or(kPassed);
}

}  // namespace mxop::cuda
