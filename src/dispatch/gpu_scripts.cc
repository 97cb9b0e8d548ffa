// What each operator plays in its trials on a card (src_cuda/selftest). A kernel of ops/all.h needs
// a script, and a line in ScriptOf. The tests name any GPU kernel that no variant launches.
#include "dispatch/gpu.h"
#include "src_cuda/backend/clip.h"

namespace mxop::cuda {
namespace {

void PlayKernel(Fixture& fixture, int index, const void* args) {
  const Work through_cudnn = ThroughCudnn(index, args, fixture.stream);
  fixture.Play(through_cudnn ? through_cudnn : OwnWork(index, args),
               [=] { cpu::ActiveKernels().run(index, args, 1); });
}

template <class Kernel>
void Play(Fixture& fixture, const typename Kernel::Args& args) {
  PlayKernel(fixture, kIndexOf<Kernel>, &args);
}

void PlayL2Normalization(Fixture& fixture) {
  const DType dtype = fixture.AnyFloat();
  const View view = fixture.BySample(dtype);
  const Operands forward = fixture.Forward(dtype, view);
  Play<L2NormalizationForward>(fixture,
                               {forward, 1e-10, fixture.Parameters(dtype, view.channels())});
  Play<L2NormalizationBackward>(fixture,
                                {fixture.Backward(forward, Request::kAdd), 1e-10, nullptr});
}

void PlayBatchNorm(Fixture& fixture) {
  const DType dtype = fixture.AnyFloat(), statistic = ComputeDType(dtype);
  const View view = fixture.ByAxis(dtype);
  const int64_t channels = view.channels();
  BatchNormArgs args{};
  args.operands = fixture.Forward(dtype, view);
  args.eps = 1e-5, args.momentum = 0.75;
  args.frozen = fixture.Either();
  args.unbiased = args.cudnn = fixture.Either();
  args.gamma = fixture.Parameters(statistic, channels);
  args.beta = fixture.Parameters(statistic, channels);
  args.moving_mean = fixture.Data(statistic, {1, channels});
  for (void** array : {&args.moving_var, &args.mean, &args.invstd}) {
    *array = fixture.Parameters(statistic, channels);
  }
  Play<BatchNormForward>(fixture, args);

  // Only cuDNN has other kernels for adding, and only frozen statistics for dx alone.
  const bool may_write = args.cudnn && !args.frozen;
  args.operands = fixture.Backward(args.operands, may_write ? fixture.WriteOrAdd() : Request::kAdd);
  if (!args.frozen || args.cudnn || !fixture.Either()) {
    args.dgamma = fixture.Result(statistic, channels);
    args.dbeta = fixture.Result(statistic, channels, Request::kAdd);
  }
  if (!args.frozen && !args.cudnn) Play<BatchNormUpdate>(fixture, args);
  Play<BatchNormBackward>(fixture, args);
}

void PlaySampleNorm(Fixture& fixture) {
  enum Gamma { kForEachElement, kForEachChannel, kWithinGroups, kKinds };
  const DType dtype = fixture.AnyFloat();
  const int kind = fixture.Choose(kKinds);
  View view = fixture.BySample(dtype);
  // Only LayerNorm has lanes. The others are read across when a channel is one element.
  if (kind != kForEachElement && view.lanes > 1) {
    if (kind == kForEachChannel || view.inner > 1000) return;
    view = {1, view.lanes * 5, 1, 1};
  }
  SampleNormArgs args{};
  args.operands = fixture.Forward(dtype, view);
  args.eps = 1e-5;
  args.parameters = kind == kForEachElement ? view.inner : view.channels();
  args.group_size = kind != kWithinGroups ? 0 : view.inner == 1 ? 5 : 2;
  const bool is_weighted = kind == kForEachElement;
  (is_weighted ? args.operands.weights.gamma : args.gamma) =
      fixture.Parameters(dtype, args.parameters);
  (is_weighted ? args.operands.weights.beta : args.beta) =
      fixture.Parameters(dtype, args.parameters);
  args.mean = fixture.Parameters(dtype, view.channels());
  args.spread = fixture.Parameters(dtype, view.channels());
  Play<SampleNormForward>(fixture, args);

  args.operands = fixture.Backward(args.operands, Request::kWrite);
  args.beta = args.operands.weights.beta = nullptr;
  args.dgamma = fixture.Result(dtype, args.parameters);
  args.dbeta = fixture.Result(dtype, args.parameters, Request::kAdd);
  Play<SampleNormBackward>(fixture, args);
}

// For as many as 8 channels, or one value for any number.
MeanStdLists Scaling(int64_t channels) {
  static constexpr double kMeans[] = {0.5, 0.25, 0, 0.75, 0.125, 1, 0.375, 0.625};
  static constexpr double kStds[] = {1.25, 2, 1, 1.5, 3, 1.125, 2.5, 1.75};
  const int64_t count = channels > int64_t(std::size(kMeans)) ? 1 : channels;
  return {kMeans, count, kStds, count};
}

void PlayNormalize(Fixture& fixture) {
  const DType dtype = fixture.AnyNumber();
  const View view = IsFloat(dtype) ? fixture.ByAxis(dtype) : View{2, 3, 99, 1};
  Play<Normalize>(fixture, {fixture.Forward(dtype, view), Scaling(view.channels())});
}

void PlayToTensor(Fixture& fixture) {
  constexpr int64_t kImages = 2, kPixels = 150, kChannels[] = {3, 6, 33};
  const DType dtype = fixture.AnyNumber();
  const int64_t channels = kChannels[fixture.Choose(std::size(kChannels))];
  const int64_t size = kImages * kPixels * channels;
  const MeanStdLists scaling = fixture.Either() ? Scaling(channels) : MeanStdLists();
  const void* image = fixture.Parameters(dtype, size, IsFloat(dtype) ? 100 : 1);
  Play<Transpose>(fixture, {false, dtype, kImages, kPixels, channels, image,
                            fixture.Result(DType::kFloat32, size), scaling});
  const void* gradient = fixture.Parameters(DType::kFloat32, size, 16 * kPixelMax);
  Play<Transpose>(fixture, {true, dtype, kImages, kPixels, channels, gradient,
                            fixture.Result(dtype, size, Request::kAdd), scaling});
}

void PlaySoftmax(Fixture& fixture) {
  constexpr View kViews[] = {{1, 9, 70, 1}, {1, 2, 21, 37}, {1, 2, 4500, 1}, {1, 1, 600, 9}};
  const DType dtype = fixture.AnyFloat();
  const View view = kViews[fixture.Choose(std::size(kViews))];
  const int64_t size = view.size(), rows = view.channels();
  const bool is_log = fixture.Either();
  // These lie between 32 and 96, so they cut some rows short.
  const Lengths lengths{!is_log && view.inner == 70 ? fixture.Parameters(DType::kInt32, rows)
                                                    : nullptr};
  const void* x = fixture.Gradient(dtype, size);
  const Operands forward{dtype, view, x, x, fixture.Result(dtype, size)};
  Play<SoftmaxForward>(fixture, {{forward, dtype, lengths}, 0.5, is_log, {}});
  Operands backward = fixture.Backward(forward, Request::kAdd);
  backward.x = forward.out.data;
  const Output dlengths = lengths.values ? fixture.Result(DType::kInt32, rows) : Output();
  Play<SoftmaxBackward>(fixture, {{backward, dtype, lengths}, 0.5, is_log, dlengths});
}

// Its statistics are added to, and its axes reordered, only in the variants that copy.
template <class PlayPass>
void PlayReduction(Fixture& fixture, PlayPass play) {
  const DType dtype = fixture.AnyFloat();
  const bool copies = fixture.Either();
  const View view = copies ? View{1, 3, 20, 7} : fixture.ByAxis(dtype);
  ReductionArgs args{
      fixture.Forward(dtype, view), {4, {view.outer, view.groups, view.inner, 1}}, {}};
  if (copies) args.shape = {4, {4, 3, 5, 7}};
  args.operands.out = {};
  const Request request = copies ? Request::kAdd : Request::kWrite;
  for (Statistic& result : args.statistics) {
    result = {fixture.Result(dtype, view.channels(), request), dtype};
  }
  play(args);
  args.operands.out = fixture.Result(dtype, view.size(), request);
  // As large as a channel, or float16 could not tell the gradient from zero.
  for (Statistic& head : args.statistics) {
    head.array = {fixture.Parameters(dtype, view.channels(), view.channel_size())};
  }
  play(args);
}

void PlayNorm(Fixture& fixture) {
  const int order = 1 + fixture.Either();
  PlayReduction(fixture, [&](const ReductionArgs& args) { Play<Norm>(fixture, {args, order}); });
}

void PlayMoments(Fixture& fixture) {
  PlayReduction(fixture, [&](const ReductionArgs& args) { Play<MeanAndVariance>(fixture, args); });
}

void PlayClipping(Fixture& fixture) {
  const DType dtype = fixture.AnyFloat(), norm_dtype = ComputeDType(dtype);
  const int64_t sizes[] = {70'001 / SizeOf(dtype), 300};
  char* const second = static_cast<char*>(fixture.Gradient(dtype, sizes[1] + 1));
  const Span spans[] = {{dtype, fixture.Gradient(dtype, sizes[0]), sizes[0]},
                        {dtype, second + SizeOf(dtype), sizes[1]}};  // which is not aligned
  const ClipGlobalNormArgs args{spans, 2, 20};
  const Output norm = fixture.Result(norm_dtype, 1);
  fixture.Play(Clipping(args, norm_dtype, norm.data), [&] {
    const double value = cpu::ActiveKernels().clip_global_norm(args, 1);
    norm_dtype == DType::kFloat64 ? norm.Put<double>(0, value) : norm.Put<float>(0, value);
  });
}

template <class... Kernels>
bool IsOneOf(int index) {
  return ((index == kIndexOf<Kernels>) || ...);
}

}  // namespace

const Script kClippingScript{"clip_global_norm", PlayClipping};

const Script& ScriptOf(int index) {
  static constexpr struct {
    bool (*plays)(int index);
    Script script;
  } kScripts[] = {
      {IsOneOf<L2NormalizationForward, L2NormalizationBackward>,
       {"L2Normalization", PlayL2Normalization}},
      {IsOneOf<BatchNormForward, BatchNormBackward, BatchNormUpdate>, {"BatchNorm", PlayBatchNorm}},
      {IsOneOf<SampleNormForward, SampleNormBackward>,
       {"LayerNorm, InstanceNorm and GroupNorm", PlaySampleNorm}},
      {IsOneOf<Normalize>, {"normalize", PlayNormalize}},
      {IsOneOf<Transpose>, {"to_tensor", PlayToTensor}},
      {IsOneOf<SoftmaxForward, SoftmaxBackward>, {"softmax and log_softmax", PlaySoftmax}},
      {IsOneOf<Norm>, {"norm", PlayNorm}},
      {IsOneOf<MeanAndVariance>, {"moments", PlayMoments}},
  };
  for (const auto& [plays, script] : kScripts) {
    if (plays(index)) return script;
  }
  static constexpr Script kEmpty{"operators that have no script", [](Fixture&) {}};
  return kEmpty;
}

}  // namespace mxop::cuda
