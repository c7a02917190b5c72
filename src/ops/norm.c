#include "ops/registry.h"

const weft_op *const wf_norm_ops[] = {NULL};
