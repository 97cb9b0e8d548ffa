// GroupNorm with one gamma and beta per channel, where ops/sample_norm.h has one per group.
//
// An instance is one channel of one sample. A first pass takes each instance's moments, as
// InstanceNorm does. They are merged by group here, and a second pass maps the elements.
#pragma once

#include "ops/affine.h"
#include "ops/sample_norm.h"

namespace mxop {

// The first pass: no output, and no parameters.
inline SampleNormArgs WithoutOutput(SampleNormArgs args) {
  args.operands.out = {};
  args.gamma = args.beta = nullptr;
  return args;
}

// dx = (dy * gamma - shift - (x - center) * slope) * invstd
struct InstanceGradient {
  double center;
  double gamma;
  double shift;
  double slope;
  double invstd;
};

class GroupMoments {
 public:
  GroupMoments(const InstanceMoments* instances, int64_t count)
      : instances_(instances), count_(count), center_(instances[0].center) {
    double offset = 0;
    for (int64_t i = 0; i < count; ++i) offset += Lead(i) / count;
    const double first = center_;
    center_ += offset;
    residue_ = offset - (center_ - first);

    // Squares are taken in units of the largest term, so that they stay in range.
    double unit = 0, squares = 0;
    for (int64_t i = 0; i < count; ++i) {
      const double size = instances[i].std + abs(Lead(i));
      if (!(size <= unit)) unit = size;
    }
    for (int64_t i = 0; unit != 0 && i < count; ++i) {
      const double within = instances[i].std / unit, between = Lead(i) / unit;
      squares += within * within + between * between;
    }
    std_ = unit * sqrt(squares / count);
    invstd_ = std_ == 0 ? 0 : 1 / std_;
  }

  double mean() const {
    if (std::isfinite(center_)) return center_ + residue_;
    double sum = 0;  // an infinity, where differences give NaN
    for (int64_t i = 0; i < count_; ++i) sum += instances_[i].center / count_;
    return sum;
  }

  double std() const { return std_; }

  AffineChannel Forward(double gamma, double beta) const {
    return {center_, gamma * invstd_, beta - residue_ * invstd_ * gamma};
  }

  // Turns the instances' shares, which were taken with their own moments, into the true ones.
  // gamma(i) is that of instance i, and `size` is the number of elements in an instance.
  template <class Gamma>
  void Backward(Gamma gamma, double size, GradientShare* shares, InstanceGradient* factors) const {
    double shift = 0, tilt = 0;
    for (int64_t i = 0; i < count_; ++i) {
      GradientShare& share = shares[i];
      share.dgamma =
          share.dgamma * (instances_[i].std * invstd_) + share.dbeta * (Lead(i) * invstd_);
      shift += gamma(i) * (share.dbeta / (size * count_));
      tilt += gamma(i) * (share.dgamma / (size * count_));
    }
    const double slope = tilt * invstd_;
    for (int64_t i = 0; i < count_; ++i) {
      factors[i] = {center_, gamma(i), shift - residue_ * slope, slope, invstd_};
    }
  }

 private:
  // How far an instance's mean lies above the group's.
  double Lead(int64_t i) const {
    return (instances_[i].center - center_) + (instances_[i].residue - residue_);
  }

  const InstanceMoments* instances_;
  int64_t count_;
  double center_;
  double residue_ = 0;
  double std_;
  double invstd_;
};

struct InstanceGradientFormula {
  static constexpr int kInputs = 2, kSums = 0, kFactors = 4, kResults = 0;
  static constexpr Centering kCentering = Centering::kGiven;
  const InstanceGradient* instances;

  double Center(int64_t channel) const { return instances[channel].center; }

  template <class A>
  Verdict Solve(int64_t channel, Solution<A, InstanceGradientFormula>& s) const {
    using S = Total<A>;
    const InstanceGradient given = instances[channel];
    const S slope = given.slope, invstd = given.invstd;
    const S shift = given.shift - (given.center - s.center) * slope;
    s.factors[0] = given.gamma;
    s.factors[1] = shift;
    s.factors[2] = slope;
    s.factors[3] = invstd;
    return ReadyIf(Moderate<A>(shift, shift) & Moderate<A>(slope, slope) &
                   Moderate<A>(invstd * invstd, invstd));
  }

  template <class V>
  static V Map(const V* factors, V d, V dy) {
    return (dy * factors[0] - factors[1] - d * factors[2]) * factors[3];
  }
};

}  // namespace mxop
