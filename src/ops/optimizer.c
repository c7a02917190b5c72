#include "ops/registry.h"

const weft_op *const wf_optimizer_ops[] = {NULL};
