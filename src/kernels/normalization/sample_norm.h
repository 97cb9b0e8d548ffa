// LayerNorm, InstanceNorm and GroupNorm, which normalize parts of one sample by their own moments.
// Each such part is a channel of the view.
//
// y = u * gamma + beta, where u = (x - mean) / sqrt(var + eps)
// dbeta = sum(dy) and dgamma = sum(dy * u), over the elements that share a gamma
// dx = (w - mean(w) - u * mean(w * u)) / sqrt(var + eps), where w = dy * gamma
//
// The backward pass takes the moments again, in the same reading as its other sums. Those that the
// forward pass returns have the data's dtype, and in float16 they have lost too much.
#pragma once

#include "kernels/normalization/group_moments.h"

namespace mxop {

// All arrays have the data's dtype. LayerNorm's gamma and beta are the operands' GammaBeta.
struct SampleNormArgs {
  Operands operands;
  double eps;
  int64_t parameters;  // the length of gamma
  // Zero, or how many neighbouring channels of the view share their moments
  // (kernels/normalization/group_moments.h).
  int64_t group_size;

  // The other two operators: channel c takes element c % parameters.
  const void* gamma;
  const void* beta;

  // Forward only: one for each set of moments.
  void* mean;
  void* spread;  // sqrt(var + eps), or else var
  bool spread_is_variance;

  // Backward only.
  Output dgamma;
  Output dbeta;

  double count() const { return operands.view.channel_size(); }
  bool wants_sums() const { return dgamma.wanted() || dbeta.wanted() || operands.activation; }
  int64_t period() const { return gamma ? parameters : 1; }

  // Of the pass that takes the moments of each channel in a group.
  SampleNormArgs WithoutOutput() const {
    SampleNormArgs args = *this;
    args.operands.out = {};
    args.gamma = args.beta = nullptr;
    return args;
  }
};

template <class Parameters>
struct SampleNormForwardFormula {
  using Sums = SumMoments;
  using Map = MapWeightedAffine;
  static constexpr int kResults = 3;
  static constexpr Centering kCentering = Centering::kEstimated;
  enum Result { kCenter, kResidue, kSpread };
  Parameters gamma;
  Parameters beta;
  double eps;
  double count;
  int64_t spread_is_variance;  // as wide as the results, or the choice would not vectorize

  template <class A>
  SolveStatus Solve(int64_t channel, Solution<A, SampleNormForwardFormula>& s) const {
    const Moments<A> moments(s.sums, s.center, count, eps);
    const Total<A> scale = gamma[channel] * moments.invstd;
    s.factors[0] = scale;
    s.factors[1] = beta[channel] - moments.residue * scale;
    s.results[kCenter] = s.center;
    s.results[kResidue] = moments.residue;
    const Total<A> std = moments.padded * moments.invstd;
    // Of copies, or NVRTC 11.2 chooses by address, in local memory.
    s.results[kSpread] = spread_is_variance ? Total<A>(moments.variance) : Total<A>(std);
    return moments.StatusIf(IsRepresentable<A>(scale) &
                            ProductIsNotFlushed<A>(Total<A>(gamma[channel]), moments.invstd) &
                            NoUnderflow<A>(moments.offset, s.sums[0]));
  }
};

template <class W, class Parameters, class Results>
struct SampleNormMoments {
  using Formula = SampleNormForwardFormula<Parameters>;
  Formula formula;
  Results means;
  Results spreads;
  ChannelMoments<W>* channels;  // null, or where the moments go instead

  template <class S>
  void Publish(int64_t channel, const S* results) const {
    if (channels) {
      channels[channel] = {results[Formula::kCenter], results[Formula::kResidue],
                           results[Formula::kSpread], 0, 0};
      return;
    }
    // An infinite center leaves a residue of NaN.
    const S center = results[Formula::kCenter], mean = center + results[Formula::kResidue];
    means.Set(channel, mean == mean ? mean : center);
    spreads.Set(channel, results[Formula::kSpread]);
  }
};

template <class W, class Parameters>
struct SampleNormGradient {
  struct Formula {
    using Sums = SumMomentsAndGradients;
    using Map = MapWeightedGradient;
    static constexpr int kResults = 5;
    static constexpr Centering kCentering = Centering::kEstimated;
    // The first two are the channel's share of the gradients, if it has one gamma.
    enum Result { kDgamma, kDbeta, kCenter, kResidue, kInvstd };
    Parameters gamma;
    double eps;
    double count;

    template <class A>
    SolveStatus Solve(int64_t channel, Solution<A, Formula>& s) const {
      using S = Total<A>;
      const Moments<A> moments(s.sums + 2, s.center, count, eps);
      const Projection<A> projection(s.sums[0], s.sums[1], moments.offset, moments.invstd, count);
      const S scale = gamma[channel] * moments.invstd;
      s.factors[0] = scale;
      s.factors[1] = projection.slope;
      s.factors[2] = projection.shift - moments.residue * projection.slope;
      s.factors[3] = moments.residue * moments.invstd;
      s.results[kDgamma] = projection.dgamma;
      s.results[kDbeta] = s.sums[0];
      s.results[kCenter] = s.center;
      s.results[kResidue] = moments.residue;
      s.results[kInvstd] = moments.invstd;
      // Denormal deviations show in their sum. If they cancel, only their products with dy do.
      const bool hides_denormals = (s.sums[2] == 0) & (s.sums[3] == 0) & !(s.sums[1] == 0);
      return moments.StatusIf(projection.moderate & IsRepresentable<A>(scale) &
                              ProductIsNotFlushed<A>(S(gamma[channel]), moments.invstd) &
                              !hides_denormals & NoUnderflow<A>(moments.offset, s.sums[2]));
    }
  };

