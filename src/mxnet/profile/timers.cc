// Puts a timer round the kernels of every operator, stock's too, and round the engine's other jobs.
// MXNet's own profiler knows neither shapes nor layers, and a program may want it for itself.
#include <mutex>
#include <unordered_map>

#include "mxnet/abi/engine.h"
#include "mxnet/binding/gpu.h"
#include "mxnet/binding/jobs.h"
#include "mxnet/graph/plan.h"
#include "mxnet/profile/timings.h"

namespace mxop::profile {
namespace {

using mxnet::OpContext;
using mxnet::OpStatePtr;
using nnvm::NodeAttrs;

// Only the outermost kernel counts, and a job only if it runs no kernel.
thread_local bool is_in_kernel = false;
thread_local int64_t kernels_run = 0;

struct Node {
  std::string layer, members;
};

// mxop/_cli/run/watch.py adds an argument that names the layer of an imperative call.
Node NodeOf(const NodeAttrs& attrs) {
  const std::string* const given = FindArgument(attrs, "__layer__");
  std::vector<nnvm::ObjectPtr> members;
  if (const Planned* planned = FindPlanned(attrs)) {
    for (const Member& member : planned->plan->members) members.push_back(member.node);
  } else if (attrs.op->name.find("_sg_mkldnn") == 0) {
    members = Graph(*abi::SubgraphsOf(attrs).at(0)).nodes();
  }
  Node node{given ? *given : attrs.name, ""};
  for (const nnvm::ObjectPtr& member : members) {
    if (member->is_variable()) continue;
    if (node.members.empty()) node.layer = member->attrs.name;
    const std::string_view kind = Text(member->attrs, "act_type");
    if (node.members.size() > 100) return {node.layer, node.members + " + ..."};
    node.members += node.members.empty() ? "" : " + ";
    node.members += kind.empty() ? member->op()->name : kind;
  }
  return node;
}

// A stateful kernel is not given its node. A new state overwrites a freed one at its address.
std::mutex states_mutex;
auto& nodes_by_state = *new std::unordered_map<const void*, Node>;

Node NodeOf(const OpStatePtr& state) {
  const std::lock_guard lock(states_mutex);
  return nodes_by_state[state.get_var()];
}

const mxnet::TShape& ShapeIn(const mxnet::NDArray& array) { return array.shape(); }
const mxnet::TShape& ShapeIn(const mxnet::TBlob& blob) { return blob.shape_; }

// Of the first two inputs, or else of the output.
template <class Arrays>
std::string ShapesOf(const Arrays& inputs, const Arrays& outputs) {
  std::string text;
  const Arrays& shown = inputs.empty() ? outputs : inputs;
  for (size_t k = 0; k < std::min<size_t>(shown.size(), 2); ++k) {
    const mxnet::TShape& shape = ShapeIn(shown[k]);
    text += k ? " (" : "(";
    for (int axis = 0; axis < shape.ndim(); ++axis)
      text += (axis ? ", " : "") + std::to_string(shape[axis]);
    text += ')';
  }
  return text;
}

template <class Kernel>
void TimeKernel(const nnvm::Op& op, const std::string& key) {
  const Kernel kernel = abi::GetAttribute<Kernel>(op, key);
  if (!kernel) return;
  const auto timed = [kernel, &op](const auto& owner, const OpContext& context, const auto& in,
                                   const auto& requests, const auto& out) {
    if (is_in_kernel) return kernel(owner, context, in, requests, out);
    struct Inside {
      Inside() { is_in_kernel = true, ++kernels_run; }
      ~Inside() { is_in_kernel = false; }
    } const inside;
    // An asynchronous kernel may complete its operation, which frees all of these arguments.
    const Node node = NodeOf(owner);
    const std::string detail = node.members + '\t' + ShapesOf(in, out) + '\t' + node.layer;
    mxnet::RunContext run = context.run_ctx;
    run.is_bulk = false;
    Usage::latest = {};
    const int64_t start = Now();
    kernel(owner, context, in, requests, out);
    if (run.ctx.dev_mask() == mxnet::Context::kGPU) FinishGpuJob(run);
    const int64_t end = Now();
    const auto [was_served, reason] = Usage::latest;
    Record(op.name + (was_served ? "\tmxop\t" : "\tstock\t") + (reason ? reason : ""), detail,
           start, end);
  };
  abi::SetAttribute<Kernel>(op, key, timed);
}

void TimeOperator(const nnvm::Op& op) {
  // These only queue other operators, or Python.
  for (const char* word : {"CachedOp", "_foreach", "_while_loop", "_cond", "Custom", "_mxop_tap"}) {
    if (op.name.find(word) != std::string::npos) return;
  }
  for (const std::string device : {"<cpu>", "<gpu>"}) {
    TimeKernel<mxnet::FCompute>(op, "FCompute" + device);
    TimeKernel<mxnet::FComputeEx>(op, "FComputeEx" + device);
    TimeKernel<mxnet::FStatefulCompute>(op, "FStatefulCompute" + device);
    TimeKernel<mxnet::FStatefulComputeEx>(op, "FStatefulComputeEx" + device);
  }
  if (const auto create = abi::GetAttribute<mxnet::FCreateOpState>(op, "FCreateOpState")) {
    abi::SetAttribute<mxnet::FCreateOpState>(op, "FCreateOpState",
                                             [create](const NodeAttrs& attrs, const auto&... rest) {
                                               const OpStatePtr state = create(attrs, rest...);
                                               const Node node = NodeOf(attrs);
                                               const std::lock_guard lock(states_mutex);
                                               if (state) nodes_by_state[state.get_var()] = node;
                                               return state;
                                             });
  }
}

void TimeJobs() {
  using abi::EngineFunctions;
  static EngineFunctions stock;
  abi::EditEngine(stock, [](EngineFunctions& functions) {
    functions.push = [](mxnet::Engine* engine, EngineFunctions::Job job, mxnet::Context context,
                        const EngineFunctions::Variables& read,
                        const EngineFunctions::Variables& written, mxnet::FnProperty property,
                        int priority, const char* name, bool waits) {
      if (name && !waits && property != mxnet::FnProperty::kDeleteVar &&
          property != mxnet::FnProperty::kAsync) {
        job = abi::ForMxnetOnce<EngineFunctions::Job>(
            [own = abi::FromMxnet(job), name = std::string(name)](auto... arguments) {
              const std::string call = name + "\tjob\t";  // the job frees this closure as it ends
              const int64_t before = kernels_run, start = Now();
              own(arguments...);
              if (kernels_run == before) Record(call, "", start, Now());
            });
      }
      stock.push(engine, std::move(job), context, read, written, property, priority, name, waits);
    };
  });
}

}  // namespace
}  // namespace mxop::profile

// Both return null, or the text of an error. This one needs a load, and an idle engine.
extern "C" const char* mxop_time_kernels(const char* path) {
  return mxop::ErrorOf([=] {
    mxop::profile::OpenTimings(path);
    for (const nnvm::Op* op : dmlc::Registry<nnvm::Op>::List()) mxop::profile::TimeOperator(*op);
  });
}

// It needs mxop_time_kernels first, and starts the engine, which the program may want to choose.
extern "C" const char* mxop_time_jobs() { return mxop::ErrorOf(mxop::profile::TimeJobs); }
