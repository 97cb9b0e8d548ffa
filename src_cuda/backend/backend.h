// The GPU's side of core/backend.h. It only queues work, and inputs may overlap the output in any
// way. Every pointer to an array is a device's.
#pragma once

#include "core/transpose.h"
#include "src_cuda/backend/plan.h"
#include "src_cuda/backend/rows.h"
#include "src_cuda/backend/visit.h"
#include "src_cuda/device/extended.h"
#include "src_cuda/device/gamma_beta_sums.h"
#include "src_cuda/device/mean_std.h"
#include "src_cuda/device/per_channel.h"
#include "src_cuda/device/sweep.h"
#include "src_cuda/runtime/queue.h"

namespace mxop::cuda {

// For repairs that take two kernels.
Repairs WithRoomForSums(Repairs repairs, int64_t channels, int sums, Queue& queue);

class Backend {
 public:
  template <class T>
  using Parameters = cuda::Parameters<T>;
  template <class T>
  using Results = cuda::Results<T>;
  template <class T>
  using Wide = std::conditional_t<std::is_same_v<T, double>, Extended, double>;
  using MeanStdTable = cuda::MeanStdTable;

  explicit Backend(Queue& queue) : queue_(queue) {}

  template <class Visitor>
  static void VisitFloat(DType dtype, Visitor&& visit) {
    VisitGpuFloat(dtype, visit);
  }

  template <class V>
  V* Allocate(int64_t count) {
    return queue_.Allocate<V>(count);
  }

  template <class T>
  static Parameters<T> Read(const void* values, int64_t period, int64_t, int missing) {
    return {values, period, missing};
  }

  MeanStdTable Upload(const MeanStdLists& lists);
  void DivideIntegers(const Operands& operands, const MeanStdTable& table);
  void Transpose(const TransposeArgs& args);

  template <class Task>
  void ForEach(int64_t count, const Task& task) {
    Launch(DivideUp(count, kBlock), cuda::ForEach<Task>{count, task});
  }

  template <class T, class Pass>
  void Sweep(const Operands& operands, const Pass& pass, const SweepOptions& options = {}) {
    if (operands.view.channels() == 0) return;
    if constexpr (std::is_same_v<typename decltype(Pass::formula)::Map, MapWeightedGradient>) {
      SweepWithGammaBetaSums<T>(operands, pass, options);
    } else {
      SweepChannels<T>(operands, pass);
    }
  }

  template <class Formula>
  void Rows(RowOperands operands, const Formula& formula) {
    Operands& arrays = operands.arrays;
    const auto bytes_in = [&](DType dtype) {
      return arrays.view.size() * VisitGpuFloat(dtype, [](auto element) { return sizeof element; });
    };
    const int64_t bytes = bytes_in(arrays.dtype), out_bytes = bytes_in(operands.out_dtype);
    if (bytes == out_bytes) {
      arrays = WithoutPartialOverlap(arrays);
    } else {
      arrays.x = Spared(arrays.x, bytes, arrays.out, out_bytes);
      arrays.dy = Spared(arrays.dy, bytes, arrays.out, out_bytes);
    }
    LaunchRows(operands, formula, queue_);
  }

  void Copy(const CopyArgs& args) {
    for (const DType dtype : {args.in_dtype, args.out_dtype}) VisitFloat(dtype, [](auto) {});
    Launch(DivideUp(args.size(), kBlock), CopyElements{args, args.size()});
  }

  template <class T>
  void SumShares(const GradientShare* shares, int64_t rows, int64_t columns, Output dgamma,
                 Output dbeta) {
    if (columns == 0) return;
    const Teams teams = PlanSolve(columns, rows);
    Launch(DivideUp(columns, teams.count()),
           MergeShares<T>{shares, rows, columns, teams, dgamma, dbeta});
  }

 private:
  template <class Task>
  void Launch(int64_t blocks, const Task& task) const {
    queue_.Launch(blocks, task);
  }

  // The input, or a copy if the output would overwrite it.
  const void* Spared(const void* input, int64_t bytes, Output out, int64_t out_bytes);

