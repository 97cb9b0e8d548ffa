// Launches the kernels of device/sweep.h for one pass.
#pragma once

#include "core/visit.h"
#include "src_cuda/device/sweep.h"
#include "src_cuda/plan.h"
#include "src_cuda/stream.h"

namespace mxop::cuda {

// Working in place is safe, but an input that overlaps the output in part is not.
inline Scratch::Part<char> RoomForCopy(const void* input, const Operands& operands,
                                       Scratch& scratch) {
  const int64_t bytes = operands.view.size() * SizeOf(operands.dtype);
  const Output out = operands.out;
  const bool needed =
      input && out.wanted() && input != out.data && Overlap(input, bytes, out.data, bytes);
  return scratch.Add<char>(needed ? bytes : 0);
}

// It takes two steps, so that a caller can use parts of the same scratch for its pass. The view
// must have channels. Inputs may overlap the output in any way.
template <class T, class Pass>
class SweepLauncher {
 public:
  SweepLauncher(const Operands& operands, const Stream& stream, Scratch& scratch)
      : operands_(operands),
        stream_(stream),
        scratch_(scratch),
        plan_(PlanSweep(Channels(operands.view), kPackLanes<T>, AllAligned(), kSums > 0,
                        !operands.weights.gamma)),
        parts_(kSums > 0 ? int64_t(plan_.splits) * plan_.fold : 1),
        x_copy_(RoomForCopy(operands.x, operands, scratch)),
        dy_copy_(RoomForCopy(operands.dy == operands.x ? nullptr : operands.dy, operands, scratch)),
        sums_(PerChannel<A>(parts_ * kSums)),
        factors_(PerChannel<A>(Formula::kFactors + 1)),
        slow_(PerChannel<bool>(1)) {}

  void Launch(const Pass& pass) const {
    Operands operands = operands_;
    operands.x = scratch_.CopyOf(operands_.x, x_copy_);
    operands.dy =
        operands_.dy == operands_.x ? operands.x : scratch_.CopyOf(operands_.dy, dy_copy_);
    const TheJob job(operands, pass);
    if (plan_.across) {
      plan_.aligned ? LaunchJob<true, true>(job) : LaunchJob<true, false>(job);
    } else {
      plan_.aligned ? LaunchJob<false, true>(job) : LaunchJob<false, false>(job);
    }
  }

 private:
  using A = Compute<T>;
  using TheJob = Job<T, Pass>;
  using Formula = typename TheJob::Formula;
  static constexpr int kSums = Formula::kSums;

  bool AllAligned() const {
    return IsAligned(operands_.x) && IsAligned(operands_.dy) && IsAligned(operands_.out.data) &&
           IsAligned(operands_.weights.gamma) && IsAligned(operands_.weights.beta);
  }

  template <class Value>
  Scratch::Part<Value> PerChannel(int64_t count) const {
    return scratch_.Add<Value>(parts_ > 1 ? count * operands_.view.channels() : 0);
  }

  template <bool kAcross, bool kAligned>
  void LaunchJob(const TheJob& job) const {
    const int64_t blocks = int64_t(plan_.tiles) * plan_.splits;
    if (parts_ == 1) return stream_.Launch(blocks, Sweep<TheJob, kAcross, kAligned>{job, plan_});
    if constexpr (kSums > 0) {
      const Handover<A> handover{scratch_.At(sums_), scratch_.At(factors_), scratch_.At(slow_)};
      const Teams teams = PlanSolve(job.channels.count, parts_);
      stream_.Launch(blocks, SumSplits<TheJob, kAcross, kAligned>{job, plan_, handover});
      stream_.Launch(DivideUp(job.channels.count, teams.count()),
                     SolveSplits<TheJob>{job, teams, parts_, handover});
      if (job.out)
        stream_.Launch(blocks, MapSplits<TheJob, kAcross, kAligned>{job, plan_, handover});
    }
  }

  const Operands& operands_;
  const Stream& stream_;
  Scratch& scratch_;
  const Plan plan_;
  const int64_t parts_;  // the partial sums of each channel
  const Scratch::Part<char> x_copy_, dy_copy_;
  const Scratch::Part<A> sums_, factors_;
  const Scratch::Part<bool> slow_;
};

template <class T, class Pass>
void LaunchSweep(const Operands& operands, const Pass& pass, const Stream& stream) {
  if (operands.view.channels() == 0) return;
  Scratch scratch(stream);
  SweepLauncher<T, Pass>(operands, stream, scratch).Launch(pass);
}

}  // namespace mxop::cuda
