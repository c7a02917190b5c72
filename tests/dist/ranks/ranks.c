#include "dist/ranks/ranks.h"

#include <mpi.h>
#include <stdio.h>

static weft_communicator *ranks;

static void leave(void) {
    weft_communicator_free(ranks);
    MPI_Finalize();
}

weft_communicator *all_ranks(void) {
    if (ranks)
        return ranks;
    int provided = 0;
    ck_assert_int_eq(MPI_Init_thread(NULL, NULL, MPI_THREAD_SERIALIZED, &provided), MPI_SUCCESS);
    weft_communicator_options options = WEFT_COMMUNICATOR_DEFAULTS;
    options.device = test_device_is_cpu() ? "cpu" : "cuda";
    options.bucket_bytes = 128;
    ASSERT_BUILT(ranks = weft_communicator_new(&options));
    ck_assert_int_ge(weft_communicator_size(ranks), 2);
    ck_assert_int_eq(atexit(leave), 0);
    return ranks;
}

int own_rank(void) {
    return weft_communicator_rank(all_ranks());
}

int rank_count(void) {
    return weft_communicator_size(all_ranks());
}

weft_tensor rows_of(weft_tensor tensor, int64_t begin, int64_t end) {
    const size_t row_bytes = (size_t)tensor.strides[0] * weft_dtype_size(tensor.dtype);
    tensor.data = (char *)tensor.data + (size_t)begin * row_bytes;
    tensor.shape.dims[0] = end - begin;
    return tensor;
}

int64_t first_row(int rank, int64_t rows, bool one_empty) {
    const int64_t before = rank - (one_empty && rank > 0), all = rank_count() - one_empty;
    return rows * before * before / (all * all);
}

weft_tensor own_rows(weft_tensor tensor, bool one_empty) {
    const int64_t rows = tensor.shape.dims[0];
    return rows_of(tensor, first_row(own_rank(), rows, one_empty),
                   first_row(own_rank() + 1, rows, one_empty));
}

const weft_tensor *evaluate_on_ranks(const weft_graph *graph, weft_mode mode, weft_values values,
                                     const test_feed *feeds) {
    weft_executor *executor = weft_distributed_executor_new(graph, all_ranks(), NULL);
    weft_plan_options options = WEFT_PLAN_DEFAULTS;
    options.guard_buffers = 1;
    weft_plan *plan = weft_compile(executor, mode, values, &options);
    ASSERT_OK(test_run(plan, feeds));
    weft_tensor *results = test_allocate(values.count, sizeof *results);
    for (size_t i = 0; i < values.count; i++)
        results[i] = test_fetch(plan, values.items[i]);
    weft_executor_free(executor);
    return results;
}

bool is_same_on_all_ranks(weft_tensor tensor) {
    const size_t bytes = (size_t)weft_shape_count(tensor.shape) * weft_dtype_size(tensor.dtype);
    char *first = memcpy(test_allocate(bytes + 1, 1), tensor.data, bytes);
    MPI_Bcast(first, (int)bytes, MPI_BYTE, 0, MPI_COMM_WORLD);
    int same = memcmp(first, tensor.data, bytes) == 0;
    MPI_Allreduce(MPI_IN_PLACE, &same, 1, MPI_INT, MPI_LAND, MPI_COMM_WORLD);
    return same;
}

const char *shared_path(const char *name) {
    enum { LONGEST = 4096 };
    char *path = test_allocate(LONGEST, 1);
    if (own_rank() == 0)
        (void)snprintf(path, LONGEST, "%s", test_path(name));
    MPI_Bcast(path, LONGEST, MPI_BYTE, 0, MPI_COMM_WORLD);
    return path;
}
