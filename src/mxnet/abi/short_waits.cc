#include "mxnet/abi/short_waits.h"

#include <immintrin.h>
#include <sched.h>

#include <algorithm>
#include <atomic>
#include <chrono>

#include "mxnet/abi/engine.h"
#include "mxnet/abi/spin_count.h"

namespace mxop {
namespace {

using namespace std::chrono_literals;
using abi::EngineFunctions;
using Clock = std::chrono::steady_clock;
using Job = EngineFunctions::Job;

constexpr auto kLongestWait = 100us, kLongestLinger = 200us;
constexpr auto kLingeringAfterAWait = 2ms;
// A job is counted so long before it is queued, and freeing an array is a job that never is.
constexpr auto kQueueing = 2us;
constexpr int kMostSkippedWaits = 255;

EngineFunctions stock;
// A thread that spins on the other's core would keep it from running.
std::atomic<int> core_of_caller = -1, core_of_worker = -1;
std::atomic<Clock::time_point> lingers_until;

template <class Condition>
bool SpinUntil(Condition holds, Clock::duration limit) {
  for (const Clock::time_point end = Clock::now() + limit; !holds(); _mm_pause()) {
    if (Clock::now() > end) return false;
  }
  return true;
}

// Each failure doubles the number of waits that then go straight to sleep.
template <class Condition>
void SpinBeforeSleeping(Condition is_done) {
  thread_local int skipped = 0, to_skip = 0;
  if (is_done() || skipped++ < to_skip) return;
  core_of_caller = sched_getcpu();
  const bool has_succeeded =
      MaySpin() && core_of_caller != core_of_worker && SpinUntil(is_done, kLongestWait);
  skipped = 0, to_skip = has_succeeded ? 0 : std::min(2 * to_skip + 1, kMostSkippedWaits);
  lingers_until = has_succeeded ? Clock::now() + kLingeringAfterAWait : Clock::time_point();
}

// Keeps the worker awake for the next job.
void Linger() {
  const auto is_idle = [] { return abi::PendingJobs() == 0; };
  if (!is_idle()) return;
  core_of_worker = sched_getcpu();
  if (core_of_worker == core_of_caller || Clock::now() > lingers_until.load()) return;
  SpinUntil([&] { return !is_idle() && !SpinUntil(is_idle, kQueueing); }, kLongestLinger);
}

void Edit(EngineFunctions& functions) {
  functions.new_operator = [](mxnet::Engine* engine, Job job, auto& read, auto& written,
                              mxnet::FnProperty property, const char* name, bool waits) {
    if (property == mxnet::FnProperty::kNormal) {
      job = abi::ForMxnetOnce<Job>(
          [own = abi::FromMxnet(std::move(job))](mxnet::RunContext on, auto finish) {
            own(on, finish);  // which may free this closure
            if (on.ctx.dev_mask() == mshadow::cpu::kDevMask) Linger();
          });
    }
    return stock.new_operator(engine, std::move(job), read, written, property, name, waits);
  };
  functions.wait_for_variable = [](mxnet::Engine* engine, mxnet::engine::VarHandle variable) {
    SpinBeforeSleeping([=] { return abi::IsReadable(variable); });
    stock.wait_for_variable(engine, variable);
  };
  functions.wait_for_all = [](mxnet::Engine* engine) {
    SpinBeforeSleeping([] { return abi::PendingJobs() == 0; });
    stock.wait_for_all(engine);
  };
}

}  // namespace

void ShortenWaits() {
  static std::atomic<bool> is_done = false;
  if (!is_done && MaySpin() && abi::HasThreadedEngine() && !is_done.exchange(true))
    abi::EditEngine(stock, Edit);
}

}  // namespace mxop
