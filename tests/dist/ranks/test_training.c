#include <pthread.h>
#include <sched.h>

#include "dist/model.h"
#include "dist/ranks/ranks.h"
#include "exec/peers.h"

static weft_status run_shard(const model *m, weft_tensor images, weft_tensor labels,
                             bool one_empty) {
    return test_run(m->plan, FEEDS({m->x, own_rows(images, one_empty)},
                                   {m->labels, own_rows(labels, one_empty)}));
}

/* Every fourth step, rank 0 has no samples. */
static void train(const model *m, int begin, int end) {
    for (int step = begin; step < end; step++)
        ASSERT_OK(run_shard(m, images_of(step), labels_of(step), step % 4 == 2));
}

static void assert_ranks_are_identical(const model *m) {
    const weft_values variables = weft_graph_variables(m->g);
    for (size_t i = 0; i < variables.count; i++)
        ck_assert_msg(is_same_on_all_ranks(test_variable(m->executor, variables.items[i])),
                      "%s differs between ranks", weft_value_name(variables.items[i]));
}

REPEATED_TEST(ranks_follow_one_process_for_twenty_steps, 5) {
    weft_plan_options unshared = WEFT_PLAN_DEFAULTS, recomputing = WEFT_PLAN_DEFAULTS;
    unshared.guard_buffers = recomputing.recompute = recomputing.profile = 1;
    const recipe recipes[] = {
        {0},
        {.max_gradient_norm = 0.3, .accumulation_steps = 2, .loss_scale = 1024},
        {.gives_gradients = true},
        {.plan = &unshared},
        {.plan = &recomputing}};
    const int steps = test_device_is_cpu() || _i == 0 ? 20 : 4; /* the simulator is slow */
    const model alone = new_model(NULL, recipes[_i]), m = new_model(all_ranks(), recipes[_i]);
    train_alone(&alone, 0, steps);
    train(&m, 0, steps);
    assert_ranks_are_identical(&m);
    assert_same_variables(&m, &alone, 1e-5);
    free_model(&m);
    free_model(&alone);
}

static weft_optimizer_state state_of(const model *m) {
    weft_optimizer_state state = WEFT_OPTIMIZER_STATE_DEFAULTS;
    ASSERT_OK(weft_read_optimizer(m->executor, m->update, &state));
    return state;
}

TEST(all_ranks_skip_a_step_that_overflows_on_one_or_has_no_samples) {
    weft_graph *g = weft_graph_new();
    model m = {g, weft_input(g, "x", WEFT_F32, WEFT_SHAPE(WEFT_ANY))};
    weft_value *w = weft_parameter(g, "w", WEFT_F16, WEFT_SCALAR_SHAPE, weft_init_fill(1));
    weft_loss_scaling scaling = WEFT_LOSS_SCALING_DEFAULTS;
    scaling.initial_scale = 1024;
    weft_training_options training = WEFT_TRAINING_DEFAULTS;
    training.loss_scaling = &scaling;
    weft_data_parallel(g, all_ranks(), m.x, &training);
    weft_sgd_options sgd = WEFT_SGD_DEFAULTS;
    sgd.training = &training;
    sgd.learning_rate = 0.25;
    m.update = weft_sgd(g, weft_mean(g, weft_mul(g, weft_cast(g, w, WEFT_F32), m.x), NULL), &sgd);
    m.executor = weft_distributed_executor_new(g, all_ranks(), NULL);
    m.plan = weft_compile(m.executor, WEFT_TRAIN, WEFT_VALUES(m.update), NULL);

    const weft_tensor large = TENSOR_OF(WEFT_F32, WEFT_SHAPE(1), own_rank() == 1 ? 1e4 : 1);
    ASSERT_OK(test_run(m.plan, FEEDS({m.x, large})));
    ASSERT_OK(test_run(m.plan, FEEDS({m.x, rows_of(large, 0, 0)})));
    ck_assert(state_of(&m).steps == 0 && state_of(&m).loss_scale == 512);
    ASSERT_OK(test_run(m.plan, FEEDS({m.x, TENSOR_OF(WEFT_F32, WEFT_SHAPE(1), 1)})));
    ASSERT_ELEMENTS(test_variable(m.executor, w), 1e-3, 0.75);
    free_model(&m);
}

