// What an operator tells the rewrites of graphs about itself.
#pragma once

#include <nnvm/node.h>

#include <functional>
#include <optional>
#include <vector>

#include "kernels/elementwise/elementwise.h"

namespace mxop {

// What it does with an array in one of MKLDNN's blocked layouts, in either pass.
enum class Layouts {
  kUnknown,     // it may fail on one
  kGivesPlain,  // it takes any in its first input, and its output is plain
  kChooses,     // the same for dy too, and the layouts of its results depend on neither
  kPassesOn,    // it takes any, and its results may have that of the data or of dy
  kOfData,      // the same, but never that of dy
  kAsPlanned,   // it takes any in each input, and its results are plain unless its plan says more
};

// One node as a function of each element.
struct Elementwise {
  // None if it is no such node, or MXOP_REPLACE leaves it to stock.
  static std::optional<Elementwise> Of(const nnvm::NodeAttrs& attrs);
  // The same, whoever's kernel serves it.
  static std::optional<Elementwise> OfAny(const nnvm::NodeAttrs& attrs);

  // `inputs` are the node's, in order.
  elementwise::Terms TermsOf(const Value* inputs) const;

  const elementwise::Function* function;
  std::vector<elementwise::Term> operands;  // the term that each input is
  float a = 1, b = 1, c = 1;                // the other terms
};

struct Traits {
  Layouts layouts = Layouts::kUnknown;
  const char* layouts_need = nullptr;  // a name in MXOP_REPLACE, if stock's kernels do otherwise
  bool all_inputs_are_data = false;    // or only the first has the data's size

  // With it, a node can be part of a chain, and follow a layer or a normalization.
  std::function<std::optional<Elementwise>(const nnvm::NodeAttrs&)> elementwise = {};

  bool has_weight = false;   // as its second input
  bool is_layer = false;     // a fused layer can start with it
  bool only_copies = false;  // in prediction, unless its mode is "always"

  const char* fused_norm = nullptr;  // the operator that does this and an activation
  bool has_moving_statistics = false;
};

// Those of a variable, or of an operator that the registry lacks, are the defaults.
const Traits& TraitsOf(const nnvm::NodeAttrs& attrs);

}  // namespace mxop
