#include "ops/registry.h"

const weft_op *const wf_random_ops[] = {NULL};
