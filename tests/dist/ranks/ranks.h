/* The tests of this folder run under mpirun, on every rank at once. */
#ifndef WF_TESTS_RANKS_H
#define WF_TESTS_RANKS_H

#include <weft/distributed.h>

#include "support/fixtures.h"

/* All ranks, on CPUs or GPUs as test_device() says, with buckets so small that there are several.
 * The test starts MPI, so it may make other communicators too. */
weft_communicator *all_ranks(void);
int own_rank(void);
int rank_count(void);

/* Rows `begin` up to `end` of a dense tensor. */
weft_tensor rows_of(weft_tensor tensor, int64_t begin, int64_t end);

/* Where a rank's rows of a batch begin. Shards are uneven, and with `one_empty` rank 0 has none. */
int64_t first_row(int rank, int64_t rows, bool one_empty);
weft_tensor own_rows(weft_tensor tensor, bool one_empty);

/* test_evaluate_all() on this rank's device. */
const weft_tensor *evaluate_on_ranks(const weft_graph *graph, weft_mode mode, weft_values values,
                                     const test_feed *feeds);

/* Collective: whether a dense tensor has the bits that it has on rank 0, on every rank. */
bool is_same_on_all_ranks(weft_tensor tensor);

/* test_path(), in rank 0's folder. */
const char *shared_path(const char *name);

#endif