/* Rank 0's mean is 0 / 0, and so are its gradients. */
TEST(a_rank_whose_samples_are_all_masked_adds_nothing) {
    weft_graph *g = weft_graph_new();
    model m = {g, weft_input(g, "mask", WEFT_F32, WEFT_SHAPE(2))};
    weft_value *w = weft_parameter(g, "w", WEFT_F32, WEFT_SHAPE(2), weft_init_fill(1));
    weft_training_options training = WEFT_TRAINING_DEFAULTS;
    weft_value *count = training.batch_weight = weft_sum(g, m.x, NULL);
    weft_data_parallel(g, all_ranks(), NULL, &training);
    weft_sgd_options sgd = WEFT_SGD_DEFAULTS;
    sgd.training = &training;
    sgd.learning_rate = 0.25;
    m.update = weft_sgd(g, weft_div(g, weft_sum(g, weft_mul(g, w, m.x), NULL), count), &sgd);
    m.executor = weft_distributed_executor_new(g, all_ranks(), NULL);
    m.plan = weft_compile(m.executor, WEFT_TRAIN, WEFT_VALUES(m.update), NULL);
    const weft_tensor mask = TENSOR_OF(WEFT_F32, WEFT_SHAPE(2), own_rank() > 0, 0);
    ASSERT_OK(test_run(m.plan, FEEDS({m.x, mask})));
    ASSERT_ELEMENTS(test_variable(m.executor, w), 1e-6, 0.75, 1);
    free_model(&m);
}

static int32_t count_steps(const wf_program *program, int32_t begin, int32_t end, const char *op) {
    int32_t count = 0;
    for (int32_t i = begin; i < end; i++)
        count += program->steps[i].context.node &&
                 strncmp(program->steps[i].context.node->op->name, op, strlen(op)) == 0;
    return count;
}

TEST(buckets_start_within_the_backward_pass) {
    const model m = new_model(all_ranks(), (recipe){0});
    train(&m, 0, 1);
    const wf_program *program = m.plan->finished;
    int32_t last_norm = program->step_count, buckets = 0;
    while (!count_steps(program, last_norm - 1, last_norm, "norm_backward"))
        last_norm--;
    for (const wf_step *step = program->steps; step < program->steps + last_norm; step++)
        buckets += wf_is_collective(step) && step->context.inputs[0]->dtype == WEFT_F32;
    ck_assert_int_ge(buckets, 2);
    ck_assert_int_eq(count_steps(program, 0, last_norm, "all_reduce_finish"), 0);
    free_model(&m);
}

TEST(on_a_gpu_collectives_have_a_stream_that_the_backward_pass_does_not_wait_for) {
    if (test_device_is_cpu())
        return;
    const model m = new_model(all_ranks(), (recipe){0});
    train(&m, 0, 1);
    const wf_program *program = m.plan->finished;
    const int own = WF_MAX_STREAMS - 1;
    int32_t overlapping = 0, buckets = 0, last_bucket = 0;
    for (int32_t i = 0; i < program->step_count; i++) {
        const wf_step *step = &program->steps[i];
        ck_assert(wf_is_collective(step) == (step->context.stream_index == own));
        if (wf_is_collective(step) && step->context.inputs[0]->dtype == WEFT_F32)
            last_bucket = i, buckets++;
        else
            overlapping += buckets > 0 && step->after.streams[own] <= last_bucket;
    }
    ck_assert(buckets >= 3 && overlapping >= 2);
    free_model(&m);
}

static weft_tensor dropped_by(const model *m) {
    ASSERT_OK(test_run(m->plan, FEEDS({m->x, images_of(0)}, {m->labels, labels_of(0)})));
    return test_fetch(m->plan, m->hidden);
}

TEST(each_rank_has_its_own_dropout_and_resumes_it) {
    const char *path = shared_path("dropout.safetensors");
    const recipe how = {.dropout = 0.5};
    const model m = new_model(all_ranks(), how), resumed = new_model(all_ranks(), how);
    ck_assert(!is_same_on_all_ranks(dropped_by(&m)));
    ASSERT_OK(weft_distributed_save(m.executor, all_ranks(), path, NULL));
    const weft_tensor second = dropped_by(&m);
    for (int i = 0; i < 2; i++) { /* before the plan's first run, and after it */
        ASSERT_OK(weft_distributed_load(resumed.executor, all_ranks(), path, NULL));
        ASSERT_SAME_BITS(dropped_by(&resumed), second);
    }
    assert_same_variables(&resumed, &m, 0);
    free_model(&resumed);
    free_model(&m);
}

