// Neighbouring channels that share their moments, but each have a gamma and a beta of their own.
//
// A first sweep takes each channel's moments. They are merged by group here, and a second sweep
// maps the elements. W is the back end's Wide type, so that nothing between them leaves its range.
#pragma once

#include "core/affine.h"
#include "core/backend.h"
#include "kernels/normalization/standardization.h"

namespace mxop {

// The mean is center + residue.
template <class W>
struct ChannelMoments {
  W center;
  W residue;
  W std;  // sqrt(var + eps)

  // Backward only, and by the channel's own moments.
  W dgamma;
  W dbeta;
};

// dx = (dy * gamma - shift - (x - center) * slope) * invstd
template <class W>
struct GradientChannel {
  W center;
  W shift;
  W slope;
  W invstd;
  double gamma;
};

template <class W>
class GroupMoments {
 public:
  GroupMoments(const ChannelMoments<W>* channels, int64_t count)
      : channels_(channels), count_(count), center_(channels[0].center) {
    W offset = 0, variance = 0;
    for (int64_t i = 0; i < count; ++i) offset += Lead(i);
    offset = offset / count;
    const W first = center_;
    center_ += offset;
    residue_ = offset - (center_ - first);
    for (int64_t i = 0; i < count; ++i) {
      const W within = channels[i].std, between = Lead(i);
      variance += within * within + between * between;
    }
    std_ = sqrt(variance / count);
    invstd_ = std_ == 0 ? W(0) : 1 / std_;
  }

  W mean() const {
    if (std::isfinite(double(center_))) return center_ + residue_;
    W sum = 0;  // an infinity, where differences give NaN
    for (int64_t i = 0; i < count_; ++i) sum += channels_[i].center;
    return sum / count_;
  }

  W std() const { return std_; }

  AffineChannelIn<W> Forward(double gamma, double beta) const {
    return {center_, invstd_, beta - residue_ * invstd_ * gamma, gamma};
  }

  // gamma(i) is that of channel i, and `size` is the number of elements in a channel.
  template <class Gamma>
  void Backward(Gamma gamma, double size, GradientShare* shares,
                GradientChannel<W>* factors) const {
    W shift = 0, tilt = 0;
    for (int64_t i = 0; i < count_; ++i) {
      const ChannelMoments<W>& own = channels_[i];
      const W dgamma = (own.dgamma * own.std + own.dbeta * Lead(i)) * invstd_;
      shares[i] = {double(dgamma), double(own.dbeta)};
      shift += gamma(i) * own.dbeta;
      tilt += gamma(i) * dgamma;
    }
    shift = shift / (size * count_);
    const W slope = tilt / (size * count_) * invstd_;
    for (int64_t i = 0; i < count_; ++i) {
      factors[i] = {center_, shift - residue_ * slope, slope, invstd_, gamma(i)};
    }
  }

 private:
  // How far a channel's mean lies above the group's.
  W Lead(int64_t i) const {
    return (channels_[i].center - center_) + (channels_[i].residue - residue_);
  }

  const ChannelMoments<W>* channels_;
  int64_t count_;
  W center_;
  W residue_ = 0;
  W std_;
  W invstd_;
};

template <class W>
struct Groups {
  const ChannelMoments<W>* channels;
  int64_t size;
  int64_t parameters;

  GroupMoments<W> operator[](int64_t group) const { return {channels + group * size, size}; }
  int64_t FirstParameter(int64_t group) const { return group * size % parameters; }
};

template <class W, class Parameters, class Results>
struct MergeForward {
  Groups<W> groups;
  Parameters gamma;
  Parameters beta;
  Results means;
  Results stds;
  AffineChannelIn<W>* affine;

  void operator()(int64_t index) const {
    const GroupMoments<W> group = groups[index];
    means.Set(index, group.mean());
    stds.Set(index, group.std());
    for (int64_t i = 0, first = groups.FirstParameter(index); i < groups.size; ++i) {
      affine[index * groups.size + i] = group.Forward(gamma[first + i], beta[first + i]);
    }
  }
};

template <class W, class Parameters>
struct MergeBackward {
  Groups<W> groups;
  Parameters gamma;
  double channel_size;
  GradientShare* shares;
  GradientChannel<W>* factors;

  void operator()(int64_t index) const {
    const int64_t first = groups.FirstParameter(index), channel = index * groups.size;
    const auto own_gamma = [&](int64_t i) -> double { return gamma[first + i]; };
    groups[index].Backward(own_gamma, channel_size, shares + channel, factors + channel);
  }
};

template <class W>
struct GradientFormula {
  using Sums = NoSums;
  using Map = MapGradient;
  static constexpr int kResults = 0;
  static constexpr Centering kCentering = Centering::kGiven;
  const GradientChannel<W>* channels;

  double Center(int64_t channel) const { return double(channels[channel].center); }

  template <class A>
  SolveStatus Solve(int64_t channel, Solution<A, GradientFormula>& s) const {
    const GradientChannel<W> given = channels[channel];
    const W slope = given.slope, invstd = given.invstd;
    const W shift = given.shift - (given.center - s.center) * slope;
    s.factors[0] = given.gamma;
    s.factors[1] = A(shift * Map::kFactorLift<A>);
    s.factors[2] = A(slope * Map::kFactorLift<A>);
    s.factors[3] = A(invstd);
    return ReadyIf(IsMidRange<A>(shift, shift) & IsMidRange<A>(slope, slope) &
                   IsMidRange<A>(invstd * invstd, invstd));
  }
};

}  // namespace mxop
