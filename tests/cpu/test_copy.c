#include "base/memory.h"
#include "base/random.h"
#include "base/tensor.h"
#include "cpu/copy.h"
#include "cpu/pool.h"
#include "support/fixtures.h"

static int64_t draw(uint64_t *seed, int64_t limit) {
    *seed = wf_random_bits(*seed, 0);
    return (int64_t)(*seed % (uint64_t)limit);
}

typedef struct laid_out {
    weft_tensor memory, view;
} laid_out;

/* The axes in any order, some with gaps, reversed or, if allowed, broadcast. */
static laid_out random_layout(weft_dtype dtype, weft_shape shape, bool broadcasts, uint64_t *seed) {
    weft_tensor view = weft_tensor_view(NULL, dtype, shape, 0);
    int64_t count = 1, origin = 0;
    const int64_t rotation = draw(seed, 2) ? 0 : draw(seed, shape.rank);
    for (int64_t i = shape.rank - 1; i >= 0; i--) {
        const int64_t axis = (i + rotation) % shape.rank, kind = draw(seed, 8);
        const int64_t stride = kind == 0 ? 2 * count : count;
        view.strides[axis] = kind == 1 ? -stride : kind == 2 && broadcasts ? 0 : stride;
        origin += kind == 1 ? (shape.dims[axis] - 1) * stride : 0;
        count = stride * shape.dims[axis];
    }
    const weft_tensor memory = test_random(dtype, WEFT_SHAPE(count), 0, 250, *seed);
    view.data = wf_element(memory.data, dtype, origin);
    return (laid_out){memory, view};
}

REPEATED_TEST(any_layout_matches_a_copy_by_elements, 4) {
    const weft_dtype dtype = (weft_dtype[]){WEFT_U8, WEFT_F16, WEFT_F32, WEFT_I64}[_i];
    weft_allocator allocator;
    ASSERT_OK(wf_choose_allocator(&allocator, NULL, NULL));
    const wf_cpu cpu = {.threads = 3, .pool = wf_pool_new(&allocator, 3)};
    ASSERT_BUILT(cpu.pool);
    uint64_t seed = (uint64_t)_i;
    for (int trial = 0; trial < 120; trial++) {
        weft_shape shape = {1 + trial % 4, {0}};
        for (int64_t axis = 0; axis < shape.rank; axis++)
            shape.dims[axis] = 1 + draw(&seed, shape.rank <= 2 ? 75 : 11);
        if (trial < 3) /* enough for several threads */
            shape.dims[draw(&seed, shape.rank)] *= 140000 / weft_shape_count(shape);
        const laid_out from = random_layout(dtype, shape, true, &seed);
        uint64_t same_seed = seed;
        const laid_out actual = random_layout(dtype, shape, false, &seed);
        const laid_out expected = random_layout(dtype, shape, false, &same_seed);
        wf_cpu_copy(&cpu, &actual.view, &from.view);
        wf_copy_elements(&expected.view, &from.view);
        ASSERT_SAME_BITS(actual.memory, expected.memory);
    }
    wf_pool_free(cpu.pool);
}
