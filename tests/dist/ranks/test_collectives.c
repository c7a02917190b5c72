#include <mpi.h>

#include "dist/ranks/ranks.h"

/* Each rank can work out what every other holds. */
static weft_tensor held_by(int rank, weft_dtype dtype, weft_shape shape, uint64_t seed) {
    return test_random(dtype, shape, dtype == WEFT_U8 ? 0 : -20, 20, seed * 100 + (uint64_t)rank);
}

static weft_tensor reduced(weft_rank_reduction reduction, weft_dtype dtype, weft_shape shape,
                           uint64_t seed) {
    const weft_tensor result = test_zeros(WEFT_F64, shape);
    double *y = result.data;
    for (int rank = 0; rank < rank_count(); rank++) {
        const weft_tensor x = held_by(rank, dtype, shape, seed);
        for (int64_t i = 0; i < weft_shape_count(shape); i++) {
            const double term = test_at(x, i) / (reduction == WEFT_RANKS_MEAN ? rank_count() : 1);
            y[i] = rank == 0                     ? term
                   : reduction == WEFT_RANKS_MAX ? fmax(y[i], term)
                   : reduction == WEFT_RANKS_MIN ? fmin(y[i], term)
                                                 : y[i] + term;
        }
    }
    return result;
}

static const weft_dtype dtypes[] = {WEFT_F32, WEFT_F64, WEFT_F16, WEFT_BF16,
                                    WEFT_I32, WEFT_I64, WEFT_U8};

REPEATED_TEST(all_reduce_matches_float64_with_the_same_bits_on_each_rank, 7) {
    const int64_t lengths[] = {0, 1, 2, _i == 0 && test_device_is_cpu() ? 70001 : 101};
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_input(g, "x", dtypes[_i], WEFT_SHAPE(WEFT_ANY));
    for (weft_rank_reduction r = WEFT_RANKS_SUM; r <= WEFT_RANKS_MIN; r++) {
        if (r == WEFT_RANKS_MEAN && test_tolerance(dtypes[_i]) == 0)
            continue;
        weft_value *y = weft_all_reduce(g, all_ranks(), x, r);
        for (int i = 0; i < 4; i++) {
            const weft_shape shape = WEFT_SHAPE(lengths[i]);
            const weft_tensor own = held_by(own_rank(), dtypes[_i], shape, 1);
            const weft_tensor got =
                *evaluate_on_ranks(g, WEFT_INFER, WEFT_VALUES(y), FEEDS({x, own}));
            ck_assert(is_same_on_all_ranks(got));
            ASSERT_CLOSE(got, reduced(r, dtypes[_i], shape, 1), test_tolerance(dtypes[_i]));
        }
    }
    weft_graph_free(g);
}

REPEATED_TEST(broadcast_and_gather_move_bits_of_strided_values, 7) {
    const weft_shape shape = WEFT_SHAPE(2, 3);
    const int root = rank_count() - 1;
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_input(g, "x", dtypes[_i], shape), *turned = weft_transpose(g, x, 0, 1);
    const weft_values values =
        WEFT_VALUES(weft_transpose(g, weft_broadcast_from(g, all_ranks(), turned, root), 0, 1),
                    weft_transpose(g, weft_all_gather(g, all_ranks(), turned), 1, 2),
                    weft_own_rank(g, all_ranks()));
    const weft_tensor *got = evaluate_on_ranks(
        g, WEFT_INFER, values, FEEDS({x, held_by(own_rank(), dtypes[_i], shape, 2)}));
    ASSERT_SAME_BITS(got[0], held_by(root, dtypes[_i], shape, 2));
    for (int rank = 0; rank < rank_count(); rank++)
        for (int i = 0; i < 6; i++)
            ck_assert(test_at(got[1], 6 * rank + i) ==
                      test_at(held_by(rank, dtypes[_i], shape, 2), i));
    ASSERT_ELEMENTS(got[2], 0, own_rank());
    weft_graph_free(g);
}

static weft_value *gradient_from(weft_graph *g, weft_value *y, weft_value *upstream,
                                 weft_value *source) {
    weft_value *gradient = NULL;
    ASSERT_OK(weft_gradients_from(g, WEFT_VALUES(y), WEFT_VALUES(upstream), WEFT_VALUES(source),
                                  &gradient));
    return gradient;
}

