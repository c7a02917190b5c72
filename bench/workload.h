/* A workload is a plan and what one timed step does with it. docs/performance.md defines each. */
#ifndef BENCH_WORKLOAD_H
#define BENCH_WORKLOAD_H

#include <weft/distributed.h>
#include <weft/weft.h>

enum { BATCHES = 16, MOST_ARRAYS = 2 * BATCHES };

/* One call on a stream is too short for the clock, so a step is always this many samples. */
enum { SAMPLES_A_STEP = 4096 };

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
    int64_t block; /* of a stream: the samples in a call */
} workload;

/* Standard normal elements, or for an integer type uniform ones below `limit`. The workload owns
 * them. After a failure the tensor is one that every call refuses. */
weft_tensor random_tensor(workload *w, weft_dtype dtype, weft_shape shape, int64_t limit);

/* `name` is f32, tf32, or for mixed precision bf16 or f16. NULL is f32. False for any other. */
bool choose_precision(weft_graph *g, weft_executor_options *options, const char *name);

/* Moves a training workload's batches to the executor's device, so that no step uploads one. */
weft_status make_batches_resident(workload *w);

/* Feeds a batch and its targets, runs, and fetches the loss. */
weft_status training_step(workload *w, int64_t index);

/* As an audio callback would: feeds a block, runs, and fetches the result into targets[0]. */
weft_status stream_step(workload *w, int64_t index);

/* Compiles w->result for blocks of that many samples, and makes stream_step() the step. */
void start_stream(workload *w, int64_t block);

/* Each returns false if the name is not one of its own. A failure leaves w->plan NULL. */
bool set_up_training(workload *w, const char *name);
bool set_up_norm(workload *w, const char *name);
bool set_up_stream_conv(workload *w, const char *name);
bool set_up_recurrent(workload *w, const char *name);
bool set_up_derivatives(workload *w, const char *name);
bool set_up_product(workload *w, const char *name);
bool set_up_peak(workload *w, const char *name);
bool set_up_embedding(workload *w, const char *name, double seconds);

#endif
