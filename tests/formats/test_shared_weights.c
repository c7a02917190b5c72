/* Weights that an executor borrows: a graph's first values, dense or packed, and a mapped file's.
 * Each result is compared with that of an executor whose weights were written, and so are its own.
 */
#include <stdio.h>

#include "cpu/isa.h"
#include "support/byte_counter.h"
#include "support/sweep.h"

enum {
    LAYERS = 6,
    WIDTH = 128,
    MATRIX_BYTES = WIDTH * WIDTH * 4,
    ALL_BYTES = LAYERS * MATRIX_BYTES
};

typedef struct net {
    weft_graph *g;
    weft_value *x, *y, *step, *weights[LAYERS];
} net;

static weft_tensor first_weight(int layer) {
    return test_random(WEFT_F32, WEFT_SHAPE(WIDTH, WIDTH), -0.2, 0.2, (uint64_t)layer + 1);
}

/* The odd layers read their weight transposed. */
static net build(const weft_allocator *allocator) {
    net n = {weft_graph_new_with(&(weft_graph_options){sizeof(weft_graph_options), allocator})};
    n.y = n.x = weft_input(n.g, "x", WEFT_F32, WEFT_SHAPE(WEFT_ANY, WIDTH));
    for (int i = 0; i < LAYERS; i++) {
        const weft_tensor first = first_weight(i);
        weft_value *w = n.weights[i] = weft_parameter(
            n.g, (char[]){'w', (char)('0' + i), 0}, WEFT_F32, first.shape, weft_init_copy(&first));
        n.y = weft_tanh(n.g, i % 2 ? weft_linear(n.g, n.y, w, NULL) : weft_matmul(n.g, n.y, w));
    }
    n.step = weft_sgd(n.g, weft_sum(n.g, weft_square(n.g, n.y), NULL), NULL);
    return n;
}

static weft_executor *executor_of(const net *n, const byte_counter *counter, const char *isa) {
    weft_executor_options options = WEFT_EXECUTOR_DEFAULTS;
    options.allocator = counter ? &counter->allocator : NULL;
    options.threads = 1;
    options.isa = isa;
    return test_executor(n->g, &options);
}

static weft_executor *with_own_weights(const net *n, const char *isa) {
    weft_executor *executor = executor_of(n, NULL, isa);
    for (int i = 0; i < LAYERS; i++)
        ASSERT_OK(weft_write_variable(executor, n->weights[i], first_weight(i)));
    return executor;
}

static weft_tensor rows(void) {
    return test_random(WEFT_F32, WEFT_SHAPE(8, WIDTH), -1, 1, 99);
}

static weft_plan *plan_for(weft_executor *executor, weft_mode mode, weft_value *output) {
    weft_plan *plan = weft_compile(executor, mode, WEFT_VALUES(output), NULL);
    ASSERT_BUILT(plan);
    return plan;
}

static weft_tensor predict(const net *n, weft_plan *plan) {
    ASSERT_OK(test_run(plan, FEEDS({n->x, rows()})));
    return test_fetch(plan, n->y);
}

static weft_tensor predict_once(const net *n, weft_executor *executor) {
    return predict(n, plan_for(executor, WEFT_INFER, n->y));
}

static void train(const net *n, weft_executor *executor) {
    ASSERT_OK(test_run(plan_for(executor, WEFT_TRAIN, n->step), FEEDS({n->x, rows()})));
}

static void assert_first_weights(const net *n, weft_executor *executor) {
    for (int i = 0; i < LAYERS; i++)
        ASSERT_SAME_BITS(test_variable(executor, n->weights[i]), first_weight(i));
}

static size_t bytes_beside_scratch(const byte_counter *counter, weft_plan *plan) {
    weft_report report = WEFT_REPORT_DEFAULTS;
    ASSERT_OK(weft_plan_report(plan, &report));
    return counter->live - report.scratch_bytes;
}

/* ---- A graph's first values ---- */

