/* A small model that uses several streams, cuBLAS and a user op. */
#ifndef WF_TESTS_CUDA_MODEL_H
#define WF_TESTS_CUDA_MODEL_H

#include "cuda/where.h"

#define ASSERT_CUDA(call) ck_assert_int_eq((call), cudaSuccess)

weft_value *add_weights(weft_graph *graph, const char *name, weft_shape shape);

/* A user op that copies x. `compute_cuda` may be NULL. */
weft_value *apply_user_op(weft_graph *graph, const char *name, weft_value *x,
                          weft_status (*compute_cuda)(weft_compute_context *));
weft_status copy_on_gpu(weft_compute_context *context);

/* Two branches of products, and an update of w. With `on_host`, one step has no kernel. */
typedef struct model {
    weft_graph *graph;
    weft_value *x, *w, *y, *update;
    weft_executor *executor;
    weft_plan *plan;
} model;

model build(bool on_host);
weft_status start(model *m, const char *device, const weft_allocator *allocator);
model started(const char *device, bool on_host);
void stop(const model *m);

weft_tensor batch(int step);
weft_status step(const model *m, int index);
void assert_alike(const model *gpu, const model *cpu);

#endif
