#include "ops/registry.h"

const weft_op *const wf_conv_ops[] = {NULL};
