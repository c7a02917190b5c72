/* MPI starts once in a process, so each of these tests has a job of its own: see Ranks.cmake. */
#include <mpi.h>
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

#include <weft/distributed.h>

#include "support/fixtures.h"

static bool is_finalized(void) {
    int finalized = 0;
    MPI_Finalized(&finalized);
    return finalized;
}

TEST(the_last_communicator_finalises_mpi) {
    weft_communicator *made[3];
    for (int i = 0; i < 3; i++)
        ASSERT_BUILT(made[i] = weft_communicator_new(NULL));
    weft_communicator_free(made[0]);
    ASSERT_OK(weft_agree(made[2], WEFT_OK));
    weft_communicator_free(made[2]);
    ASSERT_OK(weft_agree(made[1], WEFT_OK));
    ck_assert(!is_finalized());
    weft_communicator_free(made[1]);
    ck_assert(is_finalized());
}

TEST(a_rank_that_fails_before_mpi_starts_can_try_again) {
    weft_communicator_options options = WEFT_COMMUNICATOR_DEFAULTS;
    for (int call = 1; call <= 2; call++) {
        test_allocator *failing = test_allocator_new();
        failing->failing_call = call;
        options.allocator = &failing->allocator;
        ck_assert_ptr_null(weft_communicator_new(&options));
        ASSERT_FAILS(weft_last_status(), WEFT_ERROR_MEMORY, "out of memory");
    }
    options.allocator = &(const weft_allocator){sizeof(weft_allocator)};
    ck_assert_ptr_null(weft_communicator_new(&options));
    ASSERT_MESSAGE("allocator");

    weft_communicator *c = weft_communicator_new(NULL);
    ck_assert_int_eq(weft_communicator_size(c), 2);
    weft_communicator_free(c);
}

TEST(a_communicator_may_outlive_mpi) {
    ck_assert_int_eq(MPI_Init(NULL, NULL), MPI_SUCCESS);
    weft_communicator *c = weft_communicator_new(NULL);
    ck_assert_int_eq(weft_communicator_size(c), 2);
    MPI_Finalize();
    ASSERT_FAILS(weft_agree(c, WEFT_OK), WEFT_ERROR_STATE, "MPI has been finalised");
    weft_communicator_free(c);
}

TEST(a_forked_child_leaves_the_ranks_alone) {
    weft_communicator *c = weft_communicator_new(NULL);
    ck_assert_int_eq(weft_communicator_size(c), 2);
    if (weft_communicator_rank(c) == 1) {
        const pid_t child = fork();
        if (child == 0) {
            const bool refused = weft_agree(c, WEFT_OK) == WEFT_ERROR_STATE;
            weft_communicator_free(c);
            _exit(!refused);
        }
        int status = -1;
        ck_assert(waitpid(child, &status, 0) == child && status == 0);
    }
    ASSERT_OK(weft_agree(c, WEFT_OK));
    weft_communicator_free(c);
}

static void *be_refused(void *communicator) {
    ASSERT_FAILS(weft_agree(communicator, WEFT_OK), WEFT_ERROR_STATE, "MPI_THREAD_SERIALIZED");
    ck_assert_ptr_null(weft_communicator_new(NULL));
    ASSERT_MESSAGE("MPI_THREAD_SERIALIZED");
    return NULL;
}

TEST(a_low_thread_level_keeps_mpi_on_its_thread) {
    int granted = 0;
    ck_assert_int_eq(MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &granted), MPI_SUCCESS);
    ck_assert_int_eq(granted, MPI_THREAD_FUNNELED);
    weft_communicator *c = weft_communicator_new(NULL);
    weft_graph *g = weft_graph_new();
    weft_value *count = weft_all_reduce(g, c, weft_scalar(g, WEFT_F32, 1), WEFT_RANKS_SUM);
    weft_executor *executor = weft_distributed_executor_new(g, c, NULL);
    weft_plan *plan = weft_compile(executor, WEFT_INFER, WEFT_VALUES(count), NULL);
    ASSERT_FAILS(weft_communicator_rank(c) == 1 ? weft_start(plan, NULL, NULL) : weft_run(plan),
                 WEFT_ERROR_UNSUPPORTED, "weft_start needs MPI_THREAD_SERIALIZED");
    pthread_t thread;
    ck_assert(!pthread_create(&thread, NULL, be_refused, c) && !pthread_join(thread, NULL));
    ASSERT_OK(weft_run(plan));
    ASSERT_ELEMENTS(test_fetch(plan, count), 0, 2);
    weft_executor_free(executor);
    weft_graph_free(g);
    weft_communicator_free(c);
    MPI_Finalize();
}

/* This one is started with no launcher. It sets what the launcher of the other MPI would. */
TEST(the_launcher_of_another_mpi_is_refused) {
#ifdef OPEN_MPI
    ck_assert(!setenv("PMI_SIZE", "2", 1) && !setenv("PMI_RANK", "0", 1));
#else
    ck_assert(!setenv("OMPI_COMM_WORLD_SIZE", "2", 1));
#endif
    ck_assert_ptr_null(weft_communicator_new(NULL));
    ASSERT_FAILS(weft_last_status(), WEFT_ERROR_UNSUPPORTED, "_SIZE is 2), but MPI sees only this");
    ck_assert(is_finalized());
}