TEST(a_checkpoint_resumes_on_another_number_of_ranks) {
    const char *path = shared_path("model.safetensors");
    const model unbroken = new_model(NULL, (recipe){0}), one = new_model(NULL, (recipe){0});
    const model first = new_model(all_ranks(), (recipe){0});
    const model last = new_model(all_ranks(), (recipe){0});
    train_alone(&unbroken, 0, 6);
    train(&first, 0, 2);
    /* Only rank 0 may touch the file, so the others name none. */
    const char *own_path = own_rank() ? NULL : path;
    ASSERT_OK(weft_distributed_save(first.executor, all_ranks(), own_path, NULL));
    if (own_rank() == 0) {
        ASSERT_OK(weft_load(one.executor, path, NULL));
        train_alone(&one, 2, 4);
        ASSERT_OK(weft_save(one.executor, path, NULL));
    }
    ASSERT_OK(weft_distributed_load(last.executor, all_ranks(), own_path, NULL));
    train(&last, 4, 6);
    assert_same_variables(&last, &unbroken, 1e-5);
    for (int i = 0; i < 4; i++)
        free_model((const model *[]){&unbroken, &one, &first, &last}[i]);
}

/* ---- Failures ---- */

typedef enum mishap {
    BAD_LABEL,
    BAD_FEED,
    SHAPES_THAT_DO_NOT_BIND,
    CALLERS_OWN_FAILURE,
    ANOTHER_CALL,
    NOT_FINITE,
    MISHAPS
} mishap;

static weft_status step_with(const model *m, mishap what) {
    const weft_tensor images = images_of(1), labels = labels_of(1);
    const weft_tensor too_many = test_zeros(WEFT_I64, WEFT_SHAPE(BATCH + 1));
    switch (what) {
    case BAD_LABEL:
        ((int64_t *)labels.data)[BATCH - 1] = 12;
        return run_shard(m, images, labels, false);
    case BAD_FEED:
        return run_shard(m, labels, labels, false);
    case SHAPES_THAT_DO_NOT_BIND:
        return test_run(m->plan, FEEDS({m->x, images}, {m->labels, too_many}));
    case CALLERS_OWN_FAILURE:
        return weft_agree(all_ranks(), weft_op_fail(WEFT_ERROR_IO, "the disk has gone"));
    case ANOTHER_CALL:
        return weft_agree(all_ranks(), WEFT_OK);
    default:
        ((float *)images.data)[weft_shape_count(images.shape) - 1] = NAN;
        return run_shard(m, images, labels, false);
    }
}

REPEATED_TEST(a_failure_on_one_rank_fails_all_and_changes_nothing, MISHAPS) {
    static const struct {
        weft_status status;
        const char *message;
    } expected[] = {{WEFT_ERROR_DATA, "label 12"},     {WEFT_ERROR_DTYPE, "i64"},
                    {WEFT_ERROR_SHAPE, "[14]"},        {WEFT_ERROR_IO, "the disk has gone"},
                    {WEFT_ERROR_STATE, "out of step"}, {WEFT_ERROR_DATA, ""}};
    weft_plan_options options = WEFT_PLAN_DEFAULTS;
    options.check_finite = _i == NOT_FINITE;
    const model m = new_model(all_ranks(), (recipe){.plan = &options});
    const model spared = new_model(all_ranks(), (recipe){.plan = &options});
    train(&m, 0, 1);
    train(&spared, 0, 1);
    const bool is_struck = own_rank() == rank_count() - 1;
    ASSERT_FAILS(is_struck ? step_with(&m, _i) : run_shard(&m, images_of(1), labels_of(1), false),
                 expected[_i].status, expected[_i].message);
    if (!is_struck && _i < ANOTHER_CALL)
        ASSERT_MESSAGE(rank_count() == 2 ? "rank 1: " : "rank 2: ");
    assert_same_variables(&m, &spared, 0);
    train(&m, 1, 2);
    train(&spared, 1, 2);
    assert_same_variables(&m, &spared, 0);
    free_model(&spared);
    free_model(&m);
}

static void *cancel_once_running(void *plan) {
    while (!weft_cancel(plan))
        sched_yield();
    return NULL;
}

