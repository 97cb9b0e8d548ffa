// Applies an epilogue to sums that another kernel has written.
#pragma once

#include "core/epilogue.h"
#include "cpu/context.h"

namespace mxop {

struct ApplyEpilogue {
  struct Args {
    Image y;  // which holds the sums
    Epilogue epilogue;
  };

  static void Run(const Args& args, cpu::Context& context);
};

}  // namespace mxop
