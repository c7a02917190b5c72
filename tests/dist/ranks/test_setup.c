/* Choosing devices, and what a communicator of several ranks refuses. */
#include "dist/ranks/ranks.h"

TEST(ranks_that_lack_gpus_fall_back_to_the_cpu_together) {
    const char *module = getenv("WEFT_NCCL_MODULE");
    char *kept = strdup(module ? module : "");
    if (own_rank() == 1 || !module)
        ck_assert(!setenv("WEFT_NCCL_MODULE", test_path("absent.so"), 1));
    weft_communicator_options options = WEFT_COMMUNICATOR_DEFAULTS;
    options.device = "auto";
    weft_communicator *c = weft_communicator_new(&options);
    ck_assert(*kept ? !setenv("WEFT_NCCL_MODULE", kept, 1) : !unsetenv("WEFT_NCCL_MODULE"));
    free(kept);

    weft_graph *g = weft_graph_new();
    weft_value *count = weft_all_reduce(g, c, weft_scalar(g, WEFT_F32, 1), WEFT_RANKS_SUM);
    weft_executor *executor = weft_distributed_executor_new(g, c, NULL);
    weft_plan *plan = weft_compile(executor, WEFT_INFER, WEFT_VALUES(count), NULL);
    ASSERT_OK(weft_run(plan));
    ck_assert_int_eq(weft_executor_device(executor).kind, WEFT_DEVICE_CPU);
    ASSERT_ELEMENTS(test_fetch(plan, count), 0, rank_count());
    weft_executor_free(executor);
    weft_graph_free(g);
    weft_communicator_free(c);
}

TEST(one_rank_with_bad_options_fails_all) {
    weft_communicator_options options = WEFT_COMMUNICATOR_DEFAULTS;
    options.bucket_bytes = own_rank() == 1 ? -1 : 0;
    ck_assert_ptr_null(weft_communicator_new(&options));
    ASSERT_MESSAGE("bucket_bytes is -1");
}

REPEATED_TEST(one_rank_that_fails_before_it_connects_fails_all, 4) {
    static const char *const messages[] = {"out of memory", "out of memory", "allocator",
                                           "does not know"};
    struct {
        weft_communicator_options known;
        int64_t of_a_later_version;
    } options = {WEFT_COMMUNICATOR_DEFAULTS, 1};
    test_allocator *failing = test_allocator_new();
    failing->failing_call = _i + 1;
    const weft_allocator incomplete = {sizeof incomplete};
    if (own_rank() == 1 && _i < 2)
        options.known.allocator = &failing->allocator;
    else if (own_rank() == 1 && _i == 2)
        options.known.allocator = &incomplete;
    else if (own_rank() == 1)
        options.known.size = sizeof options;
    ck_assert_ptr_null(weft_communicator_new(&options.known));
    ASSERT_MESSAGE(messages[_i]);
    ck_assert_int_eq(failing->live, 0);
    ASSERT_OK(weft_agree(all_ranks(), WEFT_OK));
}

TEST(options_of_no_known_size_are_refused_without_waiting_for_any_rank) {
    if (own_rank() == 1) {
        ck_assert_ptr_null(weft_communicator_new(&(weft_communicator_options){0}));
        ASSERT_MESSAGE("size field is 0");
    }
    ASSERT_OK(weft_agree(all_ranks(), WEFT_OK));
}

TEST(an_executor_on_another_device_is_refused) {
    if (test_device_is_cpu())
        return;
    weft_graph *g = weft_graph_new();
    weft_value *sum = weft_all_reduce(g, all_ranks(), weft_scalar(g, WEFT_F32, 1), WEFT_RANKS_SUM);
    weft_executor *executor = weft_executor_new(g, NULL);
    ASSERT_FAILS(weft_run(weft_compile(executor, WEFT_INFER, WEFT_VALUES(sum), NULL)),
                 WEFT_ERROR_ARGUMENT, "not on its communicator's device");
    weft_executor_free(executor);
    weft_graph_free(g);
}

TEST(a_load_needs_a_regular_file) {
    weft_graph *g = weft_graph_new();
    weft_executor *executor = weft_distributed_executor_new(g, all_ranks(), NULL);
    ASSERT_FAILS(weft_distributed_load(executor, all_ranks(), test_path(""), NULL), WEFT_ERROR_IO,
                 "not a file");
    ASSERT_FAILS(weft_distributed_load(executor, all_ranks(), NULL, NULL), WEFT_ERROR_ARGUMENT,
                 "the path is NULL");
    weft_executor_free(executor);
    weft_graph_free(g);
}

static void misuse(int which, weft_graph *g, weft_communicator *c) {
    weft_value *huge = weft_input(g, "huge", WEFT_F32, WEFT_SHAPE(INT64_C(1) << 31));
    weft_training_options training = WEFT_TRAINING_DEFAULTS;
    if (which == 0)
        weft_all_reduce(g, c, huge, WEFT_RANKS_SUM);
    else if (which == 1)
        weft_all_gather(g, c, huge);
    else if (which == 2)
        weft_all_gather(g, c, weft_input(g, "x", WEFT_F32, WEFT_SHAPE(1, 1, 1, 1, 1, 1, 1, 1)));
    else if (which == 3)
        weft_data_parallel(g, c, huge, NULL);
    else if (weft_data_parallel(g, c, huge, &training) == WEFT_OK)
        weft_data_parallel(g, c, NULL, &training);
}

REPEATED_TEST(misuse_on_several_ranks_fails_the_graph, 5) {
    static const struct {
        weft_status status;
        const char *message;
    } expected[] = {{WEFT_ERROR_UNSUPPORTED, "2^31 elements"},
                    {WEFT_ERROR_UNSUPPORTED, "2^31 bytes"},
                    {WEFT_ERROR_SHAPE, "cannot get another"},
                    {WEFT_ERROR_ARGUMENT, "WEFT_TRAINING_DEFAULTS"},
                    {WEFT_ERROR_ARGUMENT, "already have a transform"}};
    weft_graph *g = weft_graph_new();
    misuse(_i, g, all_ranks());
    ASSERT_FAILS(weft_graph_status(g), expected[_i].status, expected[_i].message);
    weft_graph_free(g);
}
