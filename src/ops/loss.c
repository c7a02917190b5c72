#include "ops/registry.h"

const weft_op *const wf_loss_ops[] = {NULL};
