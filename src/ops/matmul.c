#include "ops/registry.h"

const weft_op *const wf_matmul_ops[] = {NULL};
