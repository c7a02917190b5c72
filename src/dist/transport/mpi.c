#include <mpi.h>
#include <stdatomic.h>

#include "base/arithmetic.h"
#include "base/error.h"
#include "base/memory.h"
#include "dist/transport.h"
#include "platform/cores.h"
#include "platform/threads.h"

/* MPI_Allreduce need not give every rank the same bits, so a sum is made in two halves. In the
 * first, each rank collects one share of the elements from all the others, and adds it up. In the
 * second, all ranks gather those shares. That moves as many bytes as a ring does, and each element
 * is summed on just one rank. This struct lies at the start of the sum's scratch memory. */
typedef struct sum {
    struct sum *next;
    char *data, *collected;
    MPI_Datatype type;
    size_t element_bytes;
    bool is_collecting;
    MPI_Request request;
    int *lengths, *starts;         /* of each rank's share */
    int *sent, *received, *places; /* per rank: elements to it, from it, and where those go */
} sum;

enum { TABLES_OF_A_SUM = 5 };

typedef struct mpi {
    wf_transport transport;
    const weft_allocator *allocator;
    /* Ranks reach a sum's second half at different times, and a communicator's collectives must
     * start in one order, so those halves have a communicator of their own. */
    MPI_Comm ranks, second_halves;
    sum *collecting; /* oldest first */
} mpi;

static weft_status check(int code, const char *call) {
    if (code == MPI_SUCCESS)
        return WEFT_OK;
    char reason[MPI_MAX_ERROR_STRING] = "";
    int length = 0;
    MPI_Error_string(code, reason, &length);
    return wf_fail(WEFT_ERROR_DEVICE, "%s failed: %s", call, reason);
}

#define TRY_MPI(function, ...) WF_TRY(check(function(__VA_ARGS__), #function))

/* The analyser follows neither a request that is tested nor one that is kept for later. */
// NOLINTBEGIN(clang-analyzer-optin.mpi.MPI-Checker)

static weft_status largest(wf_transport *transport, int64_t *numbers, int count, bool idly) {
    MPI_Request request;
    TRY_MPI(MPI_Iallreduce, MPI_IN_PLACE, numbers, count, MPI_INT64_T, MPI_MAX,
            ((mpi *)transport)->ranks, &request);
    for (int done = 0; idly && !done;) {
        wf_sleep(500000);
        TRY_MPI(MPI_Test, &request, &done, MPI_STATUS_IGNORE);
    }
    return check(MPI_Wait(&request, MPI_STATUS_IGNORE), "MPI_Wait");
}

static weft_status broadcast(wf_transport *transport, void *data, size_t bytes, int root) {
    const int64_t piece = 1 << 30; /* MPI counts in ints */
    for (int64_t done = 0; done < (int64_t)bytes; done += piece)
        TRY_MPI(MPI_Bcast, (char *)data + done, (int)wf_min(piece, (int64_t)bytes - done), MPI_BYTE,
                root, ((mpi *)transport)->ranks);
    return WEFT_OK;
}

static weft_status gather(wf_transport *transport, void *to, const void *from, size_t bytes) {
    TRY_MPI(MPI_Allgather, from, (int)bytes, MPI_BYTE, to, (int)bytes, MPI_BYTE,
            ((mpi *)transport)->ranks);
    return WEFT_OK;
}

/* ---- Sums ---- */

static MPI_Datatype type_of(weft_dtype dtype) {
    if (dtype == WEFT_F32 || dtype == WEFT_F64)
        return dtype == WEFT_F32 ? MPI_FLOAT : MPI_DOUBLE;
    return dtype == WEFT_I32 ? MPI_INT32_T : MPI_INT64_T;
}

static size_t heading_bytes(const wf_transport *transport) {
    const size_t bytes = sizeof(sum) + TABLES_OF_A_SUM * (size_t)transport->size * sizeof(int);
    return (size_t)wf_round_up((int64_t)bytes, WF_ALIGNMENT);
}

static size_t sum_scratch_bytes(const wf_transport *transport, weft_dtype dtype, int64_t count) {
    const int64_t others = wf_divide_up(count, transport->size) * (transport->size - 1);
    return heading_bytes(transport) + (size_t)others * weft_dtype_size(dtype);
}

