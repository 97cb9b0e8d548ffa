// Which kernel serves a layer. Shapes, layouts and the mode alone decide, so runs repeat.
//
// The limits and costs were fitted to some thousand layers of `mxop bench --table random`, each
// timed with every kernel, on two cores with AVX-512.
#pragma once

#include "mxnet/ops/convolution/convolution.h"

namespace mxop {

// Never kDirect, kDots or kPlanar. In prediction stock's kernel keeps its weights reordered, and so
// is harder to beat.
Algorithm ChooseAlgorithm(const ConvolutionShape& shape, bool predicts);

// What a fused layer knows besides its shapes.
struct Surroundings {
  bool reads_blocks, writes_blocks, has_epilogue;
  bool may_reorder_weight;  // see binding/weight_layouts.h
  bool may_be_all_plain;    // its data and any addend are, and no reader gains by blocks
};

// For a fused layer, which can use every kernel. kDirect is only as fast as stock's, and gains by
// its epilogue and by the layouts that it can take and give.
Algorithm ChooseForFusedLayer(const ConvolutionShape& shape, const Surroundings& around);

// kStock, kDirect or kDots.
Algorithm ChooseForDenseLayer(int64_t rows, int64_t inputs, int64_t outputs);

}  // namespace mxop
