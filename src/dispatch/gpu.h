// Runs the kernels of ops/all.h on a GPU. `index` is a kernel's place in that list.
#pragma once

#include "dispatch/kernels.h"
#include "src_cuda/selftest/fixture.h"

namespace mxop::cuda {

// Queues the kernel, after the trials of whatever it launches for the first time. Returns false,
// with no array changed, once one of its operator's trials has failed on this card.
bool RunKernel(int index, const void* args, const Stream& stream);

// Whether clipping passes its trials, in every dtype. The first call holds them, on its own stream.
bool ProveClipping(Gpu& gpu);

// The two ways to do a kernel's work. Both refer to `args`, and the first is empty where cuDNN
// does not apply.
Work ThroughCudnn(int index, const void* args, const Stream& stream);
Work OwnWork(int index, const void* args);

// In gpu_scripts.cc.
const Script& ScriptOf(int index);
extern const Script kClippingScript;

}  // namespace mxop::cuda
