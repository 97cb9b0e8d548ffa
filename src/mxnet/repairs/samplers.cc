// Random samplers. Where stock's draws are right, they stay as they are.
#include <algorithm>
#include <cmath>

#include "mxnet/repairs/repairs.h"

namespace mxop {
namespace {

using mxnet::TBlob;

// The input becomes a copy with room for one more element, which lasts as long as the result.
[[nodiscard]] std::vector<char> Detach(TBlob& input) {
  const int64_t each = SizeOf(DType(input.type_flag_));
  std::vector<char> copy((input.Size() + 1) * each);
  std::memcpy(copy.data(), input.dptr_, input.Size() * each);
  input = TBlob(static_cast<void*>(copy.data()), input.shape_, mshadow::cpu::kDevMask,
                input.type_flag_);
  return copy;
}

// These reject samples until one fits, which with some parameters none ever does. Stock's kernel
// gets a 1 in the place of such a parameter, and its samples become NaN. `shape` is the input that
// must not be negative either.
void SampleOrNan(StockCall& call, size_t shape) {
  RefuseEmptyInputs(call);
  const std::vector<TBlob> given = call.in;
  const auto is_bad = [&](size_t k, int64_t i) {
    const double value = ElementOf(given[k], i);
    return !std::isfinite(value) || (k == shape && value < 0);
  };
  std::vector<std::vector<char>> copies(given.size());
  for (size_t k = 0; k < given.size(); ++k) {
    for (size_t i = 0; i < given[k].Size(); ++i) {
      if (!is_bad(k, i)) continue;
      if (copies[k].empty()) copies[k] = Detach(call.in[k]);
      SetElement(call.in[k], i, 1);
    }
  }
  call.Run();
  // Numpy's samplers broadcast their parameters. The others draw a block of samples for each.
  const TBlob& out = call.out[0];
  const bool broadcasts = call.attrs.op->name == "_npi_gamma";
  for (size_t k = 0; k < given.size(); ++k) {
    for (size_t i = 0; i < out.Size() && !copies[k].empty(); ++i) {
      int64_t source = broadcasts ? 0 : i / (out.Size() / given[k].Size()), rest = i, stride = 1;
      for (int back = 1; broadcasts && back <= std::min(given[k].ndim(), out.ndim()); ++back) {
        const int64_t own = given[k].size(given[k].ndim() - back),
                      all = out.size(out.ndim() - back);
        source += rest % all % own * stride, rest /= all, stride *= own;
      }
      if (is_bad(k, source)) SetElement(out, i, NAN);
    }
  }
}

// Where a draw lies beyond the sum of the probabilities, stock picks the class after the last. This
// gives the nearest one that can occur.
int64_t PossibleClass(const TBlob& probabilities, int64_t first, int64_t count, int64_t drawn) {
  int64_t chosen = std::min(drawn, count - 1);
  const int step = drawn == 0 ? 1 : -1;
  while (!(ElementOf(probabilities, first + chosen) > 0)) {
    if (chosen += step; chosen < 0 || chosen == count) return std::min(drawn, count - 1);
  }
  return chosen;
}

void Multinomial(StockCall& call) {
  RefuseEmptyInputs(call);
  if (call.out[0].Size() == 0) return;
  const std::vector<char> padded = call.out.size() > 1 ? Detach(call.in[0]) : std::vector<char>();
  call.Run();
  const TBlob &probabilities = call.in[0], &out = call.out[0];
  const int64_t classes = probabilities.size(probabilities.ndim() - 1);
  const int64_t draws = out.Size() / (probabilities.Size() / classes);
  for (size_t i = 0; i < out.Size(); ++i) {
    const int64_t drawn = ElementOf(out, i);
    if (drawn > 0 && drawn < classes) continue;
    const int64_t first = i / draws * classes;
    const int64_t chosen =
        PossibleClass(probabilities, first, classes, std::max<int64_t>(drawn, 0));
    if (chosen == drawn) continue;
    SetElement(out, i, chosen);
    if (call.out.size() > 1)
      SetElement(call.out[1], i, std::log(ElementOf(probabilities, first + chosen)));
  }
}

void Choice(StockCall& call) {
  const int64_t count = call.out[0].Size();
  const int64_t classes = IsGiven(call.attrs, "a") ? Number(call.attrs, "a", 0) : call.in[0].Size();
  const bool replaces = Flag(call.attrs, "replace", true),
             is_weighted = Flag(call.attrs, "weighted", false);
  if (count == 0) return;
  if (classes < (replaces ? 1 : count))
    Refuse(call.attrs, "a has ", classes, " elements, too few for ", count, " samples");
  if (is_weighted && int64_t(call.in.back().Size()) != classes)
    Refuse(call.attrs, "p must have ", classes, " elements, but has ", call.in.back().Size());
  call.Run();
  int64_t* const drawn = call.out[0].dptr<int64_t>();
  for (int64_t i = 0; is_weighted && replaces && i < count; ++i)
    drawn[i] = PossibleClass(call.in.back(), 0, classes, drawn[i]);
  // Stock draws the right set, but leaves it nearly in order.
  if (!is_weighted && !replaces)
    std::shuffle(drawn, drawn + count, abi::GeneratorOf(call.context.requested[0]));
}

}  // namespace

void RepairSamplers() {
  constexpr size_t kNeither = -1;
  for (const auto& [name, shape] : {std::pair<const char*, size_t>{"_sample_gamma", 0},
                                    {"_sample_negative_binomial", 0},
                                    {"_sample_generalized_negative_binomial", 1},
                                    {"_sample_poisson", kNeither},
                                    {"_npi_gamma", kNeither}}) {
    Repair(name, [shape = shape](StockCall& call) { SampleOrNan(call, shape); });
  }
  const auto with_parameters = [](StockCall& call) { RefuseEmptyInputs(call), call.Run(); };
  for (const nnvm::Op* op : dmlc::Registry<nnvm::Op>::List()) {
    if (op->name.rfind("_random_pdf_", 0) == 0) Repair(op->name, with_parameters);
  }
  for (const char* name : {"_sample_uniform", "_sample_normal", "_sample_exponential"})
    Repair(name, with_parameters);
  Repair("_sample_multinomial", Multinomial);
  Repair("_npi_choice", Choice);
}

}  // namespace mxop
