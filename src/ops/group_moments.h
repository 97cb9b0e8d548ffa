// Neighbouring channels that share their moments, but each have a gamma and a beta of their own.
//
// A first sweep takes each channel's moments. They are merged by group here, and a second sweep
// maps the elements.
#pragma once

#include "core/affine.h"
#include "core/backend.h"
#include "ops/moments.h"

namespace mxop {

// With all their digits. The mean is center + residue.
struct ChannelMoments {
  double center;
  double residue;
  double std;  // sqrt(var + eps)

  template <class Formula, class S>
  static ChannelMoments Of(const S* results, S std) {
    const S center = results[Formula::kCenter];
    const double rounded = double(center);
    return {rounded, double(center - rounded + results[Formula::kResidue]), double(std)};
  }
};

// dx = (dy * gamma - shift - (x - center) * slope) * invstd
struct GradientChannel {
  double center;
  double gamma;
  double shift;
  double slope;
  double invstd;
};

class GroupMoments {
 public:
  GroupMoments(const ChannelMoments* channels, int64_t count)
      : channels_(channels), count_(count), center_(channels[0].center) {
    double offset = 0;
    for (int64_t i = 0; i < count; ++i) offset += Lead(i) / count;
    const double first = center_;
    center_ += offset;
    residue_ = offset - (center_ - first);

    // Squares are taken in units of the largest term, so that they stay in range.
    double unit = 0, squares = 0;
    for (int64_t i = 0; i < count; ++i) {
      const double size = channels[i].std + abs(Lead(i));
      if (!(size <= unit)) unit = size;
    }
    for (int64_t i = 0; unit != 0 && i < count; ++i) {
      const double within = channels[i].std / unit, between = Lead(i) / unit;
      squares += within * within + between * between;
    }
    std_ = unit * sqrt(squares / count);
    invstd_ = std_ == 0 ? 0 : 1 / std_;
  }

  double mean() const {
    if (std::isfinite(center_)) return center_ + residue_;
    double sum = 0;  // an infinity, where differences give NaN
    for (int64_t i = 0; i < count_; ++i) sum += channels_[i].center / count_;
    return sum;
  }

  double std() const { return std_; }

  AffineChannel Forward(double gamma, double beta) const {
    return {center_, invstd_, beta - residue_ * invstd_ * gamma, gamma};
  }

  // Turns the channels' shares, which were taken with their own moments, into the true ones.
  // gamma(i) is that of channel i, and `size` is the number of elements in a channel.
  template <class Gamma>
  void Backward(Gamma gamma, double size, GradientShare* shares, GradientChannel* factors) const {
    double shift = 0, tilt = 0;
    for (int64_t i = 0; i < count_; ++i) {
      GradientShare& share = shares[i];
      share.dgamma =
          share.dgamma * (channels_[i].std * invstd_) + share.dbeta * (Lead(i) * invstd_);
      shift += gamma(i) * (share.dbeta / (size * count_));
      tilt += gamma(i) * (share.dgamma / (size * count_));
    }
    const double slope = tilt * invstd_;
    for (int64_t i = 0; i < count_; ++i) {
      factors[i] = {center_, gamma(i), shift - residue_ * slope, slope, invstd_};
    }
  }

 private:
  // How far a channel's mean lies above the group's.
  double Lead(int64_t i) const {
    return (channels_[i].center - center_) + (channels_[i].residue - residue_);
  }

  const ChannelMoments* channels_;
  int64_t count_;
  double center_;
  double residue_ = 0;
  double std_;
  double invstd_;
};

struct Groups {
  const ChannelMoments* channels;
  int64_t size;
  int64_t parameters;

  GroupMoments operator[](int64_t group) const { return {channels + group * size, size}; }
  int64_t FirstParameter(int64_t group) const { return group * size % parameters; }
};

template <class Parameters, class Results>
struct MergeForward {
  Groups groups;
  Parameters gamma;
  Parameters beta;
  Results means;
  Results stds;
  AffineChannel* affine;

  void operator()(int64_t index) const {
    const GroupMoments group = groups[index];
    means.Set(index, group.mean());
    stds.Set(index, group.std());
    for (int64_t i = 0, first = groups.FirstParameter(index); i < groups.size; ++i) {
      affine[index * groups.size + i] = group.Forward(gamma[first + i], beta[first + i]);
    }
  }
};

template <class Parameters>
struct MergeBackward {
  Groups groups;
  Parameters gamma;
  double channel_size;
  GradientShare* shares;
  GradientChannel* factors;

  void operator()(int64_t index) const {
    const int64_t first = groups.FirstParameter(index), channel = index * groups.size;
    const auto own_gamma = [&](int64_t i) -> double { return gamma[first + i]; };
    groups[index].Backward(own_gamma, channel_size, shares + channel, factors + channel);
  }
};

struct GradientFormula {
  using Sums = NoSums;
  using Map = MapGradient;
  static constexpr int kResults = 0;
  static constexpr Centering kCentering = Centering::kGiven;
  const GradientChannel* channels;

  double Center(int64_t channel) const { return channels[channel].center; }

  template <class A>
  Verdict Solve(int64_t channel, Solution<A, GradientFormula>& s) const {
    using S = Total<A>;
    const GradientChannel given = channels[channel];
    const S slope = given.slope, invstd = given.invstd;
    const S shift = given.shift - (given.center - s.center) * slope;
    s.factors[0] = given.gamma;
    s.factors[1] = shift * Map::kFactorLift<A>;
    s.factors[2] = slope * Map::kFactorLift<A>;
    s.factors[3] = invstd;
    return ReadyIf(Moderate<A>(shift, shift) & Moderate<A>(slope, slope) &
                   Moderate<A>(invstd * invstd, invstd));
  }
};

}  // namespace mxop
