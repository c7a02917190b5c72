/* Advancing and reading the rings of a plan's state. A ring's position is read on the device, so a
 * recorded run stays right as the position moves. */
#include "cuda/launch.cuh"
#include "cuda/strided.cuh"
#include "ops/state/state.h"

using namespace wf;

/* ring[(position + i) % length, :] = block[i, :], for `count` elements in rows of `width`. */
template <typename T>
WF_KERNEL(push_rows, BLOCK, T *ring, const int64_t *position, const T *block, int64_t length,
          int64_t width, int64_t count, const wf_fault *gate) {
    if (run_has_failed(gate))
        return;
    WF_GRID_LOOP(i, count) {
        ring[wf_ring_row(*position, i / width, length) * width + i % width] = block[i];
    }
}

/* A kernel of its own, because every thread of push_rows must have read the old position. */
WF_KERNEL(advance_position, BLOCK, int64_t *position, int64_t rows, int64_t length,
          const wf_fault *gate) {
    if (grid_thread() == 0 && !run_has_failed(gate))
        *position = wf_ring_row(*position, rows, length);
}

/* y[k * rows + i, :] = ring[(position + k * spacing + i) % length, :], for `count` elements. */
template <typename T>
WF_KERNEL(read_rows, BLOCK, T *y, const T *ring, const int64_t *position,
          wf_ring_read_attributes read, int64_t length, int64_t width, int64_t count) {
    WF_GRID_LOOP(i, count) {
        const int64_t row = i / width, age = row / read.rows * read.spacing + row % read.rows;
        y[i] = ring[wf_ring_row(*position, age, length) * width + i % width];
    }
}

static weft_status launch_push(weft_compute_context *context) {
    const weft_tensor *ring = context->inputs[WF_RING], *block = context->inputs[WF_RING_BLOCK];
    int64_t *position = elements<int64_t>(context->inputs[WF_RING_POSITION]);
    const int64_t length = ring->shape.dims[0], count = wf_count(&block->shape);
    if (count == 0)
        return WEFT_OK;
    WF_TRY(with_bits(ring->dtype, [&](auto zero) {
        using T = decltype(zero);
        return launch(context, push_rows<T>, grid_for(context, count), elements<T>(ring), position,
                      elements<T>(block), length, wf_ring_row_elements(ring), count,
                      context->fault);
    }));
    return launch(context, advance_position, grid_for(context, 1), position, block->shape.dims[0],
                  length, context->fault);
}

static weft_status launch_read(weft_compute_context *context) {
    const weft_tensor *ring = context->inputs[WF_RING], *y = context->outputs[0];
    const int64_t count = wf_count(&y->shape);
    return with_bits(ring->dtype, [&](auto zero) {
        using T = decltype(zero);
        return launch(context, read_rows<T>, grid_for(context, count), elements<T>(y),
                      elements<T>(ring), elements<int64_t>(context->inputs[WF_RING_POSITION]),
                      attributes<wf_ring_read_attributes>(context), ring->shape.dims[0],
                      wf_ring_row_elements(ring), count);
    });
}

extern "C" const wf_cuda_kernel wf_cuda_state_kernels[] = {
    {"ring_push", launch_push}, {"ring_read", launch_read}, {}};
