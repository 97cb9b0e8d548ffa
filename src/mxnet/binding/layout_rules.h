// Decides when a result may keep the blocked layout that MKLDNN gave its data.
//
// That saves reordering, but DLPack, views, slice and concat's gradient fail on blocked arrays, and
// some end the process. So a result is blocked only where stock's would be, or where a graph shows
// that no user and no such operator can get hold of it.
#pragma once

#include <mxnet/ndarray.h>
#include <nnvm/symbolic.h>

namespace mxop {

// For the first output of the node's pass. `other` is dy, or a fused addend, or else x again. A
// fused node's backward pass has a second full-size result, the gradient of its addend.
bool MayStayBlocked(const nnvm::NodeAttrs& attrs, const mxnet::NDArray& x,
                    const mxnet::NDArray& other, bool is_addend_gradient);

// Each is an argument of every fused node, and says that the result may have any layout.
inline constexpr const char* kLayoutArguments[] = {"hides_output", "hides_data_gradient",
                                                   "hides_addend_gradient"};

// Sets those arguments.
void FindHiddenLayouts(const nnvm::Symbol& symbol);

// Whether a fused node's output is blocked only because stock's is. Its backward pass must then
// hold on to it, as stock's does. Or a reader could work in place, and pass on a layout that it
// drops in stock.
bool FollowsStocksLayout(const nnvm::NodeAttrs& fused);

}  // namespace mxop
