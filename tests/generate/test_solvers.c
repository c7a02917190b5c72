/* What a controller ships, as generated C: derivatives, the linear algebra and L-BFGS. */
#include "generate/twin.h"

/* A few steps of a learnt model, from the state x. */
static weft_value *simulate(weft_graph *g, weft_value *x) {
    weft_loop *loop = weft_loop_begin(g, &(weft_loop_options){sizeof(weft_loop_options), 3, 0});
    weft_value *state = weft_loop_carry(loop, x);
    weft_value *h = weft_tanh(g, weft_nn_linear(g, "hidden", state, 16, NULL));
    weft_loop_next(loop, state, weft_add(g, state, weft_nn_linear(g, "change", h, 3, NULL)));
    weft_loop_end(loop);
    return weft_loop_final(loop, state);
}

TEST(derivatives_and_a_search_follow_the_library) {
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_input(g, "x", WEFT_F64, WEFT_SHAPE(3)), *y = simulate(g, x);
    weft_value *cost = weft_sum(g, weft_square(g, y), NULL);
    const weft_values derivatives =
        WEFT_VALUES(weft_solve(g, weft_jacobian(g, y, x), y), weft_hessian(g, cost, x));
    weft_lbfgs_options search = WEFT_LBFGS_DEFAULTS;
    search.iterations = search.history = 2;
    weft_value *update = weft_moving_average(g, weft_lbfgs(g, cost, &search), "", "mean", 0.5);
    weft_executor *executor = weft_executor_new(g, NULL);
    const twin t = TWIN_OF(weft_compile(executor, WEFT_INFER, derivatives, NULL),
                           weft_compile(executor, WEFT_TRAIN, WEFT_VALUES(cost, update), NULL));
    for (uint64_t call = 0; call < 4; call++)
        twin_follows(&t, (int)call % 2,
                     FEEDS({x, test_random(WEFT_F64, WEFT_SHAPE(3), -1, 1, call)}), 1e-9);
    twin_has_the_variables(&t, 1e-9);
    twin_free(&t);
    weft_executor_free(executor);
    weft_graph_free(g);
}
