/* Training embeddings by rows. A plan counts as sparse if its arena is smaller than the table. */
#include "support/fixtures.h"

enum { ROWS = 700, WIDTH = 9, STEPS = 3 };

typedef struct recipe {
    weft_dtype dtype;
    bool stays_dense, reads_twice, is_tied, scales_loss, has_padding, is_adagrad, is_lazy_adam;
    double max_norm, momentum, weight_decay;
    int64_t accumulation;
} recipe;

typedef struct model {
    weft_graph *g;
    weft_value *indices, *table, *loss, *update;
} model;

static weft_value *optimizer_for(const model *m, const recipe *r) {
    weft_loss_scaling scaling = WEFT_LOSS_SCALING_DEFAULTS;
    scaling.initial_scale = r->dtype == WEFT_F16 ? 0x1p30 : 8; /* The first step overflows f16. */
    scaling.backoff_factor = 0x1p-24;
    weft_training_options training = WEFT_TRAINING_DEFAULTS;
    training.max_gradient_norm = r->max_norm;
    training.loss_scaling = r->scales_loss ? &scaling : NULL;
    training.accumulation_steps = r->accumulation ? r->accumulation : 1;
    weft_sgd_options sgd = WEFT_SGD_DEFAULTS;
    weft_adagrad_options adagrad = WEFT_ADAGRAD_DEFAULTS;
    weft_adam_options adam = WEFT_ADAM_DEFAULTS;
    sgd.training = adagrad.training = adam.training = &training;
    sgd.learning_rate = adagrad.learning_rate = adam.learning_rate = 0.5;
    sgd.momentum = r->momentum;
    sgd.weight_decay = adam.weight_decay = r->weight_decay;
    adam.lazy = 1;
    return r->is_lazy_adam ? weft_adam(m->g, m->loss, &adam)
           : r->is_adagrad ? weft_adagrad(m->g, m->loss, &adagrad)
                           : weft_sgd(m->g, m->loss, &sgd);
}

static model new_model(const recipe *r, int64_t rows, const weft_allocator *allocator) {
    weft_graph_options graph_options = WEFT_GRAPH_DEFAULTS;
    graph_options.allocator = allocator;
    weft_graph *g = weft_graph_new_with(&graph_options);
    model m = {g, .indices = weft_input(g, "indices", WEFT_I32, WEFT_SHAPE(WEFT_ANY, WEFT_ANY))};
    weft_embedding_options options = WEFT_EMBEDDING_DEFAULTS;
    const int64_t padding = 2 - rows;
    options.dtype = r->dtype;
    options.padding_idx = r->has_padding ? &padding : NULL;
    weft_value *x = weft_nn_embedding(g, "words", m.indices, rows, WIDTH, &options);
    m.table = g ? weft_find(g, "words.weight") : NULL;
    if (r->reads_twice)
        x = weft_mul(g, x, weft_embedding(g, m.table, weft_scalar(g, WEFT_I64, 3)));
    if (r->is_tied)
        x = weft_add(g, x, weft_mean(g, m.table, NULL));
    m.loss = weft_mean(g, weft_square(g, weft_nn_linear(g, "head", x, 2, NULL)), NULL);
    m.update = optimizer_for(&m, r);
    return m;
}

static bool is_sparse(weft_plan *plan, const weft_value *table) {
    weft_report report = WEFT_REPORT_DEFAULTS;
    ASSERT_OK(weft_plan_report(plan, &report));
    return report.arena_bytes < (size_t)weft_shape_count(weft_value_shape(table)) *
                                    weft_dtype_size(weft_value_dtype(table));
}

static weft_tensor few_indices(uint64_t seed) {
    return test_random(WEFT_I32, WEFT_SHAPE(2, 5), 0, 6, seed);
}

static const recipe recipes[] = {
    {.dtype = WEFT_F32},
    {WEFT_F32, .reads_twice = true, .max_norm = 0.01},
    {WEFT_F32, .scales_loss = true, .has_padding = true},
    {WEFT_F64, .is_adagrad = true, .reads_twice = true},
    {WEFT_F16, .scales_loss = true, .reads_twice = true},
    {WEFT_F32, .stays_dense = true, .is_tied = true},
    {WEFT_F32, .stays_dense = true, .momentum = 0.9},
    {WEFT_F32, .stays_dense = true, .weight_decay = 0.1},
    {WEFT_F32, .stays_dense = true, .accumulation = 2},
};

