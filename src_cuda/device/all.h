// What the source of every kernel starts with.
#pragma once

// First, as the others need its definitions.
#include "src_cuda/device/builtins.h"

// The operators that have GPU kernels.
#include "kernels/image/images.h"
#include "kernels/normalization/batch_norm.h"
#include "kernels/normalization/l2_normalization.h"
#include "kernels/normalization/sample_norm.h"
#include "kernels/normalization/softmax.h"
#include "kernels/reduction/moments.h"
#include "kernels/reduction/norm.h"

// The primitives.
#include "src_cuda/device/clip.h"
#include "src_cuda/device/cudnn_batch_norm.h"
#include "src_cuda/device/gamma_beta_sums.h"
#include "src_cuda/device/per_channel.h"
#include "src_cuda/device/rows.h"
#include "src_cuda/device/sweep.h"
#include "src_cuda/device/transpose.h"
