/* On seeded random graphs, weft_vmap() gives what a run for each sample gives. The graphs have
 * loops, while-loops and branches inside each other, whose conditions may differ between samples.
 * The same holds for derivatives in either mode, whether they are taken before the batching or
 * after it. */
#include "base/random.h"
#include "support/fixtures.h"

enum { WIDTH = 3, STEPS = 4, SAMPLES = 4, INPUTS = 3, MOST_VALUES = 64, GRAPHS = 24 };

/* Every value of the pool is a vector of WIDTH. */
typedef struct generator {
    weft_graph *g;
    uint64_t seed, draws;
    weft_value *matrix, *pool[MOST_VALUES];
    int count;
} generator;

static int draw(generator *r, int limit) {
    return (int)(wf_random_bits(r->seed, r->draws++) % (uint64_t)limit);
}

/* Half of the time it is the newest, so that chains are long. */
static weft_value *pick(generator *r) {
    return r->pool[draw(r, 2) ? r->count - 1 : draw(r, r->count)];
}

static weft_value *is_positive(generator *r, weft_value *x) {
    return weft_greater(r->g, weft_select(r->g, x, 0, draw(r, WIDTH)),
                        weft_scalar(r->g, WEFT_F64, 0));
}

static weft_value *add_op(generator *r) {
    weft_graph *g = r->g;
    weft_value *a = pick(r), *b = pick(r);
    switch (draw(r, 11)) {
    case 0:
        return weft_sin(g, weft_mul_scalar(g, weft_add(g, a, b), 3));
    case 1:
        return weft_mul(g, weft_tanh(g, a), b);
    case 2:
        return weft_matmul(g, r->matrix, a);
    case 3:
        return weft_linear(g, a, r->matrix, b);
    case 4:
        return weft_layer_norm(g, a, b, NULL, NULL);
    case 5:
        return weft_sub(g, weft_softmax(g, a, 0), b);
    case 6:
        return weft_sub(g, weft_roll(g, a, 0, 1), weft_mean(g, b, NULL));
    case 7:
        return weft_slice(g, weft_concat(g, WEFT_VALUES(a, b), 0), 0, 0, WEFT_END, 2);
    case 8:
        return weft_add(g, b, weft_index_select(g, r->matrix, 0, weft_argmax(g, a, NULL)));
    case 9:
        return weft_sum(g, weft_cos(g, weft_mul(g, weft_unsqueeze(g, a, 1), b)), WEFT_AXES(0));
    default:
        return weft_sub(g, a, weft_expand_like(g, weft_count(g, b, WEFT_F64, NULL), b));
    }
}

static weft_value *add_stretch(generator *r, int depth);

/* Builds on `first`, and then forgets what lies in the body. */
// NOLINTNEXTLINE(misc-no-recursion): `depth` bounds it
static weft_value *add_body(generator *r, weft_value *first, int depth) {
    const int outside = r->count;
    r->pool[r->count++] = first;
    weft_value *last = add_stretch(r, depth - 1);
    r->count = outside;
    return last;
}

// NOLINTNEXTLINE(misc-no-recursion): as above
static weft_value *add_loop(generator *r, int depth) {
    weft_graph *g = r->g;
    const bool has_condition = draw(r, 2);
    weft_loop_options options = WEFT_LOOP_DEFAULTS;
    options.reverse = !has_condition && draw(r, 2);
    weft_value *rows[STEPS], *first = pick(r);
    for (int i = 0; i < STEPS; i++)
        rows[i] = pick(r);
    weft_value *sequence = weft_stack(g, (weft_values){rows, STEPS}, 1);
    weft_loop *loop = weft_loop_begin(g, &options);
    weft_value *carry = weft_loop_carry(loop, first), *slice = weft_loop_slice(loop, sequence, 1);
    weft_value *trips = weft_loop_carry(loop, weft_scalar(g, WEFT_F64, 0));
    if (has_condition)
        weft_loop_while(loop, is_positive(r, weft_add_scalar(g, draw(r, 4) ? carry : slice, 0.5)));
    weft_value *next = add_body(r, draw(r, 2) ? weft_add(g, carry, slice) : carry, depth);
    weft_loop_next(loop, carry, weft_tanh(g, next));
    weft_loop_next(loop, trips, weft_add_scalar(g, trips, 0.25));
    weft_loop_end(loop);
    weft_value *stacked = weft_loop_stacked(loop, draw(r, 4) ? next : first, 0);
    weft_value *last = weft_sub(g, weft_loop_final(loop, carry), weft_loop_final(loop, trips));
    return weft_add(g, last, weft_select(g, weft_cumsum(g, stacked, 0), 0, draw(r, STEPS)));
}

