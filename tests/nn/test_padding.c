/* Layers give the same results and gradients whether their padding holds zeros, NaN or infinities.
 * The sequences have the lengths 4 and 2. */
#include "support/fixtures.h"

enum { BATCH = 2, STEPS = 4, WIDTH = 4, MOST_RESULTS = 32 };

static weft_value *lengths_of(weft_graph *g) {
    return weft_constant(g, TENSOR_OF(WEFT_I32, WEFT_SHAPE(BATCH), 4, 2));
}

static weft_value *recurrent(weft_graph *g, weft_value *x, int variant) {
    weft_recurrent_options options = WEFT_RECURRENT_DEFAULTS;
    options.batch_first = 1;
    options.lengths = lengths_of(g);
    options.bidirectional = variant / 2;
    options.layers = 1 + variant / 2;
    return variant % 2 ? weft_nn_gru(g, "gru", x, 3, NULL, &options)
                       : weft_nn_lstm(g, "lstm", x, 3, NULL, NULL, &options);
}

/* [batch, 1, 1, steps] */
static weft_value *real_steps(weft_graph *g, weft_value *x) {
    return weft_less(g, weft_positions(g, x, 1, WEFT_I32),
                     weft_reshape(g, lengths_of(g), WEFT_SHAPE(BATCH, 1, 1, 1)));
}

static weft_value *transformer(weft_graph *g, weft_value *x, int variant) {
    weft_transformer_options options = WEFT_TRANSFORMER_DEFAULTS;
    options.mask = real_steps(g, x);
    options.norm_first = variant % 2;
    options.dropout = 0;
    if (variant == 2)
        options.mask = weft_logical_and(g, options.mask, weft_transpose(g, options.mask, 2, 3));
    if (variant == 3)
        options.mask = weft_log(g, weft_cast(g, options.mask, WEFT_F32));
    return weft_nn_transformer_block(g, "block", x, 2, 8, &options);
}

/* x is everything, the memory, the values alone, or the queries. */
static weft_value *attention(weft_graph *g, weft_value *x, int variant) {
    weft_value *other = weft_constant(g, test_random(WEFT_F32, weft_value_shape(x), -1, 1, 2));
    weft_multihead_options options = WEFT_MULTIHEAD_DEFAULTS;
    options.mask = variant == 3 ? weft_transpose(g, real_steps(g, x), 2, 3) : real_steps(g, x);
    return weft_nn_multihead_attention(g, "attention", variant % 3 ? other : x,
                                       variant < 2 ? x : other, variant < 3 ? x : other, 2,
                                       &options);
}

static weft_tensor padded_with(double padding) {
    const weft_tensor x = test_random(WEFT_F32, WEFT_SHAPE(BATCH, STEPS, WIDTH), -1, 1, 1);
    for (int i = (STEPS + 2) * WIDTH; i < BATCH * STEPS * WIDTH; i++)
        ((float *)x.data)[i] = (float)padding;
    return x;
}

REPEATED_TEST(padding_may_hold_anything, 12) {
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_input(g, "x", WEFT_F32, WEFT_SHAPE(BATCH, STEPS, WIDTH));
    weft_value *results[MOST_RESULTS] = {(_i < 4   ? recurrent
                                          : _i < 8 ? transformer
                                                   : attention)(g, x, _i % 4)};
    const weft_values parameters = weft_graph_variables(g);
    ck_assert_uint_lt(parameters.count, MOST_RESULTS);
    ASSERT_OK(
        weft_gradients(g, weft_sum(g, weft_exp(g, results[0]), NULL), parameters, results + 1));
    const weft_values all = {results, parameters.count + 1};
    const weft_tensor *expected = test_evaluate_all(g, WEFT_TRAIN, all, FEEDS({x, padded_with(0)}));
    for (int bad = 0; bad < 2; bad++) {
        const weft_tensor *found =
            test_evaluate_all(g, WEFT_TRAIN, all, FEEDS({x, padded_with(bad ? NAN : INFINITY)}));
        for (size_t i = 0; i < all.count; i++) {
            ck_assert(isfinite(test_at(found[i], 0)));
            ASSERT_CLOSE(found[i], expected[i], 0);
        }
    }
    weft_graph_free(g);
}

TEST(a_nan_outside_the_padding_still_shows) {
    weft_graph *g = weft_graph_new();
    const weft_tensor x = padded_with(0);
    ((float *)x.data)[0] = NAN;
    ck_assert(isnan(test_at(test_evaluate(g, transformer(g, weft_constant(g, x), 0), NULL), 0)));
    weft_graph_free(g);
}