static void cut_into_shares(const wf_transport *transport, sum *s, int64_t count) {
    const int size = transport->size, own = transport->rank;
    s->lengths = (int *)(s + 1);
    s->starts = s->lengths + size;
    s->sent = s->starts + size;
    s->received = s->sent + size;
    s->places = s->received + size;
    for (int rank = 0; rank < size; rank++) {
        s->starts[rank] = (int)(count * rank / size);
        s->lengths[rank] = (int)(count * (rank + 1) / size) - s->starts[rank];
    }
    for (int rank = 0; rank < size; rank++) {
        s->sent[rank] = rank == own ? 0 : s->lengths[rank];
        s->received[rank] = rank == own ? 0 : s->lengths[own];
        s->places[rank] = (rank - (rank > own)) * s->lengths[own];
    }
}

/* Call it once the oldest sum has collected its share. It adds that up, and starts the gathering.
 */
static weft_status start_second_half(mpi *m) {
    sum *s = m->collecting;
    m->collecting = s->next;
    s->is_collecting = false;
    const int length = s->lengths[m->transport.rank];
    char *share = s->data + (size_t)s->starts[m->transport.rank] * s->element_bytes;
    for (int other = 0; length > 0 && other < m->transport.size - 1; other++)
        TRY_MPI(MPI_Reduce_local, s->collected + (size_t)other * (size_t)length * s->element_bytes,
                share, length, s->type, MPI_SUM);
    TRY_MPI(MPI_Iallgatherv, MPI_IN_PLACE, 0, s->type, s->data, s->lengths, s->starts, s->type,
            m->second_halves, &s->request);
    return WEFT_OK;
}

/* Many MPI libraries move data only while they are being called, so starting a sum also advances
 * the earlier ones. */
static weft_status make_progress(mpi *m) {
    for (int done = 1; done && m->collecting;) {
        TRY_MPI(MPI_Test, &m->collecting->request, &done, MPI_STATUS_IGNORE);
        if (done)
            WF_TRY(start_second_half(m));
    }
    return WEFT_OK;
}

static weft_status start_sum(wf_transport *transport, const weft_tensor *data, void *scratch) {
    mpi *m = (mpi *)transport;
    sum *s = scratch, **last = &m->collecting;
    *s = (sum){.data = data->data,
               .collected = (char *)scratch + heading_bytes(transport),
               .type = type_of(data->dtype),
               .element_bytes = weft_dtype_size(data->dtype),
               .is_collecting = true};
    cut_into_shares(transport, s, weft_shape_count(data->shape));
    TRY_MPI(MPI_Ialltoallv, s->data, s->sent, s->starts, s->type, s->collected, s->received,
            s->places, s->type, m->ranks, &s->request);
    while (*last)
        last = &(*last)->next;
    *last = s;
    return make_progress(m);
}

static weft_status finish_sum(wf_transport *transport, void *scratch) {
    mpi *m = (mpi *)transport;
    sum *s = scratch;
    while (s->is_collecting) {
        TRY_MPI(MPI_Wait, &m->collecting->request, MPI_STATUS_IGNORE);
        WF_TRY(start_second_half(m));
    }
    WF_TRY(make_progress(m));
    return check(MPI_Wait(&s->request, MPI_STATUS_IGNORE), "MPI_Wait");
}

// NOLINTEND(clang-analyzer-optin.mpi.MPI-Checker)

/* ---- Opening and closing ---- */

/* A process has one MPI. If Weft started it, the last transport to close finalises it. A transport
 * that closes without the other ranks stays counted, since MPI_Finalize would wait for them. */
static atomic_bool was_started_by_weft;
static atomic_int open_transports;

static bool serves_any_thread(void) {
    int level = MPI_THREAD_SINGLE;
    MPI_Query_thread(&level);
    return level >= MPI_THREAD_SERIALIZED;
}

static const char *why_unusable(void) {
    int finalized = 0, is_main = 0;
    MPI_Finalized(&finalized);
    if (finalized)
        return "MPI has been finalised";
    MPI_Is_thread_main(&is_main);
    if (!is_main && !serves_any_thread())
        return "MPI has granted a thread level below MPI_THREAD_SERIALIZED, so only the "
               "thread that initialised it can make collective calls";
    return NULL;
}