/* The logarithm is NaN for a sample that does not take that side. */
// NOLINTNEXTLINE(misc-no-recursion): as above
static weft_value *add_branch(generator *r, int depth) {
    weft_graph *g = r->g;
    weft_value *x = pick(r), *decider = weft_select(g, x, 0, draw(r, WIDTH));
    weft_if *branch = weft_if_begin(g, weft_greater(g, decider, weft_scalar(g, WEFT_F64, 0.1)));
    weft_value *a = add_body(r, weft_add(g, x, weft_log(g, decider)), depth);
    weft_if_else(branch);
    weft_value *b = draw(r, 3) ? add_body(r, x, depth) : x;
    weft_if_end(branch);
    return weft_if_result(branch, a, b);
}

// NOLINTNEXTLINE(misc-no-recursion): as above
static weft_value *add_stretch(generator *r, int depth) {
    for (int left = 1 + draw(r, 2 + depth); left > 0; left--) {
        const int kind = depth > 0 ? draw(r, 4) : 2;
        weft_value *value = kind == 0   ? add_loop(r, depth)
                            : kind == 1 ? add_branch(r, depth)
                                        : add_op(r);
        r->pool[r->count++] = value;
    }
    return r->pool[r->count - 1];
}

/* ---- Comparing ---- */

static weft_shape with_axis(weft_shape shape, int64_t axis, int64_t length) {
    for (int64_t i = shape.rank++; i > axis; i--)
        shape.dims[i] = shape.dims[i - 1];
    shape.dims[axis] = length;
    return shape;
}

static weft_tensor sample_of(weft_tensor batch, int64_t axis, int64_t k) {
    weft_shape shape = batch.shape;
    shape.dims[axis] = 1;
    weft_tensor sample = test_zeros(batch.dtype, shape);
    batch.shape = shape;
    batch.data = (double *)batch.data + k * batch.strides[axis];
    ASSERT_OK(weft_tensor_copy(sample, batch));
    shape.rank--;
    for (int64_t i = axis; i < shape.rank; i++)
        shape.dims[i] = shape.dims[i + 1];
    return weft_tensor_view(sample.data, sample.dtype, shape, 0);
}

/* A function's value, its tangent, and its gradient by each input. */
enum { VALUE, TANGENT, GRADIENTS, RESULTS = GRADIENTS + INPUTS };

static void differentiate(weft_graph *g, weft_value *const *inputs, weft_value **results) {
    weft_value *directions[INPUTS];
    for (int i = 0; i < INPUTS; i++)
        directions[i] = weft_cos(g, inputs[i]);
    const weft_values sources = {inputs, INPUTS};
    ASSERT_OK(weft_jvp(g, WEFT_VALUES(results[VALUE]), sources, (weft_values){directions, INPUTS},
                       results + TANGENT));
    ASSERT_OK(weft_gradients(g, weft_sum(g, weft_sin(g, results[VALUE]), NULL), sources,
                             results + GRADIENTS));
}

typedef struct problem {
    weft_value *inputs[INPUTS], *fed[INPUTS]; /* of one sample; and those, or their batches */
    int64_t axes[INPUTS];                     /* of the batches, or -1 for a shared input */
    int64_t result_axes[RESULTS];
    weft_value *of_sample[RESULTS];
    weft_value *batched_last[RESULTS], *batched_first[RESULTS];
    test_feed feeds[INPUTS + 1];
} problem;

