// normalize: y = (x - mean) / std, and dx = dy / std, which is the same on dy with a mean of 0.
// to_tensor, alone or fused with normalize, is a transposition in either direction.
#pragma once

#include "core/transpose.h"

namespace mxop {

template <class Table>
struct NormalizedChannels {
  Table table;

  AffineChannel operator[](int64_t channel) const {
    const MeanStd given = table.At(channel);
    return {given.mean, 1 / given.std, 0};
  }
};

struct Normalize {
  struct Args {
    Operands operands;
    MeanStdLists scaling;
  };

  template <class Backend>
  static void Run(const Args& args, Backend& backend) {
    const Operands& operands = args.operands;
    if (operands.view.size() == 0 || !operands.out.wanted()) return;
    using Table = typename Backend::MeanStdTable;
    const Table table = backend.Upload(args.scaling);
    if (IsInteger(operands.dtype)) return backend.DivideIntegers(operands, table);
    Backend::VisitFloat(operands.dtype, [&](auto element) {
      const MapOnly<AffineFormula<NormalizedChannels<Table>>> pass{{{table}}};
      backend.template Sweep<decltype(element)>(operands, pass);
    });
  }
};

struct Transpose {
  using Args = TransposeArgs;

  template <class Backend>
  static void Run(const Args& args, Backend& backend) {
    if (args.images * args.pixels * args.channels > 0 && args.out.wanted()) backend.Transpose(args);
  }
};

}  // namespace mxop
