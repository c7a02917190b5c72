/* Times one workload, and prints the median step as a line of JSON. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/flags.h"
#include "common/ranks.h"
#include "common/timing.h"
#include "workload.h"

static weft_status take_step(void *context, int64_t index) {
    workload *w = context;
    return w->step(w, index);
}

/* Rank 0 keeps the time, and tells the others before each step that there is one. */
static weft_status lead_step(void *context, int64_t index) {
    workload *w = context;
    const weft_status status = weft_agree(w->ranks, WEFT_OK);
    return status ? status : w->step(w, index);
}

/* The other ranks get 0, and their batches in another order. */
static double median_on_ranks(workload *w, double seconds) {
    const int rank = weft_communicator_rank(w->ranks);
    if (weft_communicator_size(w->ranks) == 1)
        return median_seconds(take_step, w, seconds);
    if (rank == 0) {
        const double median = median_seconds(lead_step, w, seconds);
        (void)on_any_rank(w->ranks, true);
        return median;
    }
    for (int64_t index = rank; !on_any_rank(w->ranks, false); index++)
        if (w->step(w, index))
            return -1;
    return 0;
}

static int measure(workload *w, const char *name, double seconds, bool resident) {
    if (w->executor && !set_up_training(w, name) && !set_up_norm(w, name) &&
        !set_up_embedding(w, name, seconds) && !set_up_stream_conv(w, name) &&
        !set_up_product(w, name) && !set_up_peak(w, name) && !set_up_recurrent(w, name) &&
        !set_up_derivatives(w, name)) {
        (void)fprintf(stderr, "there is no workload \"%s\"; see --help\n", name);
        return 2;
    }
    const bool is_ready = w->plan && !(resident && w->labels && make_batches_resident(w));
    const double median = is_ready ? median_on_ranks(w, seconds) : -1;
    if (median < 0) {
        (void)fprintf(stderr, "%s\n", weft_last_error());
        return 1;
    }
    char label[256];
    const int ranks = weft_communicator_size(w->ranks);
    (void)snprintf(label, sizeof label, "%s on %d ranks", name, ranks);
    print_timing(w->executor, ranks > 1 ? label : name, median);
    return 0;
}

int main(int argc, char **argv) {
    weft_executor_options options = WEFT_EXECUTOR_DEFAULTS;
    double seconds = 2;
    bool profile = false, recompute = false, resident = false;
    const char *trace = NULL, *precision = NULL;
    const bool named = argc > 1 && argv[1][0] != '-';
    const char *name = named ? argv[1] : "";
    if (named)
        argv[1] = argv[0];
    parse_flags(
        argc - named, argv + named,
        "The first argument is the workload: tiny, mlp, cnn, gpt, mlp-large, gpt-large,\n"
        "embedding, stream-conv-64,\n"
        "a recurrent model such as stream-lstm-32-64, hand-lstm-32-64 or train-gru-24,\n"
        "a network's derivatives such as jacobian, hessian-f64 or hand-hessian-f64,\n"
        "a norm such as layernorm-4096x768 or batchnorm-64x32x14x14-bf16-last, or a matrix\n"
        "product such as product-nt-768x384x128 or product-tn-384x128x768-f64. A step of peak is\n"
        "10^8 operations of one thread's multiply-adds.\n"
        "Under mpirun, training is data-parallel, with a whole batch on each rank.",
        (flag[]){{"threads", "0 is one per CPU", .count = &options.threads},
                 {"seconds", "how long to measure", .number = &seconds},
                 {"device", "cpu, cuda:N or auto", .text = &options.device},
                 {"precision", "f32, tf32, or mixed: bf16 or f16", .text = &precision},
                 {"resident", "keep the batches on the device", .present = &resident},
                 {"recompute", "repeat forward nodes to save memory", .present = &recompute},
                 {"profile", "also print the time of each node and op", .present = &profile},
                 {"trace", "a file for the last step as a Chrome trace", .text = &trace},
                 {0}});
    workload w = {
        .ranks = join_ranks(&options), .g = weft_graph_new(), .plan_options = WEFT_PLAN_DEFAULTS};
    w.plan_options.profile = profile || trace;
    w.plan_options.recompute = recompute;
    int code = 2;
    if (choose_precision(w.g, &options, precision)) {
        w.executor = weft_distributed_executor_new(w.g, w.ranks, &options);
        code = measure(&w, name, seconds, resident);
    } else {
        (void)fprintf(stderr, "--precision is f32, tf32, bf16 or f16, not \"%s\"\n", precision);
    }
    if (code == 0 &&
        !report_profile(w.plan, profile, weft_communicator_rank(w.ranks) ? NULL : trace))
        code = 1;
    weft_executor_free(w.executor);
    weft_graph_free(w.g);
    weft_communicator_free(w.ranks);
    for (int i = 0; i < w.array_count; i++)
        weft_array_free(w.arrays[i]);
    return code;
}
