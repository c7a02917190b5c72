/* The thread pool. A call of wf_parallel_for() cuts its range into parts. The caller offers one
 * part to each worker, does the first part itself, takes back each offer that has not been accepted
 * by then, and waits for the rest.
 *
 * Each worker has a mailbox, on a cache line of its own, which is in one of these states:
 *
 *                    caller offers            worker accepts
 *     STOPPING <-- IDLE ---------> OFFERED ------------------> ACCEPTED
 *          pool is  ^ ^               |                           |
 *          freed    | +---------------+ caller takes it back      |
 *                   +---------------------------------------------+ worker has finished
 *
 * Invariants:
 *
 * 1. Only the thread that set `in_use` makes offers. Any other caller does its whole range alone.
 * 2. Between calls every mailbox is IDLE. Its task and range are written only while it is IDLE.
 * 3. A mailbox leaves OFFERED only by a compare-and-swap, so exactly one thread does each part.
 * 4. The caller waits only for ACCEPTED parts. So a worker that is asleep or has lost its core
 *    delays nothing, and a forked child, which has no workers, still finishes.
 * 5. A worker sets `sleeping` before it reads `state`, and the caller sets `state` before it reads
 *    `sleeping`. All four are sequentially consistent, so at least one sees the other's write and
 *    no worker sleeps through a stop.
 * 6. A task is given a wf_cpu with no pool, so parallel loops never nest. */
#include "cpu/pool.h"

#include <stdatomic.h>
#include <stdbool.h>

#include "base/error.h"
#include "base/memory.h"
#include "platform/float_state.h"
#include "platform/processor.h"
#include "platform/threads.h"

enum { IDLE, OFFERED, ACCEPTED, STOPPING };
enum { SPINS_BEFORE_YIELD = 1024, NANOSECONDS_BEFORE_SLEEP = 500000 };

typedef struct worker {
    _Alignas(WF_ALIGNMENT) atomic_int state;
    atomic_bool sleeping;
    wf_isa isa;
    wf_task *task;
    void *argument;
    int64_t begin, end;

    _Alignas(WF_ALIGNMENT) char *scratch;
    wf_thread thread;
    wf_mutex mutex;
    wf_condition wake;
} worker;

struct wf_pool {
    const weft_allocator *allocator;
    int64_t process; /* that the workers are in */
    atomic_bool in_use;
    int worker_count;
    worker workers[];
};

/* Returns whether the mailbox left that state within a few microseconds. */
static bool spin_while(const worker *self, int state) {
    for (int spin = 0; spin < SPINS_BEFORE_YIELD; spin++) {
        if (atomic_load_explicit(&self->state, memory_order_acquire) != state)
            return true;
        wf_pause_in_spin();
    }
    return false;
}

static void sleep_until_woken(worker *self) {
    wf_lock(&self->mutex);
    atomic_store(&self->sleeping, true);
    /* The waker clears the flag, so that it pays for one system call and not one per loop. */
    while (atomic_load(&self->sleeping) && atomic_load(&self->state) == IDLE)
        wf_wait_for(&self->wake, &self->mutex);
    atomic_store(&self->sleeping, false);
    wf_unlock(&self->mutex);
}

/* The next parallel loop usually follows at once, and waking a thread is slow. So a worker spins
 * for a while before it sleeps. */
static void wait_for_mail(worker *self) {
    if (spin_while(self, IDLE))
        return;
    const int64_t deadline = wf_nanoseconds_now() + NANOSECONDS_BEFORE_SLEEP;
    while (wf_nanoseconds_now() < deadline) {
        wf_yield();
        if (spin_while(self, IDLE))
            return;
    }
    sleep_until_woken(self);
}

/* Sets the state of a mailbox, and wakes its worker. */
static void post(const wf_pool *pool, worker *to, int state) {
    atomic_store(&to->state, state);
    if (!atomic_load(&to->sleeping))
        return;
    if (pool->process != wf_process_id()) { /* the worker may have had its mutex at the fork */
        atomic_store(&to->sleeping, false);
        return;
    }
    wf_lock(&to->mutex);
    atomic_store(&to->sleeping, false);
    wf_wake_all(&to->wake);
    wf_unlock(&to->mutex);
}

