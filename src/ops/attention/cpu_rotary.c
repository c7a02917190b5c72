/* Shares the rows of a rotary embedding among the threads. */
#include "ops/attention/simd_rotary.h"

#include <string.h>

#include "base/dtype.h"
#include "base/loop.h"
#include "base/require.h"
#include "ops/attention/cpu.h"

enum { ELEMENTS_PER_THREAD = 1 << 14 };

typedef struct rotation_job {
    const wf_rotation *rotation;
    wf_loop rows; /* of x, y and the tables */
    int64_t width;
} rotation_job;

static void rotate_rows(void *argument, int64_t begin, int64_t end, const wf_cpu *worker) {
    const rotation_job *job = argument;
    const wf_rotation *rotation = job->rotation;
    const wf_loop *rows = &job->rows;
    const wf_rotary_kernels *kernels = WF_KERNELS(worker, wf_rotary_kernels);
    wf_rotate_row *rotate =
        rotation->interleaved ? kernels->rotate_neighbours : kernels->rotate_halves;
    const weft_dtype dtype = rotation->x->dtype;
    const int64_t size = wf_dtype_bytes(dtype), turned = 2 * rotation->pairs;
    for (wf_run run = wf_first_run(rows, begin, end); run.length; wf_next_run(rows, &run)) {
        for (int64_t i = 0; i < run.length; i++) {
            const char *x =
                (char *)rotation->x->data + (run.offsets[0] + i * wf_run_stride(rows, 0)) * size;
            char *y =
                (char *)rotation->y->data + (run.offsets[1] + i * wf_run_stride(rows, 1)) * size;
            const int64_t angle = run.offsets[2] + i * wf_run_stride(rows, 2);
            rotate(dtype, y, x, rotation->cosines + angle, rotation->sines + angle,
                   rotation->pairs);
            if (turned < job->width)
                memcpy(y + turned * size, x + turned * size,
                       (size_t)((job->width - turned) * size));
        }
    }
}

void wf_rotate_pairs(const wf_cpu *cpu, const wf_rotation *rotation) {
    WF_REQUIRE(2 * rotation->pairs <= rotation->x->shape.dims[rotation->x->shape.rank - 1]);
    weft_tensor x = *rotation->x, y = *rotation->y;
    const int64_t rank = y.shape.rank = x.shape.rank = x.shape.rank - 1;
    const weft_tensor tables = {.shape = {2, {x.shape.dims[rank - 2], 1}},
                                .strides = {rotation->pairs, 0}};
    rotation_job job = {rotation,
                        wf_loop_over(&y.shape, (const weft_tensor *[]){&x, &y, &tables}, 3),
                        x.shape.dims[rank]};
    wf_parallel_for(cpu, job.rows.count, ELEMENTS_PER_THREAD / job.width + 1, rotate_rows, &job);
}