REPEATED_TEST(inference_copies_no_weight, 2) {
    const net n = build(NULL);
    weft_executor *own = with_own_weights(&n, NULL);
    weft_plan_options options = WEFT_PLAN_DEFAULTS;
    options.disabled_rewrites = _i ? WEFT_REWRITE_CONSTANT_FOLDING : 0; /* so nothing is packed */
    const weft_tensor expected =
        predict(&n, weft_compile(own, WEFT_INFER, WEFT_VALUES(n.y), &options));
    for (int executors = 0; executors < 2; executors++) {
        byte_counter *counter = byte_counter_new();
        weft_executor *executor = executor_of(&n, counter, NULL);
        assert_first_weights(&n, executor);
        weft_plan *plan = weft_compile(executor, WEFT_INFER, WEFT_VALUES(n.y), &options);
        ASSERT_OK(weft_feed(plan, n.x, rows()));
        weft_report report = WEFT_REPORT_DEFAULTS;
        ASSERT_OK(weft_plan_report(plan, &report));
        ck_assert_uint_eq(report.variable_bytes, ALL_BYTES);
        ASSERT_SAME_BITS(predict(&n, plan), expected);
        assert_first_weights(&n, executor);
        ASSERT_OK(weft_save(executor, test_path("saved"), NULL));
        ck_assert_uint_lt(bytes_beside_scratch(counter, plan), ALL_BYTES / 2);
        weft_executor_free(executor);
    }
    ASSERT_OK(weft_load(own, test_path("saved"), NULL));
    assert_first_weights(&n, own);
    weft_executor_free(own);
    weft_graph_free(n.g);
}

TEST(a_packed_weight_is_read_into_any_strides) {
    const net n = build(NULL);
    weft_executor *executor = executor_of(&n, NULL, NULL);
    predict_once(&n, executor);
    for (int i = 0; i < 2; i++) {
        weft_tensor to = test_zeros(WEFT_F32, WEFT_SHAPE(WIDTH, 2 * WIDTH));
        to.shape.dims[1] = WIDTH;
        to.strides[0] = 1;
        to.strides[1] = 2 * WIDTH;
        ASSERT_OK(weft_read_variable(executor, n.weights[i], to));
        const weft_tensor dense = test_zeros(WEFT_F32, to.shape);
        ASSERT_OK(weft_tensor_copy(dense, to));
        ASSERT_SAME_BITS(dense, first_weight(i));
    }
    weft_executor_free(executor);
    weft_graph_free(n.g);
}

/* Its panels have another width, on any processor with wider vectors. */
TEST(an_executor_with_another_instruction_set_packs_for_itself) {
    const net n = build(NULL);
    const char *sets[] = {NULL, wf_isa_name(WF_ISA_BASELINE)};
    for (int i = 0; i < 2; i++) {
        weft_executor *executor = executor_of(&n, NULL, sets[i]);
        weft_executor *own = with_own_weights(&n, sets[i]);
        ASSERT_SAME_BITS(predict_once(&n, executor), predict_once(&n, own));
        weft_executor_free(executor);
        weft_executor_free(own);
    }
    weft_graph_free(n.g);
}

enum change { TRAIN, WRITE, LOAD, CHANGES };

static void change(const net *n, weft_executor *executor, enum change how) {
    if (how == TRAIN) {
        train(n, executor);
    } else if (how == WRITE) {
        ASSERT_OK(weft_write_variable(executor, n->weights[1], first_weight(LAYERS)));
    } else {
        const weft_named_tensor other = {"w2", first_weight(LAYERS)};
        weft_load_options options = WEFT_LOAD_DEFAULTS;
        options.allow_missing = 1;
        ASSERT_OK(weft_write_tensors(test_path("other"), &other, 1, NULL));
        ASSERT_OK(weft_load(executor, test_path("other"), &options));
    }
}

