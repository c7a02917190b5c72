/* All of Weft but weft/distributed.h, which has a library of its own. weft/base.h gives the
 * conventions that every call follows. */
#ifndef WEFT_WEFT_H
#define WEFT_WEFT_H

#include <weft/attention.h>
#include <weft/autodiff.h>
#include <weft/base.h>
#include <weft/checkpoint.h>
#include <weft/conv.h>
#include <weft/data.h>
#include <weft/dlpack.h>
#include <weft/elementwise.h>
#include <weft/executor.h>
#include <weft/gradient_check.h>
#include <weft/graph.h>
#include <weft/indexing.h>
#include <weft/init.h>
#include <weft/kv_cache.h>
#include <weft/layout.h>
#include <weft/loss.h>
#include <weft/matmul.h>
#include <weft/metrics.h>
#include <weft/model.h>
#include <weft/nn.h>
#include <weft/norm.h>
#include <weft/onnx.h>
#include <weft/op.h>
#include <weft/optim.h>
#include <weft/pooling.h>
#include <weft/precision.h>
#include <weft/random.h>
#include <weft/reduce.h>
#include <weft/softmax.h>
#include <weft/tensor.h>
#include <weft/tokenizer.h>

#endif
