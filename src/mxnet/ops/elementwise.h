// Stock's elementwise operators, as functions of ops/elementwise.h.
#pragma once

#include <optional>

#include "mxnet/binding/maps.h"
#include "ops/elementwise.h"

namespace mxop {

// One node of a graph, or one call.
struct Elementwise {
  // None if it is no such operator, or MXOP_REPLACE leaves it to stock.
  static std::optional<Elementwise> Of(const nnvm::NodeAttrs& attrs);

  // `inputs` are the node's, in order.
  elementwise::Terms TermsOf(const Value* inputs) const;

  const nnvm::NodeAttrs& attrs;
  const elementwise::Function& function;
  std::string_view operands;  // for each input, which term it is: a, b or c
};

// For LeakyReLU, whose other kinds are in activation.h. The inputs are x, or else dy and x.
void Gelu(Call& call, bool is_backward);

}  // namespace mxop