static bool claim_offer(worker *mailbox, int new_state) {
    int expected = OFFERED;
    return atomic_compare_exchange_strong(&mailbox->state, &expected, new_state);
}

static void *work(void *argument) {
    worker *self = argument;
    wf_enter_kernel_float_state();
    while (atomic_load(&self->state) != STOPPING) {
        wait_for_mail(self);
        if (claim_offer(self, ACCEPTED)) {
            const wf_cpu alone = {self->isa, 1, NULL, self->scratch, WF_SCRATCH_BYTES};
            self->task(self->argument, self->begin, self->end, &alone);
            atomic_store_explicit(&self->state, IDLE, memory_order_release);
        }
    }
    return NULL;
}

static void share_out(wf_pool *pool, int parts, int64_t count, wf_task *task, void *argument,
                      const wf_cpu *alone) {
    for (int part = 1; part < parts; part++) {
        worker *other = &pool->workers[part - 1];
        other->isa = alone->isa;
        other->task = task;
        other->argument = argument;
        other->begin = count * part / parts;
        other->end = count * (part + 1) / parts;
        post(pool, other, OFFERED);
    }
    task(argument, 0, count / parts, alone);
    for (worker *other = pool->workers; other < pool->workers + parts - 1; other++)
        if (atomic_load(&other->state) == OFFERED && claim_offer(other, IDLE))
            task(argument, other->begin, other->end, alone);
    for (worker *other = pool->workers; other < pool->workers + parts - 1; other++)
        while (!spin_while(other, ACCEPTED))
            wf_yield();
}

void wf_parallel_for(const wf_cpu *cpu, int64_t count, int64_t grain, wf_task *task,
                     void *argument) {
    if (count <= 0)
        return;
    const wf_cpu alone = {cpu->isa, 1, NULL, cpu->scratch, cpu->scratch_bytes};
    wf_pool *pool = cpu->pool;
    const int64_t parts = pool ? wf_min(pool->worker_count + 1, count / wf_max(grain, 1)) : 1;
    /* While another plan has the workers, this one does without them. */
    if (parts < 2 || atomic_exchange_explicit(&pool->in_use, true, memory_order_acquire)) {
        task(argument, 0, count, &alone);
        return;
    }
    share_out(pool, (int)parts, count, task, argument, &alone);
    atomic_store_explicit(&pool->in_use, false, memory_order_release);
}

static weft_status start_worker(wf_pool *pool) {
    worker *added = &pool->workers[pool->worker_count];
    added->scratch = wf_allocate(pool->allocator, WF_SCRATCH_BYTES);
    if (!added->scratch)
        return WEFT_ERROR_MEMORY;
    const int error = wf_start_thread(&added->thread, work, added);
    if (error) {
        wf_release(pool->allocator, added->scratch);
        return wf_fail(WEFT_ERROR_MEMORY, "the system refused to start a thread (error %d)", error);
    }
    pool->worker_count++;
    return WEFT_OK;
}

wf_pool *wf_pool_new(const weft_allocator *allocator, int threads) {
    wf_pool *pool =
        wf_allocate_zeroed(allocator, 1, sizeof *pool + (size_t)(threads - 1) * sizeof(worker));
    if (!pool)
        return NULL;
    pool->allocator = allocator;
    pool->process = wf_process_id();
    while (pool->worker_count < threads - 1) {
        if (start_worker(pool)) {
            wf_pool_free(pool);
            return NULL;
        }
    }
    return pool;
}

void wf_pool_free(wf_pool *pool) {
    if (!pool)
        return;
    for (worker *each = pool->workers; each < pool->workers + pool->worker_count; each++) {
        if (pool->process == wf_process_id()) {
            post(pool, each, STOPPING);
            wf_join_thread(each->thread);
        }
        wf_release(pool->allocator, each->scratch);
    }
    wf_release(pool->allocator, pool);
}
