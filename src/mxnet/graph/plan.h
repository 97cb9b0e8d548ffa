// A fused node stands for some of stock's nodes, its members. Its plan lists them, and holds all
// that its passes can work out from them. MXNet carries the plan along in the node's attributes.
#pragma once

#include <bitset>

#include "mxnet/binding/arguments.h"
#include "mxnet/binding/registry.h"
#include "mxnet/graph/graph.h"

namespace mxop {

// The node's values are its inputs, and then the result of each member. The last is its output.
struct Member {
  const nnvm::NodeAttrs& attrs() const { return node->attrs; }

  nnvm::ObjectPtr node;  // with the operator's own arguments, and no inputs
  std::vector<int> operands;
};

// Each fused operator derives its own.
struct FusedPlan {
  int inputs = 0;
  std::vector<Member> members;
};

// The results that may be blocked although stock's are plain: see hidden_layouts.cc.
struct Hidden {
  bool output = false;
  std::bitset<32> gradients = {};  // by input
};

struct Planned {
  std::shared_ptr<const FusedPlan> plan;
  Hidden hidden = {};
};

// Null for any node but a fused one and its backward node.
const Planned* FindPlanned(const nnvm::NodeAttrs& attrs);
void SetPlanned(nnvm::NodeAttrs& attrs, const Planned& planned);

template <class Plan = FusedPlan>
const Plan& PlanOf(const nnvm::NodeAttrs& attrs) {
  const Planned* planned = FindPlanned(attrs);
  if (!planned) Refuse(attrs, "only a rewrite of mxop's can make this node");
  return static_cast<const Plan&>(*planned->plan);
}

inline Hidden HiddenOf(const nnvm::NodeAttrs& attrs) {
  const Planned* planned = FindPlanned(attrs);
  return planned ? planned->hidden : Hidden();
}

// The members end in `last`, and nothing else reads the others.
struct Gathered : FusedPlan {
  Gathered(const nnvm::ObjectPtr& last,
           const std::function<bool(const nnvm::ObjectPtr&)>& is_member, bool merges_inputs = true);

  // The fused node. `plan` is made from this.
  nnvm::NodeEntry As(const std::string& op, std::shared_ptr<const FusedPlan> plan,
                     abi::Arguments arguments = {}) const;

  std::string name;
  std::vector<nnvm::NodeEntry> entries;  // the inputs
};

// The members of a fused node, as nodes of its graph. For any other, an entry without a node.
nnvm::NodeEntry Unfused(const nnvm::ObjectPtr& fused);

// The first output of a fused node's backward node, which shares its plan.
nnvm::NodeEntry BackwardOf(const nnvm::ObjectPtr& fused, std::vector<nnvm::NodeEntry> inputs);

// By stock's own rules, so it fills in inputs too, and refuses what stock refuses. It returns the
// shapes of all the values, if all are known.
std::optional<mxnet::ShapeVector> InferMembers(const FusedPlan& plan, mxnet::ShapeVector* in,
                                               mxnet::ShapeVector* out);

bool InferFloat32(const nnvm::NodeAttrs& attrs, std::vector<int>* in, std::vector<int>* out);

// For Op::get_num_inputs and get_num_outputs.
inline auto Counter(std::function<uint32_t(const nnvm::NodeAttrs&)> count) {
  // MXNet asks once while it makes the node, which has no plan yet.
  return abi::ForMxnet(std::function([=](const nnvm::NodeAttrs& attrs) -> uint32_t {
    return FindPlanned(attrs) ? count(attrs) : 1;
  }));
}

inline uint32_t InputCount(const nnvm::NodeAttrs& fused) { return PlanOf(fused).inputs; }

}  // namespace mxop
