#include "ops/registry.h"

const weft_op *const wf_layout_ops[] = {NULL};
