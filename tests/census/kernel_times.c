/* Times each kernel of a workload's step between two CUDA events, and prints a line of JSON for
 * each. A kernel runs alone, after a fill that empties the GPU's cache. The fill also keeps the GPU
 * busy while the host queues the kernel, so the time of launching is not counted. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include <cuda_runtime_api.h>

#include "census/watch.h"
#include "common/flags.h"
#include "graph/node.h"

/* Of one step of the program. A step within a loop has several calls in a round. */
typedef struct row {
    double best_ms, round_ms;
    int64_t least_bytes;
} row;

static row *rows;
static cudaEvent_t began, ended;
static void *filler;
static int64_t fill_bytes = 512 << 20;

static weft_status checked(cudaError_t error) {
    return error ? wf_fail(WEFT_ERROR_DEVICE, "%s", cudaGetErrorString(error)) : WEFT_OK;
}

static weft_status start_clock(int32_t step, void *stream) {
    (void)step;
    WF_TRY(checked(cudaMemsetAsync(filler, 0, (size_t)fill_bytes, stream)));
    return checked(cudaEventRecord(began, stream));
}

static weft_status stop_clock(int32_t step, void *stream, int64_t least_bytes) {
    float ms = 0;
    WF_TRY(checked(cudaEventRecord(ended, stream)));
    WF_TRY(checked(cudaEventSynchronize(ended)));
    WF_TRY(checked(cudaEventElapsedTime(&ms, began, ended)));
    rows[step].round_ms += ms;
    rows[step].least_bytes += least_bytes;
    return WEFT_OK;
}

static weft_status take_rounds(workload *w, int64_t rounds) {
    for (int64_t round = 0; round < rounds; round++) {
        const int32_t count = w->plan->current->step_count;
        for (int32_t i = 0; i < count; i++)
            rows[i] = (row){.best_ms = rows[i].best_ms};
        WF_TRY(take_watched_step(w, (watcher){start_clock, stop_clock}));
        for (int32_t i = 0; i < count; i++)
            if (round == 0 || rows[i].round_ms < rows[i].best_ms)
                rows[i].best_ms = rows[i].round_ms;
    }
    return WEFT_OK;
}

static void print_rows(const wf_program *program) {
    for (int32_t i = 0; i < program->step_count; i++) {
        const wf_step *step = &program->steps[i];
        if (rows[i].best_ms > 0)
            printf("{\"op\": \"%s\", \"node\": \"%s\", \"ms\": %.6f, \"bytes\": %" PRId64 "}\n",
                   step->routine ? "routine" : step->context.node->op->name,
                   wf_node_label(step->context.node).text, rows[i].best_ms, rows[i].least_bytes);
    }
}

static weft_status time_kernels(workload *w, int64_t rounds) {
    WF_TRY(w->step(w, 0));
    WF_TRY(checked(cudaEventCreateWithFlags(&began, cudaEventDefault)));
    WF_TRY(checked(cudaEventCreateWithFlags(&ended, cudaEventDefault)));
    WF_TRY(checked(cudaMalloc(&filler, (size_t)fill_bytes)));
    rows = calloc((size_t)w->plan->current->step_count, sizeof *rows);
    if (!rows)
        return wf_fail(WEFT_ERROR_MEMORY, "out of memory");
    WF_TRY(take_rounds(w, rounds));
    print_rows(w->plan->current);
    return WEFT_OK;
}

int main(int argc, char **argv) {
    const bool is_named = argc > 1 && argv[1][0] != '-';
    const char *name = is_named ? argv[1] : "", *precision = NULL;
    int64_t rounds = 10;
    if (is_named)
        argv[1] = argv[0];
    parse_flags(argc - is_named, argv + is_named,
                "Times each kernel of one step on cuda:0. The first argument is a training,\n"
                "norm, recurrent or streaming workload of weft-bench.",
                (flag[]){{"precision", "tf32, or mixed: bf16 or f16", .text = &precision},
                         {"rounds", "the best of this many is printed", .count = &rounds},
                         {"fill", "bytes to write before each kernel", .count = &fill_bytes},
                         {0}});
    workload w;
    const bool worked = set_up_watched(&w, name, precision, "cuda:0") && !time_kernels(&w, rounds);
    if (!worked)
        (void)fprintf(stderr, "%s: %s\n", name, weft_last_error());
    tear_down_watched(&w);
    free(rows);
    return !worked;
}
