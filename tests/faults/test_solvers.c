/* Running out of memory while Jacobians, L-BFGS and a moving average are built. */
#include "support/sweep.h"

static weft_value *build_loss(weft_graph *g) {
    weft_value *x = weft_parameter(g, "x", WEFT_F32, WEFT_SHAPE(2), weft_init_fill(1));
    weft_loop *loop = weft_loop_begin(g, &(weft_loop_options){sizeof(weft_loop_options), 2, 0});
    weft_value *carry = weft_loop_carry(loop, x);
    weft_loop_next(loop, carry, weft_sin(g, carry));
    weft_loop_end(loop);
    return weft_sum(g, weft_loop_final(loop, carry), NULL);
}

static weft_value *build_curvature(weft_graph *g) {
    weft_value *loss = build_loss(g);
    return weft_inverse(g, weft_hessian(g, loss, weft_find(g, "x")));
}

static weft_value *build_search(weft_graph *g) {
    return weft_moving_average(g, weft_lbfgs(g, build_loss(g), NULL), "", "mean", 0.5);
}

typedef weft_value *builder(weft_graph *g);

static weft_status attempt(weft_graph *g, builder *build, weft_value **result) {
    weft_attempt_begin(g);
    *result = build(g);
    return weft_attempt_end(g);
}

static weft_status build_with_retries(const weft_allocator *allocator, void *argument) {
    weft_graph *g;
    weft_value *result;
    RETRIED(made(
        g = weft_graph_new_with(&(weft_graph_options){sizeof(weft_graph_options), allocator})));
    RETRIED(attempt(g, *(builder **)argument, &result));
    const int64_t node_count = weft_node_index(weft_value_node(result));
    test_observe(&node_count, sizeof node_count);
    weft_graph_free(g);
    return WEFT_OK;
}

REPEATED_TEST(solvers_may_run_out_of_memory, 2) {
    builder *build = _i ? build_search : build_curvature;
    ck_assert_int_gt(test_sweep(TEST_ALLOCATOR | TEST_PIECE, build_with_retries, &build), 100);
}
