#include "ops/registry.h"

const weft_op *const wf_indexing_ops[] = {NULL};
