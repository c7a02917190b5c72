/* Checking gradients against finite differences: for user ops, and for whole models. */
#ifndef WEFT_GRADIENT_CHECK_H
#define WEFT_GRADIENT_CHECK_H

#include <weft/executor.h>

typedef struct weft_gradient_check_options {
    size_t size;
    const weft_allocator *allocator; /* NULL: the C library's */
    uint64_t seed;                   /* for parameters, random ops and the choice of elements */
    /* How far an element is moved, relative to its size if that is above 1. 0: 1e-6 if every
     * tensor is f64, and otherwise 2e-3. */
    double step;
    /* The relative error that passes, beyond the differences' own uncertainty. 0: 1e-6 if every
     * tensor is f64, and otherwise 2e-3. */
    double tolerance;
    int32_t elements; /* the most that are tried of each tensor, at two runs each */
    weft_mode mode;
} weft_gradient_check_options;

#define WEFT_GRADIENT_CHECK_DEFAULTS                                                               \
    { sizeof(weft_gradient_check_options), NULL, 0, 0, 0, 64, WEFT_TRAIN }

/* Builds the function to check, with an output of any shape, on a graph of the checker's own.
 * `inputs` has a value for each tensor. */
typedef weft_value *weft_checked_function(weft_graph *graph, weft_values inputs, void *user_data);

/* Calls `function` once, and checks its gradient at the `count` host tensors, on the CPU: with
 * respect to each float tensor, and to each parameter that the function creates. Floats must be
 * f64, which is much the sharper test, or f32. At a kink, any slope between the two sides' passes.
 * Every run has guard bytes, so an op that writes outside its outputs fails too. Any state
 * (see weft/state.h) starts each run as zeros.
 *
 * Forward mode must then agree with the gradients, along one random direction. That is left out
 * only where no op has a `tangent` rule of the user's, and some op's gradient cannot be
 * differentiated.
 *
 * A wrong derivative gives WEFT_ERROR_DATA, and a message with the element and both figures. Other
 * failures are those of building and running the function. Nothing is kept after the call, and
 * several threads may check at once. */
WEFT_API weft_status weft_check_gradients(weft_checked_function *function, void *user_data,
                                          const weft_tensor *tensors, size_t count,
                                          const weft_gradient_check_options *options);

#endif