REPEATED_TEST(a_change_is_one_executors_and_the_next_run_allocates_nothing, 2 * CHANGES) {
    const net n = build(NULL);
    byte_counter *counter = byte_counter_new();
    weft_executor *executor = executor_of(&n, counter, NULL), *other = executor_of(&n, NULL, NULL);
    weft_executor *own = with_own_weights(&n, NULL);
    if (_i >= CHANGES) /* which claims the dense form */
        ASSERT_OK(weft_save(other, test_path("dense"), NULL));
    weft_plan *plan = plan_for(executor, WEFT_INFER, n.y);
    weft_plan *others_plan = plan_for(other, WEFT_INFER, n.y);
    const weft_tensor before = predict(&n, plan);
    ASSERT_SAME_BITS(predict(&n, others_plan), before);
    change(&n, executor, _i % CHANGES);
    change(&n, own, _i % CHANGES);
    const size_t total = counter->total;
    const weft_tensor after = predict(&n, plan);
    ck_assert_uint_eq(counter->total, total);
    ASSERT_SAME_BITS(after, predict_once(&n, own));
    ck_assert(memcmp(after.data, before.data, 8 * WIDTH * sizeof(float)) != 0);
    for (int i = 0; i < LAYERS; i++)
        ASSERT_SAME_BITS(test_variable(executor, n.weights[i]), test_variable(own, n.weights[i]));
    ASSERT_SAME_BITS(predict(&n, others_plan), before);
    assert_first_weights(&n, other);
    weft_executor_free(executor);
    weft_executor_free(other);
    weft_executor_free(own);
    weft_graph_free(n.g);
}

TEST(a_failed_run_leaves_the_first_values) {
    const net n = build(NULL);
    weft_value *label = weft_input(n.g, "label", WEFT_I64, WEFT_SHAPE(8));
    weft_value *step = weft_sgd(n.g, weft_cross_entropy(n.g, n.y, label, NULL), NULL);
    weft_executor *executor = executor_of(&n, NULL, NULL);
    weft_plan *plan = plan_for(executor, WEFT_INFER, n.y);
    const weft_tensor before = predict(&n, plan);
    ASSERT_FAILS(test_run(plan_for(executor, WEFT_TRAIN, step),
                          FEEDS({n.x, rows()}, {label, TENSOR_OF(WEFT_I64, WEFT_SHAPE(8), WIDTH)})),
                 WEFT_ERROR_DATA, "label");
    ASSERT_SAME_BITS(predict(&n, plan), before);
    assert_first_weights(&n, executor);
    weft_executor_free(executor);
    weft_graph_free(n.g);
}

TEST(a_weight_may_be_read_both_packed_and_dense) {
    net n = build(NULL);
    n.y = weft_add(n.g, n.y, weft_embedding(n.g, n.weights[0], weft_scalar(n.g, WEFT_I64, 3)));
    weft_executor *executor = executor_of(&n, NULL, NULL), *own = with_own_weights(&n, NULL);
    ASSERT_SAME_BITS(predict_once(&n, executor), predict_once(&n, own));
    weft_executor_free(executor);
    weft_executor_free(own);
    weft_graph_free(n.g);
}

/* The second is a plan that trains, and so reads the executor's own variables. */
REPEATED_TEST(a_prepared_plan_never_allocates, 2) {
    if (!test_device_is_cpu()) {
        test_leave_out("Prepared plans on this device", "only the CPU runs in real time");
        return;
    }
    const net n = build(NULL);
    byte_counter *counter = byte_counter_new();
    weft_executor *executor = executor_of(&n, counter, NULL);
    const weft_tensor expected = predict_once(&n, executor);
    weft_plan *plan =
        weft_compile(executor, _i ? WEFT_TRAIN : WEFT_INFER,
                     (weft_values){(weft_value *[]){n.y, n.step}, 1 + (size_t)_i}, NULL);
    ASSERT_OK(weft_prepare(plan, NULL, 8));
    const size_t total = counter->total;
    ASSERT_CLOSE(predict(&n, plan), expected, 1e-5);
    ck_assert_uint_eq(counter->total, total);
    weft_executor_free(executor);
    weft_graph_free(n.g);
}

/* ---- Mapped files ---- */

static void save_net(const char *path) {
    const net n = build(NULL);
    weft_executor *executor = executor_of(&n, NULL, NULL);
    weft_model model = WEFT_MODEL_DEFAULTS;
    model.outputs = WEFT_VALUES(n.y);
    ASSERT_OK(weft_save_model(executor, &model, path, NULL));
    weft_executor_free(executor);
    weft_graph_free(n.g);
}

static const weft_load_model_options mapping = {sizeof mapping, .map_weights = 1};

