/* Loops, branches and carried state in generated code. */
#include "generate/twin.h"

typedef struct scene {
    weft_graph *g;
    weft_executor *executor;
    twin twin;
} scene;

static scene new_scene(void) {
    scene s = {.g = weft_graph_new()};
    s.executor = weft_executor_new(s.g, NULL);
    return s;
}

static void generate(scene *s, weft_mode mode, weft_values outputs, bool recomputes) {
    weft_plan_options options = WEFT_PLAN_DEFAULTS;
    options.recompute = recomputes;
    weft_plan *plan = weft_compile(s->executor, mode, outputs, &options);
    ASSERT_BUILT(plan);
    s->twin = TWIN_OF(plan);
}

static void free_scene(const scene *s) {
    twin_free(&s->twin);
    weft_executor_free(s->executor);
    weft_graph_free(s->g);
}

static weft_tensor block_for(const weft_value *x, uint64_t seed) {
    return test_random(weft_value_dtype(x), weft_value_shape(x), -1, 1, seed);
}

/* A block of one sample needs no loop. Of five, it is longer than one delay and not the other. */
REPEATED_TEST(a_stream_carries_its_state_until_it_is_reset, 2) {
    scene s = new_scene();
    weft_value *x = weft_input(s.g, "x", WEFT_F32, WEFT_SHAPE(_i ? 5 : 1, 1, 2));
    weft_recurrent_options options = WEFT_RECURRENT_DEFAULTS;
    options.stateful = 1;
    weft_value *hidden = weft_nn_lstm(s.g, "rnn", x, 32, NULL, NULL, &options);
    weft_value *y = weft_nn_linear(s.g, "head", hidden, 2, NULL);
    generate(&s, WEFT_INFER,
             WEFT_VALUES(y, weft_delay(s.g, "short", y, 0, 3), weft_delay(s.g, NULL, x, 0, 12)),
             false);
    for (uint64_t call = 0; call < 12; call++) {
        if (call == 8) {
            ASSERT_OK(weft_reset_state(s.twin.plans[0]));
            ((void (*)(void *))twin_symbol(&s.twin, "net_reset"))(s.twin.model);
        }
        twin_follows(&s.twin, 0, FEEDS({x, block_for(x, call)}), 1e-5);
    }
    free_scene(&s);
}

REPEATED_TEST(a_recurrent_layer_trains_in_both_directions, 2) {
    scene s = new_scene();
    weft_value *x = weft_input(s.g, "x", WEFT_F64, WEFT_SHAPE(11, 2, 3));
    weft_recurrent_options options = WEFT_RECURRENT_DEFAULTS;
    options.bidirectional = 1;
    weft_value *y = weft_nn_gru(s.g, "rnn", x, 4, NULL, &options);
    weft_value *loss = weft_sum(s.g, weft_square(s.g, y), NULL);
    generate(&s, WEFT_TRAIN, WEFT_VALUES(loss, weft_adamw(s.g, loss, NULL)), _i);
    ck_assert_int_eq(strstr(s.twin.code->source, "(loop_take)") != NULL, _i);
    for (uint64_t step = 0; step < 5; step++)
        twin_follows(&s.twin, 0, FEEDS({x, block_for(x, step)}), 1e-10);
    twin_has_the_variables(&s.twin, 1e-9);
    free_scene(&s);
}

/* The loop grows x until it passes 50, by a step that a branch in its body chooses. */
REPEATED_TEST(a_while_loop_and_its_gradient_stop_with_the_data, 2) {
    scene s = new_scene();
    weft_graph *g = s.g;
    weft_value *x = weft_input(g, "x", WEFT_F64, WEFT_SCALAR_SHAPE);
    weft_loop *loop = weft_loop_begin(g, &(weft_loop_options){sizeof(weft_loop_options), 14, 0});
    weft_value *size = weft_loop_carry(loop, x);
    weft_loop_while(loop, weft_less(g, size, weft_scalar(g, WEFT_F64, 50)));
    weft_if *branch = weft_if_begin(g, weft_greater(g, size, weft_scalar(g, WEFT_F64, 0)));
    weft_value *grown = weft_add(g, size, weft_sqrt(g, size));
    weft_if_else(branch);
    weft_value *raised = weft_exp(g, size);
    weft_if_end(branch);
    weft_value *next = weft_if_result(branch, grown, raised);
    weft_loop_next(loop, size, next);
    weft_loop_end(loop);
    weft_value *last = weft_loop_final(loop, size), *slope = NULL;
    ASSERT_OK(weft_gradients(g, last, WEFT_VALUES(x), &slope));
    generate(&s, WEFT_INFER,
             WEFT_VALUES(last, slope, weft_loop_trips(loop), weft_loop_stacked(loop, next, 0)), _i);
    const double starts[] = {60, 45, 9, -3, 0.001};
    for (int i = 0; i < 5; i++)
        twin_follows(&s.twin, 0, FEEDS({x, TENSOR_OF(WEFT_F64, WEFT_SCALAR_SHAPE, starts[i])}),
                     1e-11);
    free_scene(&s);
}
