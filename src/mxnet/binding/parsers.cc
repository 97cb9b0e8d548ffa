#include "mxnet/binding/parsers.h"

#include "mxnet/binding/memo.h"
#include "mxnet/binding/registry.h"

namespace mxop {
namespace {

// Only for a parser whose result follows from the arguments. Custom's, for one, calls Python.
void Remember(const char* name) {
  auto& parser = const_cast<nnvm::Op*>(nnvm::Op::Get(name))->attr_parser;
  if (!parser) return;
  parser = abi::ForMxnet(Parser([parse = abi::FromMxnet(parser)](nnvm::NodeAttrs* attrs) {
    dmlc::any& parsed = abi::ParsedOf(*attrs);
    if (!parsed.empty()) return parse(attrs);
    thread_local Memo<dmlc::any> known;
    const dmlc::any& found = known.Find(Key(*attrs).bytes(), [&] {
      const abi::Arguments given = abi::ArgumentsOf(*attrs);
      parse(attrs);
      return abi::ArgumentsOf(*attrs) == given ? parsed : dmlc::any();  // some are rewritten
    });
    if (!parsed.empty()) return;
    found.empty() ? parse(attrs) : void(parsed = found);
  }));
}

}  // namespace

void RememberParsedArguments() {
  for (const Operator& op : Operators()) {
    if (op.origin == Origin::kReplaces) Remember(op.name);
  }
  for (const char* name : {"Reshape", "expand_dims", "squeeze", "_zeros", "_ones", "_full",
                           "_arange", "_np_reshape", "_npx_reshape", "_npi_zeros", "_npi_ones"}) {
    Remember(name);
  }
}

}  // namespace mxop
