// What the source of every kernel starts with.
#pragma once

#include "src_cuda/device/clip_global_norm.h"
#include "src_cuda/device/cudnn_batch_norm.h"
#include "src_cuda/device/group_norm.h"
#include "src_cuda/device/l2_normalization.h"
#include "src_cuda/device/normalize.h"
#include "src_cuda/device/sample_norm.h"
#include "src_cuda/device/sweep.h"
#include "src_cuda/device/to_tensor.h"
