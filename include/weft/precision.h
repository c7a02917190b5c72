/* Mixed precision. docs/training.md has the rules. */
#ifndef WEFT_PRECISION_H
#define WEFT_PRECISION_H

#include <weft/graph.h>

/* Has the matrix products, convolutions and attention that are built from now on cast their f32
 * operands to `dtype`: WEFT_BF16, WEFT_F16, or WEFT_F32 for a part of the model that needs it.
 * Layers then create f32 parameters, losses and sums are f32, and arithmetic that mixes these three
 * types is done in f32. Once it has been WEFT_F16, optimizers scale the loss by default.
 * Any other type is WEFT_ERROR_DTYPE, which becomes the graph's error, as a builder's does. */
WEFT_API weft_status weft_mixed_precision(weft_graph *graph, weft_dtype dtype);

#endif