TEST(gradients_are_those_of_the_sum_of_the_ranks_losses) {
    weft_communicator *c = all_ranks();
    const weft_shape shape = WEFT_SHAPE(4), stacked = WEFT_SHAPE(rank_count(), 4);
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_input(g, "x", WEFT_F32, shape), *dy = weft_input(g, "dy", WEFT_F32, shape);
    weft_value *dz = weft_input(g, "dz", WEFT_F32, stacked);
    weft_value *through_gather = gradient_from(g, weft_all_gather(g, c, x), dz, x);
    const weft_values values =
        WEFT_VALUES(gradient_from(g, weft_all_reduce(g, c, x, WEFT_RANKS_SUM), dy, x),
                    gradient_from(g, weft_all_reduce(g, c, x, WEFT_RANKS_MEAN), dy, x),
                    gradient_from(g, weft_all_reduce(g, c, x, WEFT_RANKS_MAX), dy, x),
                    gradient_from(g, weft_broadcast_from(g, c, x, 1), dy, x), through_gather,
                    gradient_from(g, through_gather, dy, dz));
    const weft_tensor own = held_by(own_rank(), WEFT_F32, shape, 3);
    const weft_tensor *got =
        evaluate_on_ranks(g, WEFT_TRAIN, values,
                          FEEDS({x, own}, {dy, held_by(own_rank(), WEFT_F32, shape, 4)},
                                {dz, held_by(own_rank(), WEFT_F32, stacked, 5)}));
    const weft_tensor sum = reduced(WEFT_RANKS_SUM, WEFT_F32, shape, 4);
    const weft_tensor largest = reduced(WEFT_RANKS_MAX, WEFT_F32, shape, 3);
    const weft_tensor rows = reduced(WEFT_RANKS_SUM, WEFT_F32, stacked, 5);
    ASSERT_CLOSE(got[0], sum, 1e-5);
    ASSERT_CLOSE(got[1], reduced(WEFT_RANKS_MEAN, WEFT_F32, shape, 4), 1e-5);
    for (int i = 0; i < 4; i++) {
        const bool won = test_at(own, i) == test_at(largest, i);
        ck_assert_double_eq_tol(test_at(got[2], i), won ? test_at(sum, i) : 0, 1e-5);
        ck_assert_double_eq_tol(test_at(got[3], i), own_rank() == 1 ? test_at(sum, i) : 0, 1e-5);
        ck_assert_double_eq_tol(test_at(got[4], i), test_at(rows, 4 * own_rank() + i), 1e-5);
        for (int rank = 0; rank < rank_count(); rank++) /* the transpose's transpose gathers */
            ck_assert(test_at(got[5], 4 * rank + i) ==
                      test_at(held_by(rank, WEFT_F32, shape, 4), i));
    }
    weft_graph_free(g);
}

TEST(a_started_run_sums_on_its_own_thread) {
    weft_graph *g = weft_graph_new();
    weft_value *sum =
        weft_all_reduce(g, all_ranks(), weft_own_rank(g, all_ranks()), WEFT_RANKS_SUM);
    weft_executor *executor = weft_distributed_executor_new(g, all_ranks(), NULL);
    weft_plan *plan = weft_compile(executor, WEFT_INFER, WEFT_VALUES(sum), NULL);
    ASSERT_OK(weft_start(plan, NULL, NULL));
    ASSERT_OK(weft_wait(plan));
    ASSERT_ELEMENTS(test_fetch(plan, sum), 0, rank_count() * (rank_count() - 1) / 2.0);
    weft_executor_free(executor);
    weft_graph_free(g);
}

TEST(the_caller_can_supply_a_communicator) {
    const int last = rank_count() - 1, joins = own_rank() >= last - 1;
    MPI_Comm group; /* of the last two ranks, in reverse */
    MPI_Comm_split(MPI_COMM_WORLD, joins, -own_rank(), &group);
    weft_communicator_options options = WEFT_COMMUNICATOR_DEFAULTS;
    options.mpi_communicator = &group;
    weft_communicator *c = weft_communicator_new(&options);
    MPI_Comm_free(&group);
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_input(g, "x", WEFT_I32, WEFT_SCALAR_SHAPE), *y = weft_all_gather(g, c, x);
    weft_executor *executor = weft_distributed_executor_new(g, c, NULL);
    weft_plan *plan = weft_compile(executor, WEFT_INFER, WEFT_VALUES(y), NULL);
    ASSERT_OK(test_run(plan, FEEDS({x, TENSOR_OF(WEFT_I32, WEFT_SCALAR_SHAPE, own_rank())})));
    if (joins) {
        ck_assert_int_eq(weft_communicator_size(c), 2);
        ASSERT_ELEMENTS(test_fetch(plan, y), 0, last, last - 1);
    }
    weft_executor_free(executor);
    weft_graph_free(g);
    weft_communicator_free(c);
}

/* The tests are launched unbound, so every rank may use every CPU. */
TEST(ranks_share_the_machines_threads) {
    weft_graph *g = weft_graph_new();
    weft_executor *alone = weft_executor_new(g, NULL);
    weft_executor *shared = weft_distributed_executor_new(g, all_ranks(), NULL);
    const int share = weft_executor_threads(alone) / rank_count();
    if (!getenv("WEFT_THREADS"))
        ck_assert_int_eq(weft_executor_threads(shared), share > 0 ? share : 1);
    weft_executor_options options = WEFT_EXECUTOR_DEFAULTS;
    options.threads = 3;
    weft_executor *chosen = weft_distributed_executor_new(g, all_ranks(), &options);
    ck_assert_int_eq(weft_executor_threads(chosen), 3);
    weft_executor_free(chosen);
    weft_executor_free(shared);
    weft_executor_free(alone);
    weft_graph_free(g);
}
