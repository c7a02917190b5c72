#include <pthread.h>
#include <signal.h>

#include "platform/threads.h"
#include "support/fixtures.h"

TEST(the_c_librarys_initialisers_are_zeros) {
    const pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    const pthread_cond_t condition = PTHREAD_COND_INITIALIZER;
    ck_assert_mem_eq(&mutex, &(wf_mutex){{0}}, sizeof mutex);
    ck_assert_mem_eq(&condition, &(wf_condition){{0}}, sizeof condition);
}

static bool blocks(int signal) {
    sigset_t mask;
    pthread_sigmask(SIG_SETMASK, NULL, &mask);
    return sigismember(&mask, signal);
}

static void *check_own_mask(void *is_as_promised) {
    *(bool *)is_as_promised = blocks(SIGINT) && !blocks(SIGSEGV);
    return NULL;
}

TEST(a_new_thread_blocks_all_signals_but_its_own_faults) {
    const bool blocked_before = blocks(SIGINT);
    wf_thread thread;
    bool is_as_promised = false;
    ck_assert_int_eq(wf_start_thread(&thread, check_own_mask, &is_as_promised), 0);
    wf_join_thread(thread);
    ck_assert(is_as_promised);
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