static void close_mpi(wf_transport *transport, bool together) {
    mpi *m = (mpi *)transport;
    if (together) {
        MPI_Comm_free(&m->second_halves);
        MPI_Comm_free(&m->ranks);
        if (--open_transports == 0 && was_started_by_weft)
            MPI_Finalize();
    }
    wf_release(m->allocator, m);
}

/* A CPU that n ranks may use counts as 1/n for each, however the launcher has bound them. */
static weft_status share_cpus(wf_transport *transport, MPI_Comm machine) {
    int is_allowed[WF_MOST_CPUS], users[WF_MOST_CPUS];
    wf_list_allowed_cpus(is_allowed);
    TRY_MPI(MPI_Allreduce, is_allowed, users, WF_MOST_CPUS, MPI_INT, MPI_SUM, machine);
    double share = 1e-6; /* so that thirds add up */
    for (int cpu = 0; cpu < WF_MOST_CPUS; cpu++)
        share += is_allowed[cpu] ? 1.0 / users[cpu] : 0;
    transport->cpus = (int)wf_max((int64_t)share, 1);
    return WEFT_OK;
}

static weft_status survey_machine(mpi *m) {
    MPI_Comm machine;
    TRY_MPI(MPI_Comm_split_type, m->ranks, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &machine);
    MPI_Comm_rank(machine, &m->transport.local_rank);
    MPI_Comm_size(machine, &m->transport.local_size);
    const weft_status status = share_cpus(&m->transport, machine);
    MPI_Comm_free(&machine);
    return status;
}

static weft_status connect_ranks(mpi *m, const MPI_Comm *supplied, bool is_initialized) {
    if (!is_initialized) {
        /* weft_start() runs a plan on another thread. serves_any_thread() asks what was granted. */
        TRY_MPI(MPI_Init_thread, NULL, NULL, MPI_THREAD_SERIALIZED, &(int){0});
        was_started_by_weft = true;
    }
    const char *obstacle = why_unusable();
    if (obstacle)
        return wf_fail(WEFT_ERROR_STATE, "%s", obstacle);
    open_transports++;
    m->transport.serves_any_thread = serves_any_thread();
    TRY_MPI(MPI_Comm_dup, supplied ? *supplied : MPI_COMM_WORLD, &m->ranks);
    TRY_MPI(MPI_Comm_set_errhandler, m->ranks, MPI_ERRORS_RETURN);
    TRY_MPI(MPI_Comm_dup, m->ranks, &m->second_halves);
    MPI_Comm_rank(m->ranks, &m->transport.rank);
    MPI_Comm_size(m->ranks, &m->transport.size);
    return survey_machine(m);
}

weft_status wf_open_transport(const void *supplied, bool launched, const weft_allocator *allocator,
                              wf_transport **transport) {
    static const wf_transport_functions functions = {close_mpi, why_unusable, largest,
                                                     broadcast, gather,       sum_scratch_bytes,
                                                     start_sum, finish_sum};
    int initialized = 0, finalized = 0;
    MPI_Initialized(&initialized);
    MPI_Finalized(&finalized);
    if (finalized)
        return wf_fail(WEFT_ERROR_STATE, "MPI has been finalised, and cannot start again: keep a "
                                         "communicator, or call MPI_Init yourself");
    if (supplied && (!initialized || *(const MPI_Comm *)supplied == MPI_COMM_NULL))
        return wf_fail(WEFT_ERROR_ARGUMENT,
                       "mpi_communicator is MPI_COMM_NULL, or MPI has not been initialised");
    if (!initialized && !launched)
        return WEFT_OK;
    mpi *m = wf_allocate(allocator, sizeof *m);
    if (!m)
        return WEFT_ERROR_MEMORY;
    *m = (mpi){{.functions = &functions}, .allocator = allocator};
    const weft_status status = connect_ranks(m, supplied, initialized);
    if (status)
        close_mpi(&m->transport, false);
    else
        *transport = &m->transport;
    return status;
}
