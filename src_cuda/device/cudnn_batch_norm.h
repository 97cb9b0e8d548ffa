// The small kernels before and after cuDNN's BatchNorm, which make its results ours.
//
// cuDNN's arithmetic is not documented. It is trusted only on channels that would come out well
// even with raw float32 sums, and with the mean folded into beta. The others are done again.
#pragma once

#include "ops/batch_norm.h"
#include "src_cuda/device/per_channel.h"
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

// Makes the copies that cuDNN works on.
template <class P>
struct PrepareCudnn {
  int64_t channels;
  Parameters<P> gamma;
  P* gamma_copy;

  // Null, or running statistics to clear. Their weight is zero, but zero times NaN is NaN.
  P* running_mean;
  P* running_var;

  // Null unless cuDNN adds to dx. That cannot be undone, so untrusted channels get factors of zero.
  P* invstd_copy;
  const P* mean;
  const P* invstd;

  MXOP_DEVICE void operator()() const {
    const int64_t c = GridThread();
    if (c >= channels) return;
    const bool muted = invstd_copy && !TrustCudnn(mean[c], invstd[c]);
    gamma_copy[c] = muted ? 0 : gamma[c];
    if (invstd_copy) invstd_copy[c] = muted ? 0 : invstd[c];
    if (running_mean) running_mean[c] = running_var[c] = 0;
  }
};

// Each of these publishes cuDNN's results for a channel and returns true, or does nothing.

template <class P>
struct AcceptTraining {
  const P* unbiased_variance;

  template <class Job>
  MXOP_DEVICE bool operator()(const Job& job, int64_t c) const {
    const auto& formula = job.pass.formula;
    const double mean = job.pass.statistics.mean[c], invstd = job.pass.statistics.invstd[c];
    const double variance = unbiased_variance[c] * ((formula.count - 1) / formula.count);
    if (!TrustCudnn<P>(mean, invstd) || !(mean * mean <= kMostCancellation * variance))
      return false;
    const double results[] = {mean, variance, invstd};
    job.pass.Publish(c, results);
    return true;
  }
};

template <class P>
struct AcceptInference {
  template <class Job>
  MXOP_DEVICE bool operator()(const Job& job, int64_t c) const {
    const P invstd = job.pass.formula.Invstd(c);
    if (!TrustCudnn(job.pass.formula.mean[c], invstd)) return false;
    job.pass.Publish(c, &invstd);
    return true;
  }
};

template <class P>
struct AcceptGradient {
  const P* dgamma;
  const P* dbeta;

  template <class Job>
  MXOP_DEVICE bool operator()(const Job& job, int64_t c) const {
    const P results[] = {dgamma[c], dbeta[c]};
    const bool overflowed = !std::isfinite(results[0]) || !std::isfinite(results[1]);
    if (!TrustCudnn(job.pass.formula.mean[c], job.pass.formula.invstd[c])) return false;
    if (overflowed && !job.adds) return false;
    job.pass.Publish(c, results);
    return true;
  }
};

template <class Job, class Accept>
struct VerifyCudnn {
  Job job;
  Accept accept;
  int block_channels;

  MXOP_DEVICE void operator()() const {
    const int64_t first = int64_t(blockIdx.x) * block_channels, channel = first + threadIdx.x;
    const bool mine = int(threadIdx.x) < block_channels && channel < job.channels.count;
    RedoWhere(mine && !accept(job, channel), job, first);
  }
};

}  // namespace mxop::cuda
