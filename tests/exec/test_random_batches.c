/* On seeded random graphs, weft_vmap() gives what a run for each sample gives. The graphs have
 * loops, while-loops and branches inside each other, whose conditions may differ between samples.
 * The same holds for gradients, whether they are taken before the batching or after it. */
#include "base/random.h"
#include "support/fixtures.h"

enum { WIDTH = 3, STEPS = 4, SAMPLES = 4, INPUTS = 3, MOST_VALUES = 64, GRAPHS = 60 };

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

REPEATED_TEST(a_batched_graph_equals_a_loop_over_its_batch, GRAPHS) {
    if (!test_device_is_cpu() && _i % 6) /* the simulator is slow */
        return;
    weft_graph *g = weft_graph_new();
    generator r = {g, .seed = (uint64_t)_i + 1};
    weft_value *inputs[INPUTS] = {weft_input(g, "a", WEFT_F64, WEFT_SHAPE(WIDTH)),
                                  weft_input(g, "b", WEFT_F64, WEFT_SHAPE(WIDTH)),
                                  weft_input(g, "m", WEFT_F64, WEFT_SHAPE(WIDTH, WIDTH))};
    r.pool[r.count++] = inputs[0];
    r.pool[r.count++] = inputs[1];
    r.matrix = inputs[2];
    weft_value *of_sample[1 + INPUTS] = {add_stretch(&r, 2)};
    weft_value *loss = weft_sum(g, weft_sin(g, of_sample[0]), NULL);
    ASSERT_OK(weft_gradients(g, loss, (weft_values){inputs, INPUTS}, of_sample + 1));

    static const char *const names[INPUTS] = {"as", "bs", "ms"};
    const int batched = 1 + draw(&r, (1 << INPUTS) - 1);
    weft_value *samples[INPUTS], *batches[INPUTS], *results[1 + 2 * INPUTS];
    int64_t batch_axes[INPUTS], result_axes[1 + INPUTS];
    test_feed feeds[INPUTS + 1] = {0}, own[INPUTS + 1] = {0};
    size_t count = 0;
    for (int i = 0; i < INPUTS; i++) {
        weft_shape shape = weft_value_shape(inputs[i]);
        feeds[i].input = inputs[i];
        if (batched >> i & 1) {
            const int64_t axis = batch_axes[count] = draw(&r, (int)shape.rank + 1);
            samples[count] = inputs[i];
            feeds[i].input = batches[count++] = weft_input(
                g, names[i], WEFT_F64, with_axis(shape, axis, draw(&r, 2) ? WEFT_ANY : SAMPLES));
            shape = with_axis(shape, axis, SAMPLES);
        }
        feeds[i].tensor = test_random(WEFT_F64, shape, -1, 1, r.seed * INPUTS + (uint64_t)i);
    }
    for (int i = 0; i <= INPUTS; i++)
        result_axes[i] = draw(&r, 2);
    const weft_vmap_options options = {sizeof options, batch_axes, result_axes};
    ASSERT_OK(weft_vmap(g, (weft_values){of_sample, 1 + INPUTS}, (weft_values){samples, count},
                        (weft_values){batches, count}, results, &options));
    ASSERT_OK(weft_gradients(g, weft_sum(g, weft_sin(g, results[0]), NULL),
                             (weft_values){batches, count}, results + 1 + INPUTS));

    /* Every input is an output too, so that all can be fed whether or not the graph reads them. */
    weft_value *wanted[1 + 3 * INPUTS], *wanted_of_sample[1 + 2 * INPUTS];
    memcpy(wanted, results, (1 + INPUTS + count) * sizeof(weft_value *));
    memcpy(wanted_of_sample, of_sample, sizeof of_sample);
    for (size_t i = 0; i < INPUTS; i++) {
        wanted[1 + INPUTS + count + i] = (weft_value *)feeds[i].input;
        wanted_of_sample[1 + INPUTS + i] = inputs[i];
    }
    const weft_tensor *actual =
        test_evaluate_all(g, WEFT_INFER, (weft_values){wanted, 1 + 2 * INPUTS + count}, feeds);
    for (int64_t k = 0; k < SAMPLES; k++) {
        for (int i = 0, b = 0; i < INPUTS; i++)
            own[i] = (test_feed){inputs[i], batched >> i & 1
                                                ? sample_of(feeds[i].tensor, batch_axes[b++], k)
                                                : feeds[i].tensor};
        const weft_tensor *expected =
            test_evaluate_all(g, WEFT_INFER, (weft_values){wanted_of_sample, 1 + 2 * INPUTS}, own);
        for (int i = 0; i <= INPUTS; i++)
            ASSERT_CLOSE(sample_of(actual[i], result_axes[i], k), expected[i], 1e-10);
        for (int i = 0, b = 0; i < INPUTS; b += batched >> i++ & 1)
            if (batched >> i & 1)
                ASSERT_CLOSE(sample_of(actual[1 + INPUTS + b], batch_axes[b], k), expected[1 + i],
                             1e-10);
    }
    weft_graph_free(g);
}
