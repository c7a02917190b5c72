/* What a program that is written for several ranks does with no launcher. */
#include <stdlib.h>

#include "dist/communicator.h"
#include "dist/launcher.h"
#include "dist/model.h"

TEST(one_rank_trains_to_the_bits_of_an_ordinary_model) {
    weft_communicator *c = weft_communicator_new(NULL);
    ck_assert(weft_communicator_rank(c) == 0 && weft_communicator_size(c) == 1);
    const recipe how = {.dropout = 0.25};
    const model m = new_model(c, how), ordinary = new_model(NULL, (recipe){0});
    const model plain = new_model(c, (recipe){0}), loaded = new_model(c, how);
    train_alone(&plain, 0, 3);
    train_alone(&ordinary, 0, 3);
    assert_same_variables(&plain, &ordinary, 0);
    train_alone(&m, 0, 1);
    ASSERT_OK(weft_distributed_save(m.executor, c, test_path("model"), NULL));
    ASSERT_OK(weft_distributed_load(loaded.executor, c, test_path("model"), NULL));
    assert_same_variables(&loaded, &m, 0);
    for (int i = 0; i < 4; i++)
        free_model((const model *[]){&m, &ordinary, &plain, &loaded}[i]);
    weft_communicator_free(c);
}

TEST(an_interactive_shell_under_slurm_is_no_launcher) {
    ck_assert(!setenv("SLURM_STEP_ID", "0", 1) && !setenv("SLURM_STEP_NUM_TASKS", "1", 1));
    weft_communicator *c = weft_communicator_new(NULL);
    ck_assert(c && !c->transport);
    weft_communicator_free(c);
    ck_assert(!unsetenv("SLURM_STEP_ID") && !unsetenv("SLURM_STEP_NUM_TASKS"));
}

static const struct {
    const char *settings[2][2];
    bool has_others;
} launches[] = {{{{"OMPI_COMM_WORLD_SIZE", "2"}, {"PMIX_RANK", "0"}}, true},
                {{{"PMI_SIZE", "2"}, {"PMI_RANK", "0"}}, true},
                {{{"SLURM_STEP_NUM_TASKS", "4"}, {"PMIX_RANK", "0"}}, true},
                {{{"SLURM_STEP_NUM_TASKS", "1"}, {"PALS_RANKID", "3"}}, true},
                {{{"SLURM_STEP_NUM_TASKS", "1"}, {"PMIX_RANK", "0"}}, false},
                {{{"SLURM_STEP_NUM_TASKS", "4"}, {"OMPI_COMM_WORLD_SIZE", "1"}}, false}};

REPEATED_TEST(the_innermost_launcher_says_whether_there_are_other_ranks,
              sizeof launches / sizeof *launches) {
    for (int i = 0; i < 2; i++)
        ck_assert(!setenv(launches[_i].settings[i][0], launches[_i].settings[i][1], 1));
    const wf_launcher launcher = wf_find_launcher();
    for (int i = 0; i < 2; i++)
        ck_assert(!unsetenv(launches[_i].settings[i][0]));
    ck_assert(launcher.is_present);
    ck_assert_int_eq(wf_check_launcher(&launcher, 1),
                     launches[_i].has_others ? WEFT_ERROR_UNSUPPORTED : WEFT_OK);
    ASSERT_OK(wf_check_launcher(&launcher, 2));
}

TEST(collectives_of_one_rank) {
    weft_communicator *c = weft_communicator_new(NULL);
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_constant(g, TENSOR_OF(WEFT_F32, WEFT_SHAPE(2), 3, 4));
    x = weft_broadcast_from(g, c, weft_all_reduce(g, c, x, WEFT_RANKS_MEAN), 0);
    ASSERT_CLOSE(test_evaluate(g, weft_all_gather(g, c, x), NULL),
                 TENSOR_OF(WEFT_F32, WEFT_SHAPE(1, 2), 3, 4), 0);
    ASSERT_ELEMENTS(test_evaluate(g, weft_own_rank(g, c), NULL), 0, 0);
    ASSERT_OK(weft_agree(c, WEFT_OK));
    ck_assert_int_eq(weft_agree(c, WEFT_ERROR_IO), WEFT_ERROR_IO);
    weft_graph_free(g);
    weft_communicator_free(c);
}

static void misuse(int which, weft_graph *g, weft_communicator *c, weft_communicator *other) {
    weft_value *x = weft_input(g, "x", WEFT_I32, WEFT_SHAPE(WEFT_ANY));
    weft_training_options training = WEFT_TRAINING_DEFAULTS;
    if (which == 0)
        weft_all_reduce(g, c, x, WEFT_RANKS_MEAN);
    else if (which == 1)
        weft_broadcast_from(g, c, x, 1);
    else if (which == 2)
        weft_all_gather(g, c, NULL);
    else if (which == 3)
        weft_all_gather(g, other, weft_all_gather(g, c, x));
    else if (which == 4)
        weft_data_parallel(g, c, NULL, &training);
    else
        weft_nn_sync_batch_norm(g, NULL, "norm", x, NULL);
}

REPEATED_TEST(misuse_fails_the_graph, 6) {
    static const char *const messages[] = {"of i32",  "the root is 1", "x is NULL",
                                           "another", "neither",       "communicator is NULL"};
    weft_communicator *c = weft_communicator_new(NULL), *other = weft_communicator_new(NULL);
    weft_graph *g = weft_graph_new();
    misuse(_i, g, c, other);
    ASSERT_FAILS(weft_graph_status(g), _i ? WEFT_ERROR_ARGUMENT : WEFT_ERROR_DTYPE, messages[_i]);
    weft_graph_free(g);
    weft_communicator_free(other);
    weft_communicator_free(c);
}

REPEATED_TEST(a_value_of_another_graph_is_refused_by_one_rank_too, 2) {
    weft_communicator *c = weft_communicator_new(NULL);
    weft_graph *g = weft_graph_new(), *other = weft_graph_new();
    weft_value *x = weft_scalar(other, WEFT_F32, 1);
    ck_assert_ptr_null(_i ? weft_all_reduce(g, c, x, WEFT_RANKS_SUM)
                          : weft_broadcast_from(g, c, x, 0));
    ASSERT_FAILS(weft_graph_status(g), WEFT_ERROR_ARGUMENT, "x belongs to another graph");
    weft_graph_free(other);
    weft_graph_free(g);
    weft_communicator_free(c);
}

static weft_status build_on_one_rank(const weft_allocator *allocator, void *argument) {
    (void)argument;
    weft_communicator_options options = WEFT_COMMUNICATOR_DEFAULTS;
    weft_graph_options graph_options = WEFT_GRAPH_DEFAULTS;
    options.allocator = graph_options.allocator = allocator;
    weft_communicator *c = weft_communicator_new(&options);
    weft_graph *g = c ? weft_graph_new_with(&graph_options) : NULL;
    weft_value *x = weft_input(g, "x", WEFT_F32, WEFT_SHAPE(WEFT_ANY, 2));
    const weft_status status =
        weft_nn_sync_batch_norm(g, c, "norm", x, NULL) ? WEFT_OK : weft_last_status();
    weft_graph_free(g);
    weft_communicator_free(c);
    return status;
}

TEST(any_allocation_may_fail) {
    test_each_allocation_failing(build_on_one_rank, NULL);
}
