// The gradients of gamma and beta, which are sums across channels.
#pragma once

#include "core/backend.h"
#include "src_cuda/device/plan.h"

namespace mxop::cuda {

// Gives u = (x - mean) * invstd in A. A power of two first brings any channel within A's range.
template <class A>
struct alignas(kPackBytes) Standardizer {
  A prescale;
  A center;
  A scale;
  A shift;

  template <class S>
  static MXOP_DEVICE Standardizer Of(S center, S residue, S invstd) {
    const S large = sizeof(A) == sizeof(float) ? 0x1p60 : 0x1p500;
    const S most = std::numeric_limits<A>::max();
    const bool is_narrow = invstd > large && abs(center) < large;
    // Or a denormal center would lose its residue.
    const bool is_near_zero = abs(center) * large < 1 && invstd * large * invstd > 1;
    const S prescale = invstd * large < 1 ? 1 / large : is_narrow || is_near_zero ? large : S(1);
    // Only a constant channel can exceed it, and there any scale will do.
    const S scale = invstd / prescale > most ? most : invstd / prescale;
    const A rounded = Convert<A>(center * prescale);
    const S shift = (rounded - center * prescale - residue * prescale) * scale;
    return {Convert<A>(prescale), rounded, Convert<A>(scale), Convert<A>(shift)};
  }

  template <class S>
  MXOP_DEVICE S Apply(S x) const {
    return (x * prescale - center) * scale + shift;
  }
};

// A pass that also leaves what SumByParameter needs.
template <class A, class Pass>
struct Standardizing : Pass {
  Standardizer<A>* standardizers;  // null, or one per channel

  template <class S>
  MXOP_DEVICE void Publish(int64_t channel, const S* results) const {
    using Formula = decltype(Pass::formula);
    Pass::Publish(channel, results);
    if (!standardizers) return;
    standardizers[channel] = Standardizer<A>::Of(
        results[Formula::kCenter], results[Formula::kResidue], results[Formula::kInvstd]);
  }
};

// Sums a thread's pair over its team. The thread whose index is a team's gets that team's sums.
MXOP_DEVICE GradientShare SumOverTeams(const Teams& teams, GradientShare own) {
  __shared__ double cells[2][kBlock];
  double sums[2] = {own.dgamma, own.dbeta};
  teams.Deposit(sums, cells);
  __syncthreads();
  if (int(threadIdx.x) >= teams.count()) return {};
  return {teams.Collect(cells[0], threadIdx.x), teams.Collect(cells[1], threadIdx.x)};
}

// The gradients of gamma and beta run across channels. A team takes one parameter over one split of
// them.
template <class T>
struct SumByParameter {
  using A = Compute<T>;

  Channels channels;
  const T* x;
  const T* dy;
  const Standardizer<A>* standardizers;
  Teams teams;
  unsigned tiles;
  GradientShare* shares;  // (splits, parameters)

  template <class S>
  MXOP_DEVICE GradientShare OwnSums(int64_t split, int64_t parameter) const {
    const int64_t length = kMostSteps * teams.size(),
                  end = Min(channels.count, (split + 1) * length);
    S dgamma = 0, dbeta = 0;
    for (int64_t channel = split * length + teams.member(); channel < end;
         channel += teams.size()) {
      const int64_t at = channels.Offset(channel, parameter);
      const S gradient = Convert<A>(dy[at]);
      dgamma += gradient * standardizers[channel].Apply(S(Convert<A>(x[at])));
      dbeta += gradient;
    }
    return {dgamma, dbeta};
  }

  MXOP_DEVICE void operator()() const {
    const int64_t parameters = channels.size(), split = blockIdx.x / tiles;
    const int64_t first = int64_t(blockIdx.x % tiles) * teams.count();
    const int64_t parameter = first + teams.team();
    GradientShare own = parameter < parameters ? OwnSums<A>(split, parameter) : GradientShare{};
    if constexpr (std::is_same_v<T, float>) {
      // Denormal terms are each rounded by more than their sum may be. So is a denormal u, which
      // shows in a sum that is tiny beside that of dy.
      const bool is_tiny =
          abs(own.dgamma) < 0x1p-100 * (1 + abs(own.dbeta)) && (own.dgamma != 0 || own.dbeta != 0);
      if (is_tiny || !std::isfinite(own.dgamma + own.dbeta))
        own = OwnSums<double>(split, parameter);
    }
    const GradientShare sums = SumOverTeams(teams, own);
    if (int(threadIdx.x) < teams.count() && first + threadIdx.x < parameters) {
      shares[split * parameters + first + threadIdx.x] = sums;
    }
  }
};

// A team per parameter adds its shares.
template <class T>
struct MergeShares {
  const GradientShare* shares;  // (parts, parameters)
  int64_t parts;
  int64_t parameters;
  Teams teams;
  Output dgamma;
  Output dbeta;

  MXOP_DEVICE void operator()() const {
    const int64_t first = int64_t(blockIdx.x) * teams.count(), own = first + teams.team();
    GradientShare sums = {};
    for (int64_t part = teams.member(); own < parameters && part < parts; part += teams.size()) {
      sums.dgamma += shares[part * parameters + own].dgamma;
      sums.dbeta += shares[part * parameters + own].dbeta;
    }
    sums = SumOverTeams(teams, sums);
    const int64_t index = first + threadIdx.x;
    if (int(threadIdx.x) >= teams.count() || index >= parameters) return;
    if (dgamma.wanted()) Put(static_cast<T*>(dgamma.data)[index], sums.dgamma, dgamma.adds());
    if (dbeta.wanted()) Put(static_cast<T*>(dbeta.data)[index], sums.dbeta, dbeta.adds());
  }
};

}  // namespace mxop::cuda
