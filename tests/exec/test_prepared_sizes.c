/* Prepared plans against ordinary ones, at every size in a shuffled order, for models whose
 * programs change most from one size to the next. */
#include "base/random.h"
#include "support/fixtures.h"

enum { WIDTH = 8 };

/* In each model x is [time, WIDTH]. */
typedef weft_value *model(weft_graph *g, weft_value *x);

static weft_value *first_row(weft_graph *g, weft_value *x) {
    return weft_sum(g, weft_slice(g, x, 0, 0, 1, 1), WEFT_AXES(0));
}

static weft_value *layer(weft_graph *g, const char *name, weft_value *x) {
    return weft_tanh(g, weft_nn_linear(g, name, x, WIDTH, NULL));
}

static weft_value *has_positive_sum(weft_graph *g, weft_value *x) {
    return weft_greater(g, weft_sum(g, x, NULL), weft_scalar(g, WEFT_F32, 0));
}

/* Both loops go over the block, so at size 1 both are written out. */
static weft_value *nested_loops(weft_graph *g, weft_value *x) {
    weft_value *first = first_row(g, x);
    weft_loop *outer = weft_loop_begin(g, NULL);
    weft_value *h = weft_loop_carry(outer, first), *row = weft_loop_slice(outer, x, 0);
    weft_loop *inner =
        weft_loop_begin(g, &(weft_loop_options){sizeof(weft_loop_options), WEFT_ANY, 1});
    weft_value *sum = weft_loop_carry(inner, h);
    weft_value *product = weft_mul(g, row, weft_loop_slice(inner, x, 0));
    weft_loop_next(inner, sum, layer(g, "inner", weft_add(g, sum, product)));
    weft_loop_end(inner);
    weft_value *next = layer(g, "outer", weft_loop_final(inner, sum));
    weft_loop_next(outer, h, next);
    weft_loop_end(outer);
    return weft_loop_stacked(outer, next, 0);
}

static weft_value *while_loop(weft_graph *g, weft_value *x) {
    weft_value *first = first_row(g, x);
    weft_loop *loop = weft_loop_begin(g, NULL);
    weft_value *h = weft_loop_carry(loop, first), *row = weft_loop_slice(loop, x, 0);
    weft_loop_while(loop, has_positive_sum(g, weft_add_scalar(g, row, 0.3)));
    weft_value *next = layer(g, "cell", weft_add(g, h, row));
    weft_loop_next(loop, h, next);
    weft_loop_end(loop);
    return weft_add(g, weft_loop_stacked(loop, next, 0), weft_loop_final(loop, h));
}

/* Nothing that the loop reads changes between runs. */
static weft_value *loop_over_weights(weft_graph *g, weft_value *x) {
    weft_value *table =
        weft_parameter(g, "table", WEFT_F32, WEFT_SHAPE(3, WIDTH), weft_init_fill(0.25));
    weft_value *first = first_row(g, table);
    weft_loop *loop = weft_loop_begin(g, NULL);
    weft_value *h = weft_loop_carry(loop, first);
    weft_loop_next(loop, h, layer(g, "cell", weft_add(g, h, weft_loop_slice(loop, table, 0))));
    weft_loop_end(loop);
    return weft_mul(g, x, weft_loop_final(loop, h));
}

static weft_value *branch(weft_graph *g, weft_value *x) {
    weft_if *choice = weft_if_begin(g, has_positive_sum(g, x));
    weft_value *taken = layer(g, "one", x);
    weft_if_else(choice);
    weft_value *other = weft_cumsum(g, layer(g, "other", x), 0);
    weft_if_end(choice);
    return weft_if_result(choice, taken, other);
}

static weft_value *stateful_layers(weft_graph *g, weft_value *x) {
    weft_recurrent_options stateful = WEFT_RECURRENT_DEFAULTS;
    stateful.stateful = 1;
    x = weft_nn_lstm(g, "lstm", weft_unsqueeze(g, x, 1), 20, NULL, NULL, &stateful);
    return weft_nn_gru(g, "gru", x, 32, NULL, &stateful);
}

static weft_value *streamed_convolutions(weft_graph *g, weft_value *x) {
    weft_conv_options stream = WEFT_CONV_DEFAULTS;
    stream.padding_rule = WEFT_PADDING_STREAM;
    x = weft_unsqueeze(g, weft_transpose(g, x, 0, 1), 0);
    x = weft_tanh(g, weft_nn_conv(g, "near", x, 16, WEFT_SHAPE(3), &stream));
    stream.dilation[0] = 9;
    return weft_nn_conv(g, "far", x, 16, WEFT_SHAPE(2), &stream);
}

/* The second transform has the block's length, so its method and tables change with every size. */
static weft_value *spectra(weft_graph *g, weft_value *x) {
    weft_stft_options padded = WEFT_STFT_DEFAULTS;
    padded.pad_mode = WEFT_PAD_CONSTANT;
    weft_value *window = weft_window(g, WEFT_WINDOW_HANN, WEFT_F32, 16, true);
    weft_value *signal = weft_transpose(g, layer(g, "in", x), 0, 1);
    weft_value *frames = weft_stft(g, signal, window, 4, &padded);
    signal = weft_istft(g, weft_tanh(g, frames), window, 4, signal, &padded);
    return weft_magnitude(g, weft_rfft(g, signal, 1));
}