REPEATED_TEST(the_rewrite_gives_the_dense_result, sizeof recipes / sizeof recipes[0]) {
    const recipe *r = &recipes[_i];
    const model m = new_model(r, ROWS, NULL);
    weft_tensor tables[2];
    for (int rewrites = 0; rewrites < 2; rewrites++) {
        weft_executor *executor = test_executor(m.g, NULL);
        const weft_tensor first = test_variable(executor, m.table);
        weft_plan_options options = WEFT_PLAN_DEFAULTS;
        options.disabled_rewrites = rewrites ? 0 : WEFT_REWRITE_SPARSE_UPDATES;
        weft_plan *plan = weft_compile(executor, WEFT_TRAIN, WEFT_VALUES(m.update), &options);
        for (uint64_t step = 0; step < STEPS; step++)
            ASSERT_OK(test_run(plan, FEEDS({m.indices, few_indices(step)})));
        ck_assert_int_eq(is_sparse(plan, m.table), rewrites && !r->stays_dense);
        tables[rewrites] = test_variable(executor, m.table);
        ck_assert(memcmp(first.data, tables[rewrites].data, (size_t)6 * WIDTH * 2) != 0);
        weft_executor_free(executor);
    }
    ASSERT_CLOSE(tables[1], tables[0], test_tolerance(r->dtype));
    weft_graph_free(m.g);
}

REPEATED_TEST(threads_do_not_change_the_bits, 2) {
    const int64_t count = test_device_is_cpu() ? 6000 : 40;
    const model m =
        new_model(&(recipe){WEFT_F32, .max_norm = 0.01, .is_lazy_adam = _i}, count + 1, NULL);
    weft_tensor tables[2];
    for (int i = 0; i < 2; i++) {
        weft_executor_options options = WEFT_EXECUTOR_DEFAULTS;
        options.threads = 1 + 2 * i;
        weft_executor *executor = test_executor(m.g, &options);
        weft_plan *plan = weft_compile(executor, WEFT_TRAIN, WEFT_VALUES(m.update), NULL);
        ASSERT_OK(test_run(plan, FEEDS({m.indices, test_random(WEFT_I32, WEFT_SHAPE(1, count), 0,
                                                               (double)count, 1)})));
        tables[i] = test_variable(executor, m.table);
        weft_executor_free(executor);
    }
    ASSERT_SAME_BITS(tables[0], tables[1]);
    weft_graph_free(m.g);
}

REPEATED_TEST(a_bad_index_changes_nothing, 2) {
    const model m = new_model(&(recipe){.dtype = WEFT_F32}, ROWS, NULL);
    weft_value *ones = weft_constant(m.g, TENSOR_OF(WEFT_F32, WEFT_SHAPE(1, 3, WIDTH), 1));
    weft_value *update =
        _i ? m.update : weft_assign(m.g, m.table, weft_index_add(m.g, m.table, 0, m.indices, ones));
    weft_executor *executor = test_executor(m.g, NULL);
    const weft_tensor first = test_variable(executor, m.table);
    weft_plan *plan = weft_compile(executor, WEFT_TRAIN, WEFT_VALUES(update), NULL);
    ASSERT_FAILS(
        test_run(plan, FEEDS({m.indices, TENSOR_OF(WEFT_I32, WEFT_SHAPE(1, 3), 1, 2, ROWS)})),
        WEFT_ERROR_DATA, "index 700 at position 2");
    ck_assert(is_sparse(plan, m.table));
    ASSERT_SAME_BITS(test_variable(executor, m.table), first);
    weft_executor_free(executor);
    weft_graph_free(m.g);
}

REPEATED_TEST(an_addition_in_place_is_seen_only_after_its_update, 3) {
    const weft_dtype dtype = (const weft_dtype[]){WEFT_F32, WEFT_BF16, WEFT_I64}[_i];
    weft_graph *g = weft_graph_new();
    weft_value *v =
        weft_variable(g, "v", WEFT_BUFFER, dtype, WEFT_SHAPE(4000), (weft_initializer){.a = 1});
    weft_value *at = weft_constant(g, TENSOR_OF(WEFT_I64, WEFT_SHAPE(3), 5, 0, 5));
    weft_value *old = weft_index_select(g, v, 0, at);
    weft_value *update = weft_assign(g, v, weft_index_add(g, v, 0, at, old));
    weft_executor *executor = test_executor(g, NULL);
    weft_plan *plan = weft_compile(executor, WEFT_TRAIN, WEFT_VALUES(update, old), NULL);
    ASSERT_OK(weft_run(plan));
    ASSERT_OK(weft_run(plan));
    ck_assert(is_sparse(plan, v));
    ASSERT_ELEMENTS(test_fetch(plan, old), 0, 3, 2, 3);
    weft_value *after = weft_slice(g, weft_after(g, update, v), 0, 4, 7, 1);
    plan = weft_compile(executor, WEFT_TRAIN, WEFT_VALUES(after), NULL);
    ASSERT_OK(weft_run(plan));
    ASSERT_ELEMENTS(test_fetch(plan, after), 0, 1, 27, 1);
    weft_executor_free(executor);
    weft_graph_free(g);
}

