#include <stdio.h>

#include "exec/program.h"
#include "ops/norm/norm.h"
#include "support/fixtures.h"

typedef weft_value *layer_builder(weft_graph *g, weft_value *x);

static weft_value *dense_layer(weft_graph *g, weft_value *x) {
    weft_value *y = weft_nn_linear(g, "fc", weft_nn_layer_norm(g, "norm", x, NULL),
                                   weft_value_shape(x).dims[2], NULL);
    return weft_add(g, x, weft_dropout(g, weft_gelu(g, y), 0.25));
}

static weft_value *transformer_layer(weft_graph *g, weft_value *x) {
    weft_transformer_options options = WEFT_TRANSFORMER_DEFAULTS;
    options.causal = options.norm_first = 1;
    return weft_nn_transformer_block(g, "block", x, 2, 16, &options);
}

static weft_value *conv_layer(weft_graph *g, weft_value *x) {
    weft_conv_options options = WEFT_CONV_DEFAULTS;
    options.padding[0] = 1;
    x = weft_nn_conv(g, "conv", x, weft_value_shape(x).dims[1], WEFT_SHAPE(3), &options);
    return weft_relu(g, weft_nn_batch_norm(g, "norm", x, NULL));
}

static weft_value *layer_of_views(weft_graph *g, weft_value *x) {
    weft_value *halves[2];
    weft_split(g, weft_nn_linear(g, "fc", weft_transpose(g, x, 1, 2), 16, NULL), -1, 2, NULL,
               halves);
    return weft_add(g, x, weft_mul(g, weft_tanh(g, halves[0]), halves[1]));
}

static weft_value *layer_of_norms(weft_graph *g, weft_value *x) {
    weft_value *y = weft_tanh(g, weft_nn_group_norm(g, "group", x, 2, NULL)), *sum = NULL;
    y = weft_tanh(g,
                  weft_nn_rms_norm(g, "rms", weft_nn_instance_norm(g, "instance", y, NULL), NULL));
    y = weft_add_layer_norm(g, y, x, NULL, NULL, &sum, NULL);
    return weft_add(g, sum, weft_nn_linear(g, "fc", y, 8, NULL));
}

static layer_builder *const layers[] = {dense_layer, transformer_layer, conv_layer, layer_of_views,
                                        layer_of_norms};
enum { LAYERS = WF_LENGTH(layers) };

/* Its input is a parameter, so that every layer's gradient counts. */
static weft_value *deep_loss(weft_graph *g, layer_builder *layer, int depth, weft_shape shape) {
    weft_value *x = weft_parameter(g, "x", WEFT_F32, shape, weft_init_normal(0, 1));
    for (int i = 0; i < depth; i++) {
        char name[16];
        (void)snprintf(name, sizeof name, "%d", i);
        weft_scope_begin(g, name);
        x = layer(g, x);
        weft_scope_end(g);
    }
    return weft_mean(g, weft_square(g, x), NULL);
}

static weft_plan *compile(weft_executor *executor, weft_values outputs, int level) {
    weft_plan_options options = WEFT_PLAN_DEFAULTS;
    options.recompute = level;
    return weft_compile(executor, WEFT_TRAIN, outputs, &options);
}

static weft_report report_of(weft_plan *plan) {
    weft_report report = WEFT_REPORT_DEFAULTS;
    ASSERT_OK(weft_plan_report(plan, &report));
    return report;
}

/* Momentum holds the gradients. The variables also include running statistics, their count and
 * the random state, which a repeated update would move twice. */
