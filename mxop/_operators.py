"""The names of mxop's operators."""

# Each explicit operator, and the stock operator that runs the same kernels.
STOCK_NAMES = {
    "mxop_l2_normalization": "L2Normalization",
    "mxop_batch_norm": "BatchNorm",
    "mxop_layer_norm": "LayerNorm",
    "mxop_instance_norm": "InstanceNorm",
    "mxop_group_norm": "GroupNorm",
    "mxop_normalize": "_image_normalize",
    "mxop_to_tensor": "_image_to_tensor",
}

FUSED_NAME = "mxop_to_normalized_tensor"

EXPLICIT_NAMES = (*STOCK_NAMES, FUSED_NAME)
