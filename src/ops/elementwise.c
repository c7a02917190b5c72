#include "ops/registry.h"

const weft_op *const wf_elementwise_ops[] = {NULL};