static void assert_trains_alike(weft_graph *g, weft_value *loss, int level) {
    weft_sgd_options sgd = WEFT_SGD_DEFAULTS;
    sgd.momentum = 0.9;
    const weft_values outputs = WEFT_VALUES(loss, weft_sgd(g, loss, &sgd));
    weft_executor *keeping = test_executor(g, NULL), *repeating = test_executor(g, NULL);
    weft_plan *keeps = compile(keeping, outputs, false),
              *repeats = compile(repeating, outputs, level);
    ck_assert_uint_gt(report_of(repeats).steps, report_of(keeps).steps);
    for (int step = 0; step < 2; step++) {
        ASSERT_OK(weft_run(keeps));
        ASSERT_OK(weft_run(repeats));
        ASSERT_SAME_BITS(test_fetch(repeats, loss), test_fetch(keeps, loss));
    }
    const weft_values variables = weft_graph_variables(g);
    for (size_t i = 0; i < variables.count; i++)
        ASSERT_SAME_BITS(test_variable(repeating, variables.items[i]),
                         test_variable(keeping, variables.items[i]));
    weft_executor_free(keeping);
    weft_executor_free(repeating);
    weft_graph_free(g);
}

REPEATED_TEST(training_gives_the_same_bits, 3 * LAYERS) {
    weft_graph *g = weft_graph_new();
    if (_i / LAYERS == 1)
        weft_mixed_precision(g, WEFT_BF16);
    assert_trains_alike(g, deep_loss(g, layers[_i % LAYERS], 4, WEFT_SHAPE(3, 8, 8)),
                        _i / LAYERS == 2 ? 2 : 1);
}

REPEATED_TEST(so_does_a_loss_on_a_gradient, 2) {
    weft_graph *g = weft_graph_new();
    weft_value *loss = deep_loss(g, dense_layer, 4, WEFT_SHAPE(3, 8, 8)), *slope = NULL;
    ASSERT_OK(weft_gradients(g, loss, WEFT_VALUES(weft_find(g, "x")), &slope));
    assert_trains_alike(g, weft_add(g, loss, weft_sum(g, weft_square(g, slope), NULL)), 1 + _i);
}

REPEATED_TEST(a_deep_model_needs_a_much_smaller_arena, LAYERS) {
    weft_graph *g = weft_graph_new();
    weft_value *loss = deep_loss(g, layers[_i], 64, WEFT_SHAPE(4096, 8, 8));
    const weft_values outputs = WEFT_VALUES(weft_sgd(g, loss, NULL));
    weft_executor *executor = test_executor(g, NULL);
    const weft_report keeps = report_of(compile(executor, outputs, false));
    const weft_report repeats = report_of(compile(executor, outputs, true));
    ck_assert_uint_lt(3 * repeats.arena_bytes, keeps.arena_bytes);
    ck_assert_uint_lt(2 * repeats.steps, 3 * keeps.steps);
    weft_executor_free(executor);
    weft_graph_free(g);
}

REPEATED_TEST(level_2_needs_less_still_and_its_work_grows_with_the_depth, LAYERS) {
    weft_report once[2], frugal[2];
    const int depths[] = {48, 96};
    for (int i = 0; i < 2; i++) {
        weft_graph *g = weft_graph_new();
        weft_value *loss = deep_loss(g, layers[_i], depths[i], WEFT_SHAPE(4096, 8, 8));
        const weft_values outputs = WEFT_VALUES(weft_sgd(g, loss, NULL));
        weft_executor *executor = test_executor(g, NULL);
        once[i] = report_of(compile(executor, outputs, 1));
        frugal[i] = report_of(compile(executor, outputs, 2));
        weft_executor_free(executor);
        weft_graph_free(g);
    }
    ck_assert_uint_lt(frugal[0].arena_bytes, once[0].arena_bytes);
    ck_assert_uint_lt(2 * frugal[1].steps, 5 * frugal[0].steps);
}

/* One value outweighs all the others, so bytes alone would put those in one segment. */
TEST(the_work_of_level_2_grows_with_the_depth_beside_a_large_value) {
    size_t steps[2];
    for (int i = 0; i < 2; i++) {
        weft_graph *g = weft_graph_new();
        weft_value *large =
            weft_parameter(g, "large", WEFT_F32, WEFT_SHAPE(4096, 4096), weft_init_normal(0, 1));
        weft_value *first = weft_mean(g, weft_matmul(g, weft_tanh(g, large), large), NULL);
        weft_value *loss =
            weft_add(g, first, deep_loss(g, dense_layer, 48 << i, WEFT_SHAPE(3, 8, 8)));
        weft_executor *executor = test_executor(g, NULL);
        steps[i] = report_of(compile(executor, WEFT_VALUES(weft_sgd(g, loss, NULL)), 2)).steps;
        weft_executor_free(executor);
        weft_graph_free(g);
    }
    ck_assert_uint_lt(2 * steps[1], 5 * steps[0]);
}

