#include "ops/registry.h"

const weft_op *const wf_attention_ops[] = {NULL};