static void add_batches(generator *r, problem *p) {
    static const char *const names[INPUTS] = {"as", "bs", "ms"};
    const int batched = 1 + draw(r, (1 << INPUTS) - 1);
    weft_value *samples[INPUTS], *batches[INPUTS];
    int64_t batch_axes[INPUTS];
    size_t count = 0;
    for (int i = 0; i < INPUTS; i++) {
        weft_shape shape = weft_value_shape(p->inputs[i]);
        p->fed[i] = p->inputs[i];
        p->axes[i] = batched >> i & 1 ? draw(r, (int)shape.rank + 1) : -1;
        if (p->axes[i] >= 0) {
            const int64_t length = draw(r, 2) ? WEFT_ANY : SAMPLES;
            p->fed[i] = weft_input(r->g, names[i], WEFT_F64, with_axis(shape, p->axes[i], length));
            shape = with_axis(shape, p->axes[i], SAMPLES);
            samples[count] = p->inputs[i];
            batches[count] = p->fed[i];
            batch_axes[count++] = p->axes[i];
        }
        p->feeds[i] = (test_feed){
            p->fed[i], test_random(WEFT_F64, shape, -1, 1, r->seed * INPUTS + (uint64_t)i)};
    }
    for (int i = 0; i < RESULTS; i++)
        p->result_axes[i] = draw(r, 2);
    const weft_vmap_options options = {sizeof options, batch_axes, p->result_axes};
    ASSERT_OK(weft_vmap(r->g, (weft_values){p->of_sample, RESULTS}, (weft_values){samples, count},
                        (weft_values){batches, count}, p->batched_last, &options));
}

/* The inputs are outputs too, so that all can be fed whether or not the graph reads them. */
static const weft_tensor *evaluate(const weft_graph *g, weft_value *const *results,
                                   const test_feed *feeds) {
    weft_value *wanted[RESULTS + INPUTS];
    for (int i = 0; i < RESULTS + INPUTS; i++)
        wanted[i] = i < RESULTS ? results[i] : (weft_value *)feeds[i - RESULTS].input;
    return test_evaluate_all(g, WEFT_INFER, (weft_values){wanted, RESULTS + INPUTS}, feeds);
}

static void compare_with_samples(const weft_graph *g, const problem *p) {
    const weft_tensor *last = evaluate(g, p->batched_last, p->feeds);
    const weft_tensor *first = evaluate(g, p->batched_first, p->feeds);
    weft_tensor sums[INPUTS]; /* of the gradients of a shared input */
    for (int i = 0; i < INPUTS; i++)
        sums[i] = test_zeros(WEFT_F64, weft_value_shape(p->inputs[i]));
    for (int64_t k = 0; k < SAMPLES; k++) {
        test_feed own[INPUTS + 1] = {0};
        for (int i = 0; i < INPUTS; i++)
            own[i] = (test_feed){p->inputs[i], p->axes[i] < 0
                                                   ? p->feeds[i].tensor
                                                   : sample_of(p->feeds[i].tensor, p->axes[i], k)};
        const weft_tensor *expected = evaluate(g, p->of_sample, own);
        ck_assert(isfinite(test_at(expected[TANGENT], 0)));
        for (int i = 0; i < RESULTS; i++) {
            const int64_t axis = i < GRADIENTS ? p->result_axes[VALUE] : p->axes[i - GRADIENTS];
            ASSERT_CLOSE(sample_of(last[i], p->result_axes[i], k), expected[i], 1e-10);
            if (axis >= 0)
                ASSERT_CLOSE(sample_of(first[i], axis, k), expected[i], 1e-10);
            for (int64_t at = 0; axis < 0 && at < weft_shape_count(expected[i].shape); at++)
                ((double *)sums[i - GRADIENTS].data)[at] += test_at(expected[i], at);
        }
    }
    for (int i = 0; i < INPUTS; i++)
        if (p->axes[i] < 0)
            ASSERT_CLOSE(first[GRADIENTS + i], sums[i], 1e-10);
}

TEST(a_batched_graph_equals_a_loop_over_its_batch) {
    const char *asked = getenv("WEFT_TEST_GRAPHS");
    const long count = asked ? strtol(asked, NULL, 10) : test_device_is_cpu() ? GRAPHS : GRAPHS / 8;
    for (long seed = 1; seed <= count; seed++) {
        weft_graph *g = weft_graph_new();
        problem p = {{weft_input(g, "a", WEFT_F64, WEFT_SHAPE(WIDTH)),
                      weft_input(g, "b", WEFT_F64, WEFT_SHAPE(WIDTH)),
                      weft_input(g, "m", WEFT_F64, WEFT_SHAPE(WIDTH, WIDTH))}};
        generator r = {g, (uint64_t)seed, 0, p.inputs[2], {p.inputs[0], p.inputs[1]}, 2};
        p.of_sample[VALUE] = add_stretch(&r, 2);
        differentiate(g, p.inputs, p.of_sample);
        add_batches(&r, &p);
        p.batched_first[VALUE] = p.batched_last[VALUE];
        differentiate(g, p.fed, p.batched_first);
        compare_with_samples(g, &p);
        weft_graph_free(g);
        test_clean_up();
    }
}
