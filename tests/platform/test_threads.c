/* What platform/threads.h promises, which each system's implementation must keep. */
#include <pthread.h>
#include <signal.h>

#include "platform/threads.h"
#include "support/fixtures.h"

enum { TURNS = 200 };

typedef struct rally {
    wf_mutex mutex;
    wf_condition changed;
    int count;
    wf_thread partner;
    bool blocks_interrupts, blocks_faults;
} rally;

static bool blocks(int signal) {
    sigset_t mask;
    pthread_sigmask(SIG_SETMASK, NULL, &mask);
    return sigismember(&mask, signal);
}

static void take_turns(rally *r, int parity) {
    wf_lock(&r->mutex);
    for (int turn = 0; turn < TURNS; turn++) {
        while (r->count % 2 != parity)
            wf_wait_for(&r->changed, &r->mutex);
        r->count++;
        wf_wake_all(&r->changed);
    }
    wf_unlock(&r->mutex);
}

static void *be_the_partner(void *argument) {
    rally *r = argument;
    r->partner = wf_this_thread();
    r->blocks_interrupts = blocks(SIGINT);
    r->blocks_faults = blocks(SIGSEGV);
    take_turns(r, 1);
    return NULL;
}

static wf_thread play(rally *r) {
    wf_thread thread;
    ck_assert_int_eq(wf_start_thread(&thread, be_the_partner, r), 0);
    take_turns(r, 0);
    wf_join_thread(thread);
    return thread;
}

TEST(a_lock_and_a_condition_start_as_zeros) {
    const pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    const pthread_cond_t condition = PTHREAD_COND_INITIALIZER;
    rally r = {0};
    ck_assert_mem_eq(&mutex, &r.mutex, sizeof mutex);
    ck_assert_mem_eq(&condition, &r.changed, sizeof condition);
    const wf_thread thread = play(&r);
    ck_assert_int_eq(r.count, 2 * TURNS);
    ck_assert(r.partner == thread && thread != wf_this_thread());
}

TEST(a_new_thread_blocks_all_signals_but_its_own_faults) {
    const bool blocked_before = blocks(SIGINT);
    rally r = {0};
    play(&r);
    ck_assert(r.blocks_interrupts && !r.blocks_faults);
    ck_assert(blocks(SIGINT) == blocked_before);
}

TEST(a_signal_mask_can_be_put_back) {
    sigset_t one;
    sigemptyset(&one);
    sigaddset(&one, SIGUSR1);
    pthread_sigmask(SIG_UNBLOCK, &one, NULL);
    const wf_signal_mask open = wf_swap_signal_mask(NULL);
    pthread_sigmask(SIG_BLOCK, &one, NULL);
    const wf_signal_mask closed = wf_swap_signal_mask(&open);
    ck_assert(!blocks(SIGUSR1));
    wf_swap_signal_mask(&closed);
    ck_assert(blocks(SIGUSR1));
    wf_swap_signal_mask(&open);
}