static model *const models[] = {
    nested_loops,    while_loop, loop_over_weights, branch, streamed_convolutions,
    stateful_layers, spectra};
enum { MODELS = sizeof models / sizeof *models };

typedef enum use { FED, BOUND, TRAINED, RECOMPUTED, USES } use;

/* The two sides have an executor each, since a plan that trains changes its variables. */
typedef struct side {
    weft_executor *executor;
    weft_plan *plan;
} side;

static side new_side(weft_graph *g, weft_value *y, weft_value *update, use how) {
    weft_plan_options options = WEFT_PLAN_DEFAULTS;
    options.recompute = how == RECOMPUTED;
    side s = {weft_executor_new(g, NULL)};
    s.plan = update ? weft_compile(s.executor, WEFT_TRAIN, WEFT_VALUES(y, update), &options)
                    : weft_compile(s.executor, WEFT_INFER, WEFT_VALUES(y), &options);
    ASSERT_BUILT(s.plan);
    return s;
}

static void replace_weights(weft_graph *g, const side *s) {
    const weft_values parameters = weft_parameters_in(g, NULL);
    for (size_t i = 0; i < parameters.count; i++) {
        const weft_shape shape = weft_value_shape(parameters.items[i]);
        ASSERT_OK(weft_write_variable(s->executor, parameters.items[i],
                                      test_random(WEFT_F32, shape, -0.5, 0.5, i)));
    }
    ASSERT_OK(weft_publish(s->executor));
}

static void compare_block(const side *ordinary, const side *prepared, const weft_value *x,
                          const weft_value *y, weft_tensor block, use how) {
    const weft_status status = test_run(ordinary->plan, FEEDS({x, block}));
    if (status) {
        ck_assert_int_eq(block.shape.dims[0], 0);
        ck_assert_int_eq(test_run(prepared->plan, FEEDS({x, block})), WEFT_ERROR_SHAPE);
        return;
    }
    const weft_tensor expected = test_fetch(ordinary->plan, y);
    const weft_tensor actual = test_zeros(WEFT_F32, expected.shape);
    if (how == BOUND) {
        ASSERT_OK(weft_bind(prepared->plan, x, block));
        ASSERT_OK(weft_bind(prepared->plan, y, actual));
        ASSERT_OK(weft_run(prepared->plan));
    } else {
        ASSERT_OK(test_run(prepared->plan, FEEDS({x, block})));
        ASSERT_OK(weft_fetch(prepared->plan, y, actual));
    }
    ASSERT_SAME_BITS(actual, expected);
}

static int64_t largest_block(void) {
    const char *asked = getenv("WEFT_TEST_LARGEST_BLOCK");
    return asked ? strtol(asked, NULL, 10) : 12;
}

REPEATED_TEST(a_prepared_plan_has_the_bits_of_an_ordinary_one, MODELS *USES) {
    const use how = (use)(_i % USES);
    const int64_t most = largest_block();
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_input(g, "x", WEFT_F32, WEFT_SHAPE(WEFT_ANY, WIDTH));
    weft_value *y = models[_i / USES](g, x);
    weft_value *update =
        how >= TRAINED ? weft_adam(g, weft_sum(g, weft_square(g, y), NULL), NULL) : NULL;
    const side ordinary = new_side(g, y, update, how), prepared = new_side(g, y, update, how);
    if (how == BOUND) {
        weft_shape shape = weft_value_shape(y);
        for (int64_t axis = 0; axis < shape.rank; axis++)
            shape.dims[axis] = shape.dims[axis] == WEFT_ANY ? 1 : shape.dims[axis];
        ASSERT_OK(weft_bind(prepared.plan, y, test_zeros(WEFT_F32, shape)));
    }
    ASSERT_OK(weft_prepare(prepared.plan, NULL, most));

    int64_t *sizes = test_allocate((size_t)most + 1, sizeof *sizes);
    for (uint64_t round = 0; round < 2; round++) {
        for (int64_t size = 0; size <= most; size++) {
            const uint64_t place = wf_random_bits(round, (uint64_t)size) % (uint64_t)(size + 1);
            sizes[size] = sizes[place];
            sizes[place] = size;
        }
        for (int64_t i = 0; i <= most; i++) {
            const weft_shape shape = WEFT_SHAPE(sizes[i], WIDTH);
            compare_block(&ordinary, &prepared, x, y,
                          test_random(WEFT_F32, shape, -1, 1, (uint64_t)i), how);
        }
        replace_weights(g, &ordinary);
        replace_weights(g, &prepared);
    }
    weft_executor_free(ordinary.executor);
    weft_executor_free(prepared.executor);
    weft_graph_free(g);
}
