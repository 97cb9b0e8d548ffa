// The small kernels after cuDNN's BatchNorm, which make its results ours.
//
// cuDNN's arithmetic is not documented. It is trusted only on channels that would come out well
// even with raw float32 sums, and with the mean folded into beta. The others are done again.
#pragma once

#include "kernels/normalization/batch_norm.h"
#include "src_cuda/device/redo.h"

namespace mxop::cuda {

// How far a trusted step may magnify a rounding error.
inline constexpr double kMostCancellation = 256;

// Rules out NaN, and spreads whose powers might leave the range of P.
template <class P>
MXOP_DEVICE bool TrustCudnn(P mean, P invstd) {
  const P most = std::is_same_v<P, float> ? 0x1p32 : 0x1p256;
  return abs(mean) * invstd <= P(kMostCancellation) && invstd <= most && invstd * most >= 1;
}

// Each of these judges what cuDNN gave for a channel. Trusts changes nothing. Settle is called once
// per channel, and publishes the results if they are trusted.

template <class P>
struct TrainingResults {
  const P* unbiased_variance;

  // An error in the variance matters only beside variance + eps, which is 1 / invstd^2.
  template <class Job>
  MXOP_DEVICE bool Trusts(const Job& job, int64_t c) const {
    const P mean = job.pass.statistics.mean[c], invstd = job.pass.statistics.invstd[c];
    const P distance = mean * invstd;
    return TrustCudnn(mean, invstd) && distance * distance <= P(kMostCancellation) &&
           std::isfinite(unbiased_variance[c]);
  }

  template <class Job>
  MXOP_DEVICE void Settle(const Job& job, int64_t c, bool trusted) const {
    const double count = job.pass.formula.count, invstd = job.pass.statistics.invstd[c];
    const double variance = unbiased_variance[c] * ((count - 1) / count);
    const double results[] = {job.pass.statistics.mean[c], variance < 0 ? 0 : variance, invstd};
    if (trusted) job.pass.Publish(c, results);
  }
};

template <class P>
struct InferenceResults {
  template <class Job>
  MXOP_DEVICE bool Trusts(const Job& job, int64_t c) const {
    return TrustCudnn<P>(job.pass.formula.mean[c], job.pass.formula.Invstd(c));
  }

  template <class Job>
  MXOP_DEVICE void Settle(const Job& job, int64_t c, bool trusted) const {
    const P invstd = job.pass.formula.Invstd(c);
    if (trusted) job.pass.Publish(c, &invstd);
  }
};

template <class T>
struct GradientResults {
  using P = Compute<T>;
  const P* dgamma;
  const P* dbeta;

  // The sums show a dy whose products with the data may have left the range of P. Even zeros may be
  // all that is left of those, unless dy is float16.
  template <class Job>
  MXOP_DEVICE bool Trusts(const Job& job, int64_t c) const {
    const P size = abs(dgamma[c]) + abs(dbeta[c]), most = sizeof(P) == 4 ? 0x1p48 : 0x1p384;
    return TrustCudnn(job.pass.formula.mean[c], job.pass.formula.invstd[c]) && size <= most &&
           (sizeof(T) < sizeof(P) || size * most >= 1);
  }

  template <class Job>
  MXOP_DEVICE void Settle(const Job& job, int64_t c, bool trusted) const {
    const P results[] = {dgamma[c], dbeta[c]};
    if (trusted) job.pass.Publish(c, results);
  }
};

// Comes before VerifyCudnn if channels are so long that blocks must share their sums.
template <class Job, class Results>
struct SumUntrusted {
  Job job;
  Results results;
  Repairs repairs;

  MXOP_DEVICE void operator()() const {
    const int64_t channel = repairs.OwnChannel(job.channels.count);
    const bool needed = channel >= 0 && !results.Trusts(job, channel);
    if (channel >= 0 && repairs.portion().index == 0) repairs.needed[channel] = needed;
    repairs.ForEachNeeded(
        needed, [&](int64_t c) { SumPortion(job, c, job.template Center<double>(c), repairs); });
  }
};

template <class Job, class Results>
struct VerifyCudnn {
  Job job;
  Results results;
  Repairs repairs;

  MXOP_DEVICE void operator()() const {
    const int64_t channel = repairs.OwnChannel(job.channels.count);
    bool needed = false;
    if (channel >= 0) {
      needed = repairs.needed ? repairs.needed[channel] : !results.Trusts(job, channel);
      if (repairs.portion().index == 0) results.Settle(job, channel, !needed);
    }
    repairs.ForEachNeeded(needed, [&](int64_t c) { Redo(job, c, repairs.portion(), repairs); });
  }
};

}  // namespace mxop::cuda
