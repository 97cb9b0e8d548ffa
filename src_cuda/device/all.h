// What the source of every kernel starts with.
#pragma once

// First, as the others need its definitions.
#include "src_cuda/device/builtins.h"

// The operators that have GPU kernels.
#include "ops/batch_norm.h"
#include "ops/images.h"
#include "ops/l2_normalization.h"
#include "ops/moments.h"
#include "ops/norm.h"
#include "ops/sample_norm.h"
#include "ops/softmax.h"

// The primitives.
#include "src_cuda/device/clip.h"
#include "src_cuda/device/cudnn_batch_norm.h"
#include "src_cuda/device/gamma_beta_sums.h"
#include "src_cuda/device/per_channel.h"
#include "src_cuda/device/rows.h"
#include "src_cuda/device/sweep.h"
#include "src_cuda/device/transpose.h"
