#include "ops/registry.h"

const weft_op *const wf_reduce_ops[] = {NULL};
