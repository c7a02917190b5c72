#include "ops/registry.h"

const weft_op *const wf_softmax_ops[] = {NULL};
