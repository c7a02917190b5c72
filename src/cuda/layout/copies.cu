/* Many copies in one launch: the parts of a concatenation, and the assignments that end a run. */
#include "base/narrow.h"
#include "cuda/launch.cuh"
#include "cuda/strided.cuh"

using namespace wf;

namespace {

constexpr int RANK = 4;

/* A strided copy in words of `word_bytes`. Sizes have 32 bits, so that many fit in one argument. */
struct Copy {
    void *to;
    const void *from;
    uint32_t count, word_bytes;
    uint32_t dims[RANK];
    int32_t to_strides[RANK], from_strides[RANK];

    template <typename T> WF_DEVICE void make() const {
        WF_GRID_LOOP(i, count) {
            int64_t to_at = 0, from_at = 0;
            uint32_t rest = (uint32_t)i;
#pragma unroll
            for (int axis = RANK - 1; axis >= 0; axis--) {
                const uint32_t outer = rest < dims[axis] ? 0 : rest / dims[axis];
                const int64_t position = rest - outer * dims[axis];
                to_at += position * to_strides[axis];
                from_at += position * from_strides[axis];
                rest = outer;
            }
            static_cast<T *>(to)[to_at] = static_cast<const T *>(from)[from_at];
        }
    }
};

struct Batch {
    static constexpr int CAPACITY = 48; /* a kernel's arguments must fit in 4 KiB */
    Copy copies[CAPACITY];
};

} // namespace

/* The blocks with one blockIdx.y make one copy. `gate` is as in primitives.cu. */
WF_KERNEL(copy_batch, BLOCK, Batch batch, const wf_fault *gate) {
    if (run_has_failed(gate))
        return;
    const Copy &copy = batch.copies[blockIdx.y];
    if (copy.word_bytes == 16)
        copy.make<uint4>();
    else if (copy.word_bytes == 8)
        copy.make<uint64_t>();
    else if (copy.word_bytes == 4)
        copy.make<uint32_t>();
    else if (copy.word_bytes == 2)
        copy.make<uint16_t>();
    else
        copy.make<uint8_t>();
}

namespace {

bool fits_32_bits(const wf_loop &loop) {
    bool fits = loop.rank <= RANK && loop.count <= INT32_MAX;
    for (int axis = 0; axis < loop.rank; axis++)
        for (int operand = 0; operand < 2; operand++)
            fits = fits && llabs(loop.strides[operand][axis]) <= INT32_MAX;
    return fits;
}

Copy describe_copy(const weft_tensor *to, const weft_tensor *from, wf_loop loop) {
    const weft_tensor *const both[] = {to, from};
    const int64_t element_bytes = wf_dtype_bytes(to->dtype), pack = 16 / element_bytes;
    const bool in_words = wf_run_stride(&loop, 1) == 1 && divides_into_packs(loop, both, pack);
    const int64_t word = in_words ? pack : 1;
    loop = in_packs(loop, word);
    Copy copy = {to->data, from->data, (uint32_t)loop.count, (uint32_t)(word * element_bytes)};
    for (int axis = 0; axis < RANK; axis++) {
        const int own = axis - (RANK - loop.rank);
        copy.dims[axis] = own < 0 ? 1 : (uint32_t)loop.dims[own];
        copy.to_strides[axis] = own < 0 ? 0 : (int32_t)(loop.strides[0][own] / word);
        copy.from_strides[axis] = own < 0 ? 0 : (int32_t)(loop.strides[1][own] / word);
    }
    return copy;
}

/* Gathers copies of which none touches what another writes. */
class Copier {
  public:
    explicit Copier(const weft_compute_context *owner) : context(owner) {}

    weft_status add(const weft_tensor *to, const weft_tensor *from) {
        const wf_loop loop = loop_over(to->shape, to, from);
        if (loop.count == 0)
            return WEFT_OK;
        if (!fits_32_bits(loop))
            return wf_cuda_copy(context, to, from);
        batch.copies[count] = describe_copy(to, from, loop);
        longest = wf_max(longest, batch.copies[count].count);
        return ++count == Batch::CAPACITY ? flush() : WEFT_OK;
    }

    weft_status flush() {
        Grid grid = grid_for(context, longest);
        grid.blocks.y = (unsigned)count;
        longest = count = 0;
        return launch(context, copy_batch, grid, batch,
                      context->node->is_commit ? context->fault : nullptr);
    }

  private:
    const weft_compute_context *context;
    Batch batch = {};
    int count = 0;
    int64_t longest = 0;
};

weft_status launch_concat(weft_compute_context *context) {
    const weft_tensor &whole = *context->outputs[0];
    const int64_t axis = (wf_axis_of(context->node) + whole.shape.rank) % whole.shape.rank;
    Copier copier(context);
    int64_t start = 0;
    for (int i = 0; i < context->input_count; i++) {
        const weft_tensor *part = context->inputs[i];
        const weft_tensor place = wf_narrow(whole, axis, start, part->shape.dims[axis]);
        WF_TRY(copier.add(&place, part));
        start += part->shape.dims[axis];
    }
    return copier.flush();
}

/* Each step gives its first input the elements of its second. */
weft_status launch_assignments(const weft_compute_context *const *contexts, int count) {
    Copier copier(contexts[0]);
    for (int i = 0; i < count; i++)
        WF_TRY(copier.add(contexts[i]->inputs[0], contexts[i]->inputs[1]));
    return copier.flush();
}

weft_status launch_assignment(weft_compute_context *context) {
    const weft_tensor *to = context->inputs[0];
    return wf_count(&to->shape) ? wf_cuda_copy(context, to, context->inputs[1]) : WEFT_OK;
}

constexpr wf_cuda_kernel assignment(const char *op) {
    return {op,    launch_assignment, nullptr, nullptr,
            false, WF_CUDA_PROVEN,    nullptr, launch_assignments};
}

} // namespace

extern "C" const wf_cuda_kernel wf_cuda_layout_copies_kernels[] = {
    {"concat", launch_concat}, assignment("assign"), assignment("state_next"), {}};
