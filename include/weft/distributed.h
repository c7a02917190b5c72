/* Training on several processes, called ranks, under mpirun or Slurm: see docs/distributed.md.
 * These functions are in a library of their own, weft_distributed.
 *
 * A collective call is one that every rank makes, in the same order, from one thread at a time. It
 * fails on every rank or on none. Ranks that make different ones all get an error, and so do those
 * that wait for a rank that has freed its communicator. Running a plan that holds any of this
 * header's nodes is collective. If weft_feed() or weft_bind() fails on such a plan, it also fails
 * the other ranks' run, so this rank must skip its weft_run(). */
#ifndef WEFT_DISTRIBUTED_H
#define WEFT_DISTRIBUTED_H

#include <weft/checkpoint.h>
#include <weft/norm.h>
#include <weft/optim.h>

typedef struct weft_communicator weft_communicator;

typedef struct weft_communicator_options {
    size_t size;
    const weft_allocator *allocator; /* NULL: the C library's */
    /* Where this rank's plans run. NULL or "cpu"; "cuda", which gives each of a machine's ranks a
     * GPU of its own; "cuda:N"; or "auto", which is "cuda" if every rank has a GPU. */
    const char *device;
    /* The address of an MPI_Comm, which is duplicated. NULL: every process that the launcher
     * started, or this one alone if there was no launcher. */
    const void *mpi_communicator;
    /* An ncclComm_t of the same ranks, borrowed until the communicator is freed. NULL: Weft makes
     * one if the device is a GPU. If a link fails, abort yours before you free the executor. */
    void *nccl_communicator;
    /* Gradients are summed in buckets of about this size. 0: 1 MiB, or on a GPU 16 MiB. */
    int64_t bucket_bytes;
} weft_communicator_options;

#define WEFT_COMMUNICATOR_DEFAULTS                                                                 \
    { sizeof(weft_communicator_options), NULL, NULL, NULL, NULL, 0 }

/* The same for other languages: see weft/defaults.h. */
WEFT_API weft_status weft_communicator_defaults(weft_communicator_options *options, size_t size);

/* Collective, and the caller frees the result. If MPI is needed and has not been initialised this
 * does it, and freeing the last communicator then finalises it for good. WEFT_ERROR_UNSUPPORTED
 * under a launcher if Weft was built without MPI or with another MPI than the launcher's, and
 * WEFT_ERROR_DEVICE if a rank lacks its GPU or NCCL. */
WEFT_API weft_communicator *weft_communicator_new(const weft_communicator_options *options);

/* Waits until every rank has called it, so the ranks free several communicators in one order, which
 * may be any. Free the graphs that were built on it first. */
WEFT_API void weft_communicator_free(weft_communicator *communicator);

/* This process's number from 0, and how many there are. NULL gives -1 and 0. */
WEFT_API int weft_communicator_rank(const weft_communicator *communicator);
WEFT_API int weft_communicator_size(const weft_communicator *communicator);

/* Collective: WEFT_OK if every rank passes that. Otherwise a rank's own failure, or else that of
 * the lowest rank to pass one, whose last error becomes this thread's. Passing a failure also fails
 * whatever other collective call the others make, so call it in place of a run that cannot be fed.
 */
WEFT_API weft_status weft_agree(weft_communicator *communicator, weft_status status);

/* weft_executor_new(), with the communicator's device and this rank's share of the machine's CPUs
 * as the defaults. */
WEFT_API weft_executor *weft_distributed_executor_new(const weft_graph *graph,
                                                      const weft_communicator *communicator,
                                                      const weft_executor_options *options);

/* ---- Builders (see weft/graph.h) ----
 *
 * A graph borrows its communicator, and can have only one. Ranks must build the same graph,
 * constants included, or their first run fails. Gradients are those of the sum of all ranks'
 * losses. With one rank nothing is collective, and nothing costs time. */

/* Changes `training` so that the optimizer that is built with it trains on all ranks' samples as
 * one batch. The first axis of `batch`, an input say, counts this rank's samples, and the loss must
 * be their mean. If it is a mean over something else, such as the labels that are not ignored, give
 * that count as training->batch_weight first, and a NULL `batch`.
 *
 * A plan's first run gives every rank the variables of rank 0, and random numbers of its own.
 * It is an error for `training` to have a transform already. */
WEFT_API weft_status weft_data_parallel(weft_graph *graph, weft_communicator *communicator,
                                        weft_value *batch, weft_training_options *training);

/* weft_nn_batch_norm(), with the same variables, whose batch in WEFT_TRAIN is that of all ranks
 * together. In other modes it is not collective. It has no second derivative. */
WEFT_API weft_value *weft_nn_sync_batch_norm(weft_graph *graph, weft_communicator *communicator,
                                             const char *name, weft_value *x,
                                             const weft_norm_options *options);

typedef enum weft_rank_reduction {
    WEFT_RANKS_SUM = 0,
    WEFT_RANKS_MEAN = 1, /* of floats alone */
    WEFT_RANKS_MAX = 2,
    WEFT_RANKS_MIN = 3
} weft_rank_reduction;

/* ---- Collective ops ----
 *
 * These are builders too. x must have the same shape on every rank, or the run fails. */

/* Combines the ranks' x element by element, to the same bits on each. x is not bool, and has fewer
 * than 2^31 elements. f16 and bf16 are summed in f32. */
WEFT_API weft_value *weft_all_reduce(weft_graph *graph, weft_communicator *communicator,
                                     weft_value *x, weft_rank_reduction reduction);

/* The x of rank `root`. */
WEFT_API weft_value *weft_broadcast_from(weft_graph *graph, weft_communicator *communicator,
                                         weft_value *x, int root);

/* The ranks' x in order, along a new first axis. x has fewer than 2^31 bytes. */
WEFT_API weft_value *weft_all_gather(weft_graph *graph, weft_communicator *communicator,
                                     weft_value *x);

/* This rank's number as an i64 scalar. With it, equal graphs can compute different things. */
WEFT_API weft_value *weft_own_rank(weft_graph *graph, weft_communicator *communicator);

/* ---- Checkpoints ----
 *
 * Collective forms of weft_save() and weft_load(), with the same errors. Only rank 0 touches the
 * file, which says nothing of how many ranks there were. */

WEFT_API weft_status weft_distributed_save(weft_executor *executor, weft_communicator *communicator,
                                           const char *path, const weft_save_options *options);

/* If some ranks run out of memory, the others may have loaded. */
WEFT_API weft_status weft_distributed_load(weft_executor *executor, weft_communicator *communicator,
                                           const char *path, const weft_load_options *options);

#endif
