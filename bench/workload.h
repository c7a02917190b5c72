/* A workload is a plan and what one timed step does with it. docs/performance.md defines each. */
#ifndef BENCH_WORKLOAD_H
#define BENCH_WORKLOAD_H

#include <weft/distributed.h>
#include <weft/weft.h>

enum { BATCHES = 16, MOST_ARRAYS = 2 * BATCHES };

typedef struct workload {
    weft_communicator *ranks; /* each trains on a whole batch of its own */
    weft_graph *g;
    weft_executor *executor;
    weft_plan_options plan_options;
    weft_plan *plan;
    weft_status (*step)(struct workload *w, int64_t index);
    weft_value *input, *labels, *result;
    weft_tensor inputs[BATCHES], targets[BATCHES];
    weft_array *arrays[MOST_ARRAYS];
    int array_count;
} workload;

/* Standard normal elements, or for an integer type uniform ones below `limit`. The workload owns
 * them. After a failure the tensor is one that every call refuses. */
weft_tensor random_tensor(workload *w, weft_dtype dtype, weft_shape shape, int64_t limit);

/* Each returns false if the name is not one of its own. A failure leaves w->plan NULL. */
bool set_up_training(workload *w, const char *name);
bool set_up_norm(workload *w, const char *name);
bool set_up_stream_conv(workload *w, const char *name);
bool set_up_product(workload *w, const char *name);
bool set_up_embedding(workload *w, const char *name, double seconds);

#endif
