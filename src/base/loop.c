#include "base/loop.h"

static int64_t broadcast_stride(const weft_tensor *operand, int64_t axis, int64_t rank) {
    const int64_t own_axis = axis - (rank - operand->shape.rank);
    return own_axis < 0 || operand->shape.dims[own_axis] == 1 ? 0 : operand->strides[own_axis];
}

wf_loop wf_loop_over(const weft_shape *shape, const weft_tensor *const operands[], int count) {
    wf_loop loop = {.operand_count = count, .count = wf_count(shape), .dims = {1}};
    for (int64_t axis = 0; axis < shape->rank; axis++) {
        const int64_t dim = shape->dims[axis];
        if (dim == 1)
            continue;
        int64_t strides[WF_LOOP_OPERANDS];
        bool merges = loop.rank > 0;
        for (int i = 0; i < count; i++) {
            strides[i] = broadcast_stride(operands[i], axis, shape->rank);
            merges = merges && loop.strides[i][loop.rank - 1] == strides[i] * dim;
        }
        if (merges)
            loop.dims[loop.rank - 1] *= dim;
        else
            loop.dims[loop.rank++] = dim;
        for (int i = 0; i < count; i++)
            loop.strides[i][loop.rank - 1] = strides[i];
    }
    loop.rank += loop.rank == 0;
    return loop;
}

static void move(const wf_loop *loop, wf_run *run, int axis, int64_t distance) {
    run->position[axis] += distance;
    for (int i = 0; i < loop->operand_count; i++)
        run->offsets[i] += distance * loop->strides[i][axis];
}

wf_run wf_first_run(const wf_loop *loop, int64_t begin, int64_t end) {
    const int last = loop->rank - 1;
    wf_run run = {.remaining = end - begin};
    for (int axis = last; axis >= 0 && begin > 0; axis--) {
        move(loop, &run, axis, begin % loop->dims[axis]);
        begin /= loop->dims[axis];
    }
    run.length = wf_min(run.remaining, loop->dims[last] - run.position[last]);
    return run;
}

void wf_next_run(const wf_loop *loop, wf_run *run) {
    const int last = loop->rank - 1;
    run->remaining -= run->length;
    run->length = wf_min(run->remaining, loop->dims[last]);
    for (int axis = last; axis > 0; axis--) {
        move(loop, run, axis, -run->position[axis]);
        move(loop, run, axis - 1, 1);
        if (run->position[axis - 1] < loop->dims[axis - 1])
            break;
    }
}

int64_t wf_whole_runs(const wf_loop *loop, const wf_run *run, int64_t most) {
    const int last = loop->rank - 1;
    if (last == 0 || run->length < loop->dims[last] || run->length > most)
        return 1;
    return wf_min(wf_min(most, run->remaining) / run->length,
                  loop->dims[last - 1] - run->position[last - 1]);
}