static weft_tensor row_of(weft_executor *executor, const weft_value *variable, int64_t row) {
    const weft_tensor table = test_variable(executor, variable);
    return weft_tensor_view((float *)table.data + row * WIDTH, WEFT_F32, WEFT_SHAPE(WIDTH), 0);
}

TEST(lazy_adam_rests_the_rows_that_it_did_not_read_with_or_without_rewrites) {
    const model m =
        new_model(&(recipe){WEFT_F32, .is_lazy_adam = true, .weight_decay = 0.1}, ROWS, NULL);
    const weft_value *mean = weft_find(m.g, "optimizer.words.weight.exp_avg");
    weft_executor *executor = test_executor(m.g, NULL);
    weft_plan_options options = WEFT_PLAN_DEFAULTS;
    options.disabled_rewrites = WEFT_ALL_REWRITES;
    weft_plan *plan = weft_compile(executor, WEFT_TRAIN, WEFT_VALUES(m.update), &options);
    ASSERT_OK(test_run(plan, FEEDS({m.indices, TENSOR_OF(WEFT_I32, WEFT_SHAPE(1, 2), 1, 2)})));
    const weft_tensor weights = row_of(executor, m.table, 1), means = row_of(executor, mean, 1);
    ck_assert(test_at(means, 0) != 0);
    ASSERT_OK(test_run(plan, FEEDS({m.indices, TENSOR_OF(WEFT_I32, WEFT_SHAPE(1, 3), 2, 4, 4)})));
    ASSERT_SAME_BITS(row_of(executor, m.table, 1), weights);
    ASSERT_SAME_BITS(row_of(executor, mean, 1), means);
    ASSERT_OK(weft_set_learning_rate(executor, m.update, 0.1));
    weft_executor_free(executor);
    weft_graph_free(m.g);
}

REPEATED_TEST(lazy_is_refused_where_nothing_could_be, 2) {
    const model m =
        new_model(&(recipe){WEFT_F32, .is_lazy_adam = true, .is_tied = _i, .accumulation = 2 - _i},
                  ROWS, NULL);
    ck_assert_ptr_null(m.update);
    ASSERT_MESSAGE(_i ? "lazy needs a parameter" : "lazy cannot go with accumulation");
    weft_graph_free(m.g);
}

TEST(the_padding_row_starts_at_zero_and_gets_no_gradient) {
    const model m = new_model(&(recipe){WEFT_F32, .has_padding = true}, ROWS, NULL);
    weft_executor *executor = test_executor(m.g, NULL);
    weft_plan *plan = weft_compile(executor, WEFT_TRAIN, WEFT_VALUES(m.update), NULL);
    ASSERT_OK(test_run(plan, FEEDS({m.indices, TENSOR_OF(WEFT_I32, WEFT_SHAPE(1, 2), 1, 2)})));
    ASSERT_ELEMENTS(row_of(executor, m.table, 2), 0, 0);
    ck_assert(test_at(row_of(executor, m.table, 3), 0) != 0);
    weft_executor_free(executor);
    weft_embedding_options options = WEFT_EMBEDDING_DEFAULTS;
    options.padding_idx = &(const int64_t){4};
    ck_assert_ptr_null(weft_nn_embedding(m.g, "more", m.indices, 4, 2, &options));
    ASSERT_MESSAGE("padding_idx 4 is outside the vocabulary of 4");
    weft_graph_free(m.g);
}

static weft_status train_once(const weft_allocator *allocator, void *argument) {
    const model m = new_model(argument, 20, allocator);
    weft_executor_options options = WEFT_EXECUTOR_DEFAULTS;
    options.threads = 1;
    weft_executor *executor = m.update ? weft_executor_new(m.g, &options) : NULL;
    weft_plan *plan =
        executor ? weft_compile(executor, WEFT_TRAIN, WEFT_VALUES(m.update), NULL) : NULL;
    const weft_status status = !m.g   ? WEFT_ERROR_MEMORY
                               : plan ? test_run(plan, FEEDS({m.indices, few_indices(0)}))
                                      : weft_last_status();
    weft_executor_free(executor);
    weft_graph_free(m.g);
    return status;
}

REPEATED_TEST(any_allocation_may_fail, 2) {
    test_each_allocation_failing(
        train_once, &(recipe){WEFT_F32, .reads_twice = true, .max_norm = 1, .is_lazy_adam = _i});
}
