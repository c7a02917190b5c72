/* Collectives on host memory. transport/ has MPI's, and what takes its place in a build without. */
#ifndef WF_DIST_TRANSPORT_H
#define WF_DIST_TRANSPORT_H

#include <weft/tensor.h>

typedef struct wf_transport wf_transport;

typedef struct wf_transport_functions {
    /* Unless `together`, the other ranks are not waited for, and the launcher ends them when this
     * process exits. */
    void (*close)(wf_transport *transport, bool together);

    /* NULL if the calling thread may use the functions below, or `close` with `together`. */
    const char *(*why_unusable)(void);

    /* Replaces each number by its largest on any rank. `idly` sleeps while it waits. */
    weft_status (*largest)(wf_transport *transport, int64_t *numbers, int count, bool idly);
    weft_status (*broadcast)(wf_transport *transport, void *data, size_t bytes, int root);
    weft_status (*gather)(wf_transport *transport, void *to, const void *from, size_t bytes);

    /* A sum is made in place, between its start and its finish, and until then owns its scratch
     * memory. Several may be under way. */
    size_t (*sum_scratch_bytes)(const wf_transport *transport, weft_dtype dtype, int64_t count);
    weft_status (*start_sum)(wf_transport *transport, const weft_tensor *data, void *scratch);
    weft_status (*finish_sum)(wf_transport *transport, void *scratch);
} wf_transport_functions;

struct wf_transport {
    const wf_transport_functions *functions;
    int rank, size;
    int local_rank, local_size; /* among the ranks on this machine */
    int cpus;                   /* this rank's share of those in its affinity mask; at least 1 */
    bool serves_any_thread;     /* one at a time; otherwise only the thread that started MPI */
};

/* `supplied` is the address of an MPI_Comm, or NULL. With neither that nor a launcher nor a running
 * MPI, it succeeds and sets no transport: starting MPI then works, but takes long and leaves a
 * daemon running. `allocator` is borrowed. WEFT_ERROR_MEMORY means that it has neither started MPI
 * nor contacted the other ranks. */
weft_status wf_open_transport(const void *supplied, bool launched, const weft_allocator *allocator,
                              wf_transport **transport);

#endif
