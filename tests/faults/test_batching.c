/* Running out of memory within weft_vmap(). */
#include "support/sweep.h"

/* A sample's gradient, through a rule of each family, an uneven loop and an op that has no rule. */
static weft_value *build_sample(weft_graph *g, weft_value *x) {
    weft_value *w = weft_parameter(g, "w", WEFT_F32, WEFT_SHAPE(2, 1, 2), weft_init_uniform(0, 1));
    weft_value *h = weft_max_pool(g, weft_conv(g, x, w, NULL, NULL), WEFT_SHAPE(1), NULL);
    h = weft_nn_layer_norm(g, "norm", weft_flatten(g, h, 1, 2), NULL);
    weft_loop *loop = weft_loop_begin(g, &(weft_loop_options){sizeof(weft_loop_options), 3, 0});
    weft_value *carry = weft_loop_carry(loop, h);
    weft_loop_while(loop, weft_less(g, weft_max(g, carry, NULL), weft_scalar(g, WEFT_F32, 3)));
    weft_loop_next(loop, carry, weft_add(g, carry, weft_softmax(g, carry, -1)));
    weft_loop_end(loop);
    weft_value *scores = weft_loop_final(loop, carry), *gradient = NULL;
    weft_value *loss = weft_cross_entropy(g, scores, weft_argmin(g, h, WEFT_AXES(1)), NULL);
    weft_gradients(g, loss, WEFT_VALUES(w), &gradient);
    return gradient;
}

static weft_status attempt_batching(weft_graph *g, weft_value *y, weft_value *x, weft_value *xs,
                                    weft_value **ys) {
    weft_attempt_begin(g);
    weft_vmap(g, WEFT_VALUES(y), WEFT_VALUES(x), WEFT_VALUES(xs), ys, NULL);
    return weft_attempt_end(g);
}

static weft_status attempt_sample(weft_graph *g, weft_value **x, weft_value **xs, weft_value **y) {
    weft_attempt_begin(g);
    *xs = weft_input(g, "xs", WEFT_F32, WEFT_SHAPE(WEFT_ANY, 1, 1, 3));
    *x = weft_select(g, *xs, 0, 0);
    *y = build_sample(g, *x);
    return weft_attempt_end(g);
}

static weft_status build_with_retries(const weft_allocator *allocator, void *argument) {
    (void)argument;
    weft_graph *g;
    weft_value *x, *xs, *y, *ys;
    RETRIED(made(
        g = weft_graph_new_with(&(weft_graph_options){sizeof(weft_graph_options), allocator})));
    RETRIED(attempt_sample(g, &x, &xs, &y));
    RETRIED(attempt_batching(g, y, x, xs, &ys));
    const int64_t node_count = weft_node_index(weft_value_node(ys));
    test_observe(&node_count, sizeof node_count);
    weft_graph_free(g);
    return WEFT_OK;
}

TEST(batching_may_run_out_of_memory) {
    ck_assert_int_gt(test_sweep(TEST_ALLOCATOR | TEST_PIECE, build_with_retries, NULL), 500);
}
