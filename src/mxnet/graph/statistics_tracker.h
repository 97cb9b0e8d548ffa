// Updates the moving statistics of a BatchNorm that has neither gamma nor beta to learn.
//
// They are updated in the layer's backward pass, which does not run unless something before the
// layer learns. So ResNet v2's first layer keeps its initial statistics in stock, while the next
// layer learns from data that was normalized by the batch's. A tracker mends that. It is a copy of
// the next layer's weight, whose backward pass runs just when that weight gets a gradient:
//
//   weight = _mxop_track_statistics(weight, mean, moving_mean, moving_var)
#pragma once

namespace mxop {

inline constexpr const char* kTracker = "_mxop_track_statistics";

}  // namespace mxop