  Formula formula;
  // One per channel. At least one of them is null.
  GradientShare* shares;
  ChannelMoments<W>* channels;

  template <class S>
  void Publish(int64_t channel, const S* results) const {
    const S dgamma = results[Formula::kDgamma], dbeta = results[Formula::kDbeta];
    if (shares) shares[channel] = {double(dgamma), double(dbeta)};
    if (!channels) return;
    const S invstd = results[Formula::kInvstd];
    channels[channel] = {results[Formula::kCenter], results[Formula::kResidue],
                         invstd == 0 ? invstd : 1 / invstd, dgamma, dbeta};
  }
};

// The passes on data of type T.
template <class T, class Backend>
class SampleNorm {
 public:
  SampleNorm(const SampleNormArgs& args, Backend& backend) : args_(args), backend_(backend) {}

  void Forward() const {
    if (args_.count() == 0) {  // then the moments are zeros
      return backend_.template SumShares<T>(nullptr, 0, channels_, {args_.mean, Request::kWrite},
                                            {args_.spread, Request::kWrite});
    }
    if (!args_.group_size) return SweepForward(args_, nullptr);
    auto* moments = backend_.template Allocate<ChannelMoments<W>>(channels_);
    auto* affine = backend_.template Allocate<AffineChannelIn<W>>(channels_);
    SweepForward(args_.WithoutOutput(), moments);
    backend_.ForEach(
        channels_ / args_.group_size,
        MergeForward<W, Parameters, Results>{{moments, args_.group_size, args_.parameters},
                                             Read(args_, args_.gamma, 1),
                                             Read(args_, args_.beta, 0),
                                             ResultsAt(args_.mean),
                                             ResultsAt(args_.spread),
                                             affine});
    Map(AffineFormula<const AffineChannelIn<W>*>{affine});
  }

  void Backward() const {
    if (args_.operands.view.size() == 0) return SumShares(nullptr, 0);
    if (args_.operands.gamma_beta.gamma) {
      return SweepBackward(args_, nullptr, nullptr, {1, args_.dgamma, args_.dbeta});
    }
    auto* shares = backend_.template Allocate<GradientShare>(channels_);
    if (args_.group_size) {
      auto* moments = backend_.template Allocate<ChannelMoments<W>>(channels_);
      auto* factors = backend_.template Allocate<GradientChannel<W>>(channels_);
      SweepBackward(args_.WithoutOutput(), nullptr, moments, {1});
      backend_.ForEach(channels_ / args_.group_size,
                       MergeBackward<W, Parameters>{{moments, args_.group_size, args_.parameters},
                                                    Read(args_, args_.gamma, 1),
                                                    args_.count(),
                                                    shares,
                                                    factors});
      Map(GradientFormula<W>{factors});
    } else {
      SweepBackward(args_, shares, nullptr, {args_.period()});
    }
    if (args_.wants_sums()) SumShares(shares, channels_ / args_.parameters);
  }

 private:
  using W = typename Backend::template Wide<T>;
  using Parameters = typename Backend::template Parameters<T>;
  using Results = typename Backend::template Results<T>;

  static Results ResultsAt(void* array) { return {static_cast<T*>(array)}; }

  Parameters Read(const SampleNormArgs& args, const void* values, int missing) const {
    return backend_.template Read<T>(values, args.period(), channels_, missing);
  }

  void SweepForward(const SampleNormArgs& args, ChannelMoments<W>* moments) const {
    const SampleNormMoments<W, Parameters, Results> pass{
        {Read(args, args.gamma, 1), Read(args, args.beta, 0), args.eps, args.count(),
         args.spread_is_variance},
        ResultsAt(args.mean),
        ResultsAt(args.spread),
        moments};
    backend_.template Sweep<T>(args.operands, pass, {args.period()});
  }

  void SweepBackward(const SampleNormArgs& args, GradientShare* shares, ChannelMoments<W>* moments,
                     const SweepOptions& options) const {
    const SampleNormGradient<W, Parameters> pass{
        {Read(args, args.gamma, 1), args.eps, args.count()}, shares, moments};
    backend_.template Sweep<T>(args.operands, pass, options);
  }

  template <class Formula>
  void Map(const Formula& formula) const {
    if (!args_.operands.out.wanted()) return;
    backend_.template Sweep<T>(args_.operands, MapOnly<Formula>{formula});
  }

  void SumShares(const GradientShare* shares, int64_t samples) const {
    backend_.template SumShares<T>(shares, samples, args_.parameters, args_.dgamma, args_.dbeta);
  }

  const SampleNormArgs& args_;
  Backend& backend_;
  const int64_t channels_ = args_.operands.view.channels();
};

struct SampleNormForward {
  using Args = SampleNormArgs;

  template <class Backend>
  static void Run(const Args& args, Backend& backend) {
    Backend::VisitFloat(args.operands.dtype, [&](auto element) {
      SampleNorm<decltype(element), Backend>(args, backend).Forward();
    });
  }
};

struct SampleNormBackward {
  using Args = SampleNormArgs;

  template <class Backend>
  static void Run(const Args& args, Backend& backend) {
    if (!args.operands.out.wanted() && !args.wants_sums()) return;
    Backend::VisitFloat(args.operands.dtype, [&](auto element) {
      SampleNorm<decltype(element), Backend>(args, backend).Backward();
    });
  }
};

}  // namespace mxop