  // Working in place is safe, but an input that overlaps the output in part is not.
  Operands WithoutPartialOverlap(Operands operands);

  template <class Task, class Change>
  void LaunchTranspose(const TransposeArgs& args, const Change& change);

  template <class T, class Pass>
  void SweepChannels(const Operands& given, const Pass& pass) {
    const Job<T, Pass> job(WithoutPartialOverlap(given), pass);
    const bool aligned = IsAligned(job.x) && IsAligned(job.dy) && IsAligned(job.out) &&
                         IsAligned(job.gamma) && IsAligned(job.beta);
    constexpr bool kHasSums = decltype(Pass::formula)::Sums::kCount > 0;
    const Plan plan = PlanSweep(job.channels, kPackLanes<T>, aligned, kHasSums, !job.gamma);
    if (plan.across) {
      plan.aligned ? LaunchJob<true, true>(job, plan) : LaunchJob<true, false>(job, plan);
    } else {
      plan.aligned ? LaunchJob<false, true>(job, plan) : LaunchJob<false, false>(job, plan);
    }
  }

  template <bool kAcross, bool kAligned, class Job>
  void LaunchJob(const Job& job, const Plan& plan) {
    using A = Compute<typename Job::Element>;
    constexpr int kSums = Job::Formula::Sums::kCount, kFactors = Job::Formula::Map::kFactors;
    const int64_t blocks = int64_t(plan.tiles) * plan.splits, channels = job.channels.count;
    const int64_t parts = int64_t(plan.splits) * plan.fold;  // the partial sums of each channel
    if constexpr (kSums > 0) {
      if (parts > 1) {
        const Teams teams = PlanSolve(channels, parts);
        const int64_t planes = DivideUp(channels, teams.count());
        const Repairs repairs{teams.count(), PlanPortions(job.channels, planes, parts)};
        const Partials<A> partials{Allocate<A>(parts * kSums * channels),
                                   Allocate<A>((kFactors + 1) * channels),
                                   WithRoomForSums(repairs, channels, kSums, queue_)};
        const unsigned repair_blocks = planes * repairs.portions;
        Launch(blocks, SumSplits<Job, kAcross, kAligned>{job, plan, partials});
        Launch(repair_blocks, SolveSplits<Job>{job, teams, parts, partials});
        Launch(repair_blocks + (job.out ? blocks : 0),
               MapSplits<Job, kAcross, kAligned>{job, plan, partials, repair_blocks});
        return;
      }
    }
    Launch(blocks, cuda::Sweep<Job, kAcross, kAligned>{job, plan});
  }

  // The gradients of gamma and beta take a reading of their own, after the output is written.
  template <class T, class Pass>
  void SweepWithGammaBetaSums(const Operands& operands, const Pass& pass,
                              const SweepOptions& options) {
    using A = Compute<T>;
    const Channels channels(operands.view);
    if (!options.wants_gamma_beta_sums()) {
      return SweepChannels<T>(operands, Standardizing<A, Pass>{pass, nullptr});
    }
    const int64_t parameters = channels.size(), bytes = operands.view.size() * sizeof(T);
    const T* x = static_cast<const T*>(Spared(operands.x, bytes, operands.out, bytes));
    const T* dy = static_cast<const T*>(Spared(operands.dy, bytes, operands.out, bytes));
    auto* standardizers = Allocate<Standardizer<A>>(channels.count);
    SweepChannels<T>(operands, Standardizing<A, Pass>{pass, standardizers});

    const Teams teams = PlanGammaBetaSums(parameters, channels);
    const int64_t parts = DivideUp(channels.count, kMostSteps * teams.size());
    const unsigned tiles = DivideUp(parameters, teams.count());
    auto* shares = Allocate<GradientShare>(parts * parameters);
    Launch(tiles * parts, SumByParameter<T>{channels, x, dy, standardizers, teams, tiles, shares});
    SumShares<T>(shares, parts, parameters, options.dgamma, options.dbeta);
  }

  Queue& queue_;
};

}  // namespace mxop::cuda
