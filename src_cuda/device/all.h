// What the source of every kernel starts with.
#pragma once

// First, as the others need its definitions.
#include "src_cuda/device/builtins.h"

// The rest.
#include "ops/all.h"
#include "src_cuda/device/clip.h"
#include "src_cuda/device/cudnn_batch_norm.h"
#include "src_cuda/device/per_channel.h"
#include "src_cuda/device/rows.h"
#include "src_cuda/device/sweep.h"
#include "src_cuda/device/transpose.h"
#include "src_cuda/device/weight_sums.h"