static void adopt(net *n, const weft_model *model) {
    ASSERT_BUILT(model);
    n->x = model->inputs.items[0];
    n->y = model->outputs.items[0];
    memcpy((void *)n->weights, weft_graph_variables(n->g).items, sizeof n->weights);
    n->step = weft_sgd(n->g, weft_sum(n->g, weft_square(n->g, n->y), NULL), NULL);
}

/* From the file, from memory, and from memory whose elements are not aligned. */
REPEATED_TEST(mapped_weights_take_no_memory_and_training_leaves_their_bytes, 3) {
    const char *path = test_path("net");
    save_net(path);
    size_t size;
    const char *saved = test_read_file(path, &size);
    char *memory = memcpy((char *)test_allocate(size + 1, 1) + (_i == 2), saved, size);
    net n = {weft_graph_new()};
    byte_counter *counter = byte_counter_new();
    weft_executor *executor = executor_of(&n, counter, NULL);
    adopt(&n, _i ? weft_load_model_from_memory(n.g, executor, memory, size, &mapping)
                 : weft_load_model(n.g, executor, path, &mapping));
    ck_assert_int_eq(counter->peak < MATRIX_BYTES, _i < 2 && test_device_is_cpu());
    weft_executor *own = with_own_weights(&n, NULL);
    ASSERT_SAME_BITS(predict_once(&n, executor), predict_once(&n, own));
    assert_first_weights(&n, executor);
    train(&n, executor);
    train(&n, own);
    ASSERT_SAME_BITS(predict_once(&n, executor), predict_once(&n, own));
    ck_assert(memcmp(_i ? memory : test_read_file(path, NULL), saved, size) == 0);
    weft_executor_free(executor);
    weft_executor_free(own);
    weft_graph_free(n.g);
}

TEST(saving_over_a_mapped_file_is_safe_or_refused) {
    const char *path = test_path("net");
    save_net(path);
    net n = {weft_graph_new()};
    weft_executor *executor = executor_of(&n, NULL, NULL);
    adopt(&n, weft_load_model(n.g, executor, path, &mapping));
    const weft_named_tensor small = {"small", test_zeros(WEFT_F32, WEFT_SHAPE(1))};
    const weft_status saved = weft_save(executor, path, NULL);
    const weft_status replaced = weft_write_tensors(path, &small, 1, NULL);
#ifdef _WIN32
    ck_assert((!saved || saved == WEFT_ERROR_IO) && (!replaced || replaced == WEFT_ERROR_IO));
#else
    ck_assert(saved == WEFT_OK && replaced == WEFT_OK && remove(path) == 0);
#endif
    assert_first_weights(&n, executor);
    weft_executor_free(executor);
    weft_graph_free(n.g);
}

/* ---- Failed allocations ---- */

/* Each call that fails is made again, and must then give what it would have given. */
static weft_status use_every_form(const weft_allocator *allocator, void *argument) {
    const net n = build(NULL);
    weft_executor_options options = WEFT_EXECUTOR_DEFAULTS;
    options.allocator = allocator;
    options.threads = 1;
    weft_executor *executor;
    weft_plan *plan;
    const weft_tensor x = rows(), y = rows(), w = first_weight(LAYERS);
    RETRIED(made(executor = weft_executor_new(n.g, &options)));
    RETRIED(made(plan = weft_compile(executor, WEFT_INFER, WEFT_VALUES(n.y), NULL)));
    RETRIED(weft_feed(plan, n.x, x));
    RETRIED(weft_run(plan));
    RETRIED(weft_save_to_memory(executor, NULL, 0, &(size_t){0}, NULL));
    RETRIED(weft_write_variable(executor, n.weights[1], w));
    RETRIED(weft_run(plan));
    RETRIED(weft_fetch(plan, n.y, y));
    test_observe(y.data, 8 * WIDTH * sizeof(float));
    weft_executor_free(executor);
    weft_graph_free(n.g);

    weft_graph *g = weft_graph_new();
    RETRIED(made(executor = weft_executor_new(g, &options)));
    const weft_status status = made(weft_load_model(g, executor, argument, &mapping));
    weft_executor_free(executor);
    weft_graph_free(g);
    return status;
}

TEST(each_allocation_may_fail) {
    const char *path = test_path("net");
    save_net(path);
    ck_assert_int_gt(test_sweep(TEST_ALLOCATOR, use_every_form, (void *)path), LAYERS);
}
