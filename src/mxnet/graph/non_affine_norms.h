// Updates the moving statistics of a BatchNorm that has neither gamma nor beta to learn.
//
// They are updated in the layer's backward pass, which does not run unless something before the
// layer learns. So ResNet v2's first layer keeps its initial statistics in stock, while the next
// layer learns from data that was normalized by the batch's. A tracker mends that. It is a copy of
// the next layer's weight, whose backward pass runs just when that weight gets a gradient:
//
//   weight = _mxop_track_statistics(weight, mean, moving_mean, moving_var)
#pragma once

#include <set>

#include "mxnet/graph/graph.h"

namespace mxop {

inline constexpr const char* kTracker = "_mxop_track_statistics";

void RegisterStatisticsTracker();

// Whether this might be such a layer, going by its arguments.
bool MayNeedTracker(const nnvm::ObjectPtr& node);

// `constants` names the inputs that get no gradient. If some `may_be_frozen` and not just left out,
// only layers with no weight before them count: the others may belong to a frozen backbone.
// Returns whether it added any.
bool AddTrackers(const nnvm::Symbol& symbol, const std::set<std::string>& constants,
                 bool may_be_frozen);

}  // namespace mxop
