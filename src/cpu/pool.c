/* Each worker has a mailbox on a cache line of its own. The caller offers a range in each, does its
 * own, and takes back any offer that nobody has accepted. So a worker that is asleep or has lost
 * its core delays nothing, and a forked child, which has no workers, still finishes. */
#include "cpu/pool.h"

#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <time.h>
#include <unistd.h>

#include "base/error.h"
#include "base/memory.h"
#include "cpu/float_state.h"
#include "cpu/thread.h"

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
    pthread_t thread;
    pthread_mutex_t mutex;
    pthread_cond_t wake;
} worker;

struct wf_pool {
    const weft_allocator *allocator;
    pid_t process;
    atomic_bool in_use;
    int worker_count;
    worker workers[];
};

static void relax(void) {
#ifdef __x86_64__
    __builtin_ia32_pause();
#else
    __asm__ volatile("yield");
#endif
}

static int64_t now_in_nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

static bool spin_while(const worker *self, int state) {
    for (int spin = 0; spin < SPINS_BEFORE_YIELD; spin++) {
        if (atomic_load_explicit(&self->state, memory_order_acquire) != state)
            return true;
        relax();
    }
    return false;
}

static void sleep_until_woken(worker *self) {
    pthread_mutex_lock(&self->mutex);
    atomic_store(&self->sleeping, true);
    /* The waker clears the flag, so that it pays for one system call and not one per region. */
    while (atomic_load(&self->sleeping) && atomic_load(&self->state) == IDLE)
        pthread_cond_wait(&self->wake, &self->mutex);
    atomic_store(&self->sleeping, false);
    pthread_mutex_unlock(&self->mutex);
}

static void wait_for_mail(worker *self) {
    if (spin_while(self, IDLE))
        return;
    const int64_t deadline = now_in_nanoseconds() + NANOSECONDS_BEFORE_SLEEP;
    while (now_in_nanoseconds() < deadline) {
        sched_yield();
        if (spin_while(self, IDLE))
            return;
    }
    sleep_until_woken(self);
}

static void post(const wf_pool *pool, worker *to, int state) {
    atomic_store(&to->state, state);
    if (!atomic_load(&to->sleeping))
        return;
    if (pool->process != getpid()) { /* the worker may have had its mutex at the fork */
        atomic_store(&to->sleeping, false);
        return;
    }
    pthread_mutex_lock(&to->mutex);
    atomic_store(&to->sleeping, false);
    pthread_cond_signal(&to->wake);
    pthread_mutex_unlock(&to->mutex);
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
            sched_yield();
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
    *added = (worker){.mutex = PTHREAD_MUTEX_INITIALIZER, .wake = PTHREAD_COND_INITIALIZER};
    added->scratch = wf_allocate(pool->allocator, WF_SCRATCH_BYTES);
    if (!added->scratch)
        return WEFT_ERROR_MEMORY;
    if (wf_start_thread(&added->thread, work, added)) {
        wf_release(pool->allocator, added->scratch);
        return WEFT_ERROR_MEMORY;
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
    pool->process = getpid();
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
        if (pool->process == getpid()) {
            post(pool, each, STOPPING);
            pthread_join(each->thread, NULL);
            pthread_cond_destroy(&each->wake);
            pthread_mutex_destroy(&each->mutex);
        }
        wf_release(pool->allocator, each->scratch);
    }
    wf_release(pool->allocator, pool);
}
