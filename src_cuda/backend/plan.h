// Chooses launch shapes. They do not depend on the device, so neither does the order of a sum.
#pragma once

#include "src_cuda/device/plan.h"

namespace mxop::cuda {

// `lanes` elements make a pack. `aligned` says that every array starts on a pack's boundary.
Plan PlanSweep(const Channels& channels, int lanes, bool aligned, bool has_sums, bool may_fold);

// The teams that merge `parts` partial sums of each channel.
Teams PlanSolve(int64_t channels, int64_t parts);

// Into how many portions a repair cuts a channel, if `planes` of channels each take a block for
// each.
unsigned PlanPortions(const Channels& channels, int64_t planes);

// The same for a split sweep, in which each portion's block merges all the partial sums again.
unsigned PlanPortions(const Channels& channels, int64_t planes, int64_t parts);

// A team per parameter, whose members share the channels. Neighbours read adjacent elements.
Teams PlanGammaBetaSums(int64_t parameters, const Channels& channels);

}  // namespace mxop::cuda
