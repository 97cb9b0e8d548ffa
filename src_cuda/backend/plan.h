// Chooses launch shapes. They do not depend on the card, so neither does the order of a sum.
#pragma once

#include "src_cuda/device/plan.h"

namespace mxop::cuda {

// `lanes` elements make a pack. `aligned` says that every array starts on a pack's boundary.
Plan PlanSweep(const Channels& channels, int lanes, bool aligned, bool has_sums, bool may_fold);

// The teams that merge `parts` partial sums of each channel.
Teams PlanSolve(int64_t channels, int64_t parts);

// Into how many portions a repair cuts a channel, if `groups` of channels each take a block for
// each.
unsigned PlanPortions(const Channels& channels, int64_t groups);

// The same for a split sweep, in which each portion's block merges all the partial sums again.
unsigned PlanPortions(const Channels& channels, int64_t groups, int64_t parts);

// A team per weight, whose members share the channels. Neighbours read adjacent elements.
Teams PlanWeightSums(int64_t weights, const Channels& channels);

}  // namespace mxop::cuda