TEST(a_norm_measures_its_statistics_once) {
    weft_graph *g = weft_graph_new();
    weft_value *update = weft_sgd(g, deep_loss(g, dense_layer, 9, WEFT_SHAPE(40, 8, 8)), NULL);
    weft_executor *executor = test_executor(g, NULL);
    const weft_plan *plan = compile(executor, WEFT_VALUES(update), true);
    ASSERT_BUILT(plan);
    int measuring = 0, reusing = 0;
    for (int32_t i = 0; i < plan->current->step_count; i++) {
        const wf_node *node = plan->current->steps[i].context.node;
        if (node && strcmp(node->op->name, "norm") == 0)
            ++*(((const wf_norm_attributes *)node->attributes)->fixed == WF_FIXED_ALWAYS
                    ? &reusing
                    : &measuring);
    }
    ck_assert_int_eq(measuring, 9);
    ck_assert_int_ge(reusing, 4);
    weft_executor_free(executor);
    weft_graph_free(g);
}

static weft_status infer_noise(weft_infer_context *context) {
    weft_infer_use(context, 0, WEFT_USE_NO_GRADIENT);
    return weft_infer_output(context, 0, WEFT_F32, weft_value_shape(weft_infer_input(context, 0)));
}

static weft_status count_call(weft_compute_context *context) {
    ++*(int *)weft_compute_user_data(context);
    return weft_tensor_copy(*weft_compute_output(context, 0), *weft_compute_input(context, 0));
}

static weft_value *noisy_layer(weft_graph *g, weft_value *x) {
    x = dense_layer(g, x);
    return weft_tanh(
        g, weft_mul(g, x, weft_apply(g, weft_find_op(g, "noise"), WEFT_VALUES(x), NULL, NULL)));
}

REPEATED_TEST(random_ops_and_side_effects_run_once, 2) {
    int calls = 0;
    weft_graph *g = weft_graph_new();
    weft_register_op(g, &(weft_op){sizeof(weft_op), "noise", 1, 1, 1,
                                   _i ? WEFT_OP_RANDOM : WEFT_OP_SIDE_EFFECTS, .user_data = &calls,
                                   .infer_shape = infer_noise, .compute = count_call});
    weft_value *update = weft_sgd(g, deep_loss(g, noisy_layer, 6, WEFT_SHAPE(3, 8, 8)), NULL);
    weft_executor *executor = test_executor(g, NULL);
    ASSERT_OK(weft_run(compile(executor, WEFT_VALUES(update), true)));
    ck_assert_int_eq(calls, 6);
    weft_executor_free(executor);
    weft_graph_free(g);
}

static weft_status run_with_every_option(const weft_allocator *allocator, void *update) {
    weft_executor_options device = WEFT_EXECUTOR_DEFAULTS;
    device.allocator = allocator;
    device.threads = 1;
    weft_executor *executor = weft_executor_new(((weft_value *)update)->node->graph, &device);
    weft_plan_options options = WEFT_PLAN_DEFAULTS;
    options.recompute = options.profile = options.check_finite = 1;
    weft_plan *plan = weft_compile(executor, WEFT_TRAIN, WEFT_VALUES(update), &options);
    const bool failed = !plan || weft_run(plan) || weft_profile_table(plan, NULL, 0) < 0;
    weft_executor_free(executor);
    return failed ? weft_last_status() : WEFT_OK;
}

TEST(any_allocation_may_fail) {
    weft_graph *g = weft_graph_new();
    test_each_allocation_failing(
        run_with_every_option,
        weft_sgd(g, deep_loss(g, dense_layer, 4, WEFT_SHAPE(3, 8, 8)), NULL));
    weft_graph_free(g);
}
