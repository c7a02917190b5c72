#include "ops/registry.h"

const weft_op *const wf_pooling_ops[] = {NULL};
