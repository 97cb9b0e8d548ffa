// Sums over the threads of a block, always in the same order.
#pragma once

#include "src_cuda/device/elements.h"

namespace mxop::cuda {

template <class A>
MXOP_DEVICE A ShuffleXor(A value, int lanes) {
  constexpr int kWords = sizeof(A) / sizeof(uint32_t);
  struct Words {
    uint32_t at[kWords];
  };
  Words words = BitCast<Words>(value);
  MXOP_UNROLL
  for (int i = 0; i < kWords; ++i) words.at[i] = __shfl_xor_sync(~0u, words.at[i], lanes);
  return BitCast<A>(words);
}

// Every thread must call this, and gets the same sum.
template <class A>
MXOP_DEVICE A BlockSum(A value) {
  __shared__ A of_warp[kBlock / kWarp];
  for (int lanes = 1; lanes < kWarp; lanes *= 2) value += ShuffleXor(value, lanes);
  if (threadIdx.x % kWarp == 0) of_warp[threadIdx.x / kWarp] = value;
  __syncthreads();
  A sum = of_warp[0];
  for (int warp = 1; warp < kBlock / kWarp; ++warp) sum += of_warp[warp];
  __syncthreads();  // before the next call overwrites of_warp
  return sum;
}

// Divides a block into teams of equal size, each of which makes sums of its own. A team's members
// within one warp are a subwarp.
class Teams {
 public:
  Teams() = default;

  // Either a team's members are neighbours, or neighbours are in different teams.
  explicit Teams(int size_bits, bool members_adjacent = false)
      : size_bits_(size_bits),
        team_shift_(members_adjacent ? size_bits : 0),
        member_shift_(members_adjacent ? 0 : kBlockBits - size_bits),
        subwarp_bits_(Min(size_bits, kWarpBits - Min(member_shift_, int(kWarpBits)))) {}

  MXOP_DEVICE int size() const { return 1 << size_bits_; }
  MXOP_DEVICE int count_bits() const { return kBlockBits - size_bits_; }
  MXOP_DEVICE int count() const { return 1 << count_bits(); }
  MXOP_DEVICE int team() const { return threadIdx.x >> team_shift_ & (count() - 1); }
  MXOP_DEVICE int member() const { return threadIdx.x >> member_shift_ & (size() - 1); }

  // Every thread must call this. After a barrier, Collect gives each team's sum.
  template <int kCount, class A>
  MXOP_DEVICE void Deposit(A (&values)[kCount], A (*cells)[kBlock]) const {
    MXOP_NO_UNROLL
    for (int bit = 0; bit < subwarp_bits_; ++bit) {
      MXOP_UNROLL
      for (int i = 0; i < kCount; ++i)
        values[i] += ShuffleXor(values[i], 1 << member_shift_ << bit);
    }
    const int subwarp = member() >> subwarp_bits_;
    if (subwarp << subwarp_bits_ != member()) return;
    MXOP_UNROLL
    for (int i = 0; i < kCount; ++i) cells[i][subwarp * count() + team()] = values[i];
  }

  template <class A>
  MXOP_DEVICE A Collect(const A* cells, int team) const {
    A sum = cells[team];
    MXOP_NO_UNROLL
    for (int subwarp = 1; subwarp < size() >> subwarp_bits_; ++subwarp)
      sum += cells[subwarp * count() + team];
    return sum;
  }

 private:
  int size_bits_;
  int team_shift_;
  int member_shift_;
  int subwarp_bits_;
};

}  // namespace mxop::cuda
