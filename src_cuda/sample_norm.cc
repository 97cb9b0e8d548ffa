#include "src_cuda/device/group_norm.h"
#include "src_cuda/kernels.h"
#include "src_cuda/sweep.h"
#include "src_cuda/visit.h"

namespace mxop::cuda {
namespace {

template <class T>
void Merge(const GradientShare* shares, int64_t parts, int64_t parameters, Output dgamma,
           Output dbeta, const Stream& stream) {
  if (parameters == 0) return;
  const Teams teams = PlanSolve(parameters, parts);
  stream.Launch(DivideUp(parameters, teams.count()),
                MergeShares<T>{shares, parts, parameters, teams, dgamma, dbeta});
}

template <class T>
void WriteZeros(int64_t count, Output first, Output second, const Stream& stream) {
  Merge<T>(nullptr, 0, count, first, second, stream);
}

template <class T>
void ForwardByGroup(const SampleNormArgs& args, const Stream& stream) {
  const SampleNormArgs first = WithoutOutput(args);
  const int64_t count = args.operands.view.channels(), groups = count / args.group_size;
  Scratch scratch(stream);
  const SweepLauncher<T, SampleNormMoments<T>> sum(first.operands, stream, scratch);
  const SweepLauncher<T, MapOnly<AffineFormula<const AffineChannel*>>> map(args.operands, stream,
                                                                           scratch);
  const auto instances = scratch.Add<InstanceMoments>(count);
  const auto affine = scratch.Add<AffineChannel>(count);
  sum.Launch(SampleNormMoments<T>(first, scratch.At(instances)));
  stream.Launch(DivideUp(groups, kBlock), MergeGroupsForward<T>{groups,
                                                                args.group_size,
                                                                scratch.At(instances),
                                                                {args.gamma, args.parameters},
                                                                {args.beta, args.parameters},
                                                                static_cast<T*>(args.mean),
                                                                static_cast<T*>(args.spread),
                                                                scratch.At(affine)});
  if (args.operands.out.wanted()) map.Launch({{scratch.At(affine)}});
}

template <class T>
void BackwardByGroup(const SampleNormArgs& args, const Stream& stream) {
  const SampleNormArgs first = WithoutOutput(args);
  const int64_t count = args.operands.view.channels(), groups = count / args.group_size;
  const double size = args.operands.view.channel_size();
  Scratch scratch(stream);
  const SweepLauncher<T, SampleNormGradient<T>> sum(first.operands, stream, scratch);
  const SweepLauncher<T, MapOnly<InstanceGradientFormula>> map(args.operands, stream, scratch);
  const auto instances = scratch.Add<InstanceMoments>(count);
  const auto shares = scratch.Add<GradientShare>(count);
  const auto factors = scratch.Add<InstanceGradient>(count);
  sum.Launch({{{nullptr, args.parameters}, args.eps, size},
              scratch.At(shares),
              nullptr,
              scratch.At(instances)});
  stream.Launch(DivideUp(groups, kBlock), MergeGroupsBackward<T>{groups,
                                                                 args.group_size,
                                                                 scratch.At(instances),
                                                                 {args.gamma, args.parameters},
                                                                 size,
                                                                 scratch.At(shares),
                                                                 scratch.At(factors)});
  if (args.operands.out.wanted()) map.Launch({{scratch.At(factors)}});
  if (!args.wants_sums()) return;
  Merge<T>(scratch.At(shares), count / args.parameters, args.parameters, args.dgamma, args.dbeta,
           stream);
}

template <class T>
void Forward(const SampleNormArgs& args, const Stream& stream) {
  if (args.group_size) return ForwardByGroup<T>(args, stream);
  const View view = args.operands.view;
  if (view.size() > 0) return LaunchSweep<T>(args.operands, SampleNormMoments<T>(args), stream);
  WriteZeros<T>(view.channels(), {args.mean, Request::kWrite}, {args.spread, Request::kWrite},
                stream);
}

template <class T>
void Backward(const SampleNormArgs& args, const Stream& stream) {
  if (args.group_size) return BackwardByGroup<T>(args, stream);
  const Operands& operands = args.operands;
  const int64_t bytes = operands.view.size() * sizeof(T), parameters = args.parameters;
  if (bytes == 0) return WriteZeros<T>(parameters, args.dgamma, args.dbeta, stream);
  const Channels channels(operands.view);
  const bool by_weight = args.wants_sums() && operands.weights.gamma;
  const Teams teams = PlanWeightSums(parameters, channels);
  const int64_t parts =
      by_weight ? DivideUp(channels.count, kMostSteps * teams.size()) : channels.count / parameters;

  Scratch scratch(stream);
  const SweepLauncher<T, SampleNormGradient<T>> sweep(operands, stream, scratch);
  const auto shares = scratch.Add<GradientShare>(args.wants_sums() ? parts * parameters : 0);
  const auto standardizers = scratch.Add<Standardizer<Compute<T>>>(by_weight ? channels.count : 0);
  // SumByWeight reads the inputs after the output is written.
  const auto room_to_keep = [&](const void* input) {
    const bool overwritten =
        operands.out.wanted() && Overlap(input, bytes, operands.out.data, bytes);
    return scratch.Add<char>(by_weight && overwritten ? bytes : 0);
  };
  const auto x_copy = room_to_keep(operands.x), dy_copy = room_to_keep(operands.dy);
  const T* x = static_cast<const T*>(scratch.CopyOf(operands.x, x_copy));
  const T* dy = static_cast<const T*>(scratch.CopyOf(operands.dy, dy_copy));

  sweep.Launch({{{args.gamma, parameters}, args.eps, double(channels.size())},
                by_weight ? nullptr : scratch.At(shares),
                scratch.At(standardizers),
                nullptr});
  if (by_weight) {
    const unsigned tiles = DivideUp(parameters, teams.count());
    stream.Launch(tiles * parts, SumByWeight<T>{channels, x, dy, scratch.At(standardizers), teams,
                                                tiles, scratch.At(shares)});
  }
  if (!args.wants_sums()) return;
  Merge<T>(scratch.At(shares), parts, parameters, args.dgamma, args.dbeta, stream);
}

}  // namespace

void SampleNormForward(const SampleNormArgs& args, const Stream& stream) {
  VisitGpuFloat(args.operands.dtype,
                [&](auto element) { Forward<decltype(element)>(args, stream); });
}

void SampleNormBackward(const SampleNormArgs& args, const Stream& stream) {
  if (!args.operands.out.wanted() && !args.wants_sums()) return;
  VisitGpuFloat(args.operands.dtype,
                [&](auto element) { Backward<decltype(element)>(args, stream); });
}

}  // namespace mxop::cuda