TEST(a_cancel_on_one_rank_fails_all_and_changes_nothing) {
    const model m = new_model(all_ranks(), (recipe){0});
    const model spared = new_model(all_ranks(), (recipe){0});
    train(&m, 0, 1);
    train(&spared, 0, 1);
    pthread_t thread = pthread_self();
    if (own_rank() == 1)
        ck_assert_int_eq(pthread_create(&thread, NULL, cancel_once_running, m.plan), 0);
    weft_status status;
    while ((status = run_shard(&m, images_of(1), labels_of(1), false)) == WEFT_OK)
        train(&spared, 1, 2);
    ASSERT_FAILS(status, WEFT_ERROR_CANCELLED, own_rank() == 1 ? "cancelled" : "rank 1: ");
    if (own_rank() == 1)
        ck_assert_int_eq(pthread_join(thread, NULL), 0);
    assert_same_variables(&m, &spared, 0);
    train(&m, 1, 2);
    train(&spared, 1, 2);
    assert_same_variables(&m, &spared, 0);
    free_model(&spared);
    free_model(&m);
}

TEST(different_graphs_are_refused) {
    const model m = new_model(all_ranks(), (recipe){.max_gradient_norm = own_rank() == 1 ? 2 : 1});
    const weft_value *weight = weft_find(m.g, "head.weight");
    const weft_tensor before = test_variable(m.executor, weight);
    ASSERT_FAILS(run_shard(&m, images_of(0), labels_of(0), false), WEFT_ERROR_ARGUMENT,
                 "different graphs");
    ASSERT_SAME_BITS(test_variable(m.executor, weight), before);
    free_model(&m);
}

TEST(a_collective_refuses_different_shapes) {
    weft_graph *g = weft_graph_new();
    model m = {g, weft_input(g, "x", WEFT_F32, WEFT_SHAPE(WEFT_ANY))};
    weft_value *sum = weft_all_reduce(g, all_ranks(), m.x, WEFT_RANKS_SUM);
    m.executor = weft_distributed_executor_new(g, all_ranks(), NULL);
    m.plan = weft_compile(m.executor, WEFT_INFER, WEFT_VALUES(sum), NULL);
    ASSERT_FAILS(test_run(m.plan, FEEDS({m.x, test_zeros(WEFT_F32, WEFT_SHAPE(own_rank()))})),
                 WEFT_ERROR_SHAPE, "different shapes");
    free_model(&m);
}

TEST(a_failed_save_or_load_fails_on_all_ranks) {
    const char *path = shared_path("missing/model.safetensors");
    const model m = new_model(all_ranks(), (recipe){0});
    ASSERT_FAILS(weft_distributed_save(m.executor, all_ranks(), path, NULL), WEFT_ERROR_IO, path);
    ASSERT_FAILS(weft_distributed_load(m.executor, all_ranks(), path, NULL), WEFT_ERROR_IO, path);
    path = test_write_file("short", "12345", 5);
    ASSERT_FAILS(weft_distributed_load(m.executor, all_ranks(), path, NULL), WEFT_ERROR_FORMAT, "");
    free_model(&m);
}

TEST(nobody_waits_for_a_rank_that_has_left) {
    const bool leaves = own_rank() == 1;
    weft_communicator *c = weft_communicator_new(NULL);
    const model m = new_model(c, (recipe){0});
    for (int i = 0; !leaves && i < 2; i++)
        ASSERT_FAILS(run_shard(&m, images_of(0), labels_of(0), false), WEFT_ERROR_STATE,
                     "rank 1 has left");
    free_model(&m);
    weft_communicator_free(c);
}

TEST(options_are_agreed) {
    weft_communicator_options options = WEFT_COMMUNICATOR_DEFAULTS;
    options.bucket_bytes = own_rank();
    ck_assert_ptr_null(weft_communicator_new(&options));
    ASSERT_MESSAGE("different options");
    options.bucket_bytes = 0;
    options.device = own_rank() == 1 ? "gpu" : "cuda:0";
    ck_assert_ptr_null(weft_communicator_new(&options));
    options.device = "cuda:0"; /* which cannot serve them all */
    ck_assert_ptr_null(weft_communicator_new(&options));
    ck_assert_int_eq(weft_last_status(), WEFT_ERROR_DEVICE);
}
