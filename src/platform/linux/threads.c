/* POSIX threads. In glibc and musl the initialisers of a mutex and of a condition are all zeros,
 * and neither object holds anything that must be released. */
#include "platform/threads.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <time.h>
#include <unistd.h>

_Static_assert(sizeof(pthread_mutex_t) <= sizeof(wf_mutex) &&
                   sizeof(pthread_cond_t) <= sizeof(wf_condition) &&
                   sizeof(pthread_t) == sizeof(wf_thread) &&
                   sizeof(sigset_t) <= sizeof(wf_signal_mask),
               "platform/threads.h must have room for the system's types");

void wf_lock(wf_mutex *mutex) {
    pthread_mutex_lock((pthread_mutex_t *)mutex);
}

void wf_unlock(wf_mutex *mutex) {
    pthread_mutex_unlock((pthread_mutex_t *)mutex);
}

void wf_wait_for(wf_condition *condition, wf_mutex *mutex) {
    pthread_cond_wait((pthread_cond_t *)condition, (pthread_mutex_t *)mutex);
}

void wf_wake_all(wf_condition *condition) {
    pthread_cond_broadcast((pthread_cond_t *)condition);
}

int wf_start_thread(wf_thread *thread, void *(*body)(void *), void *argument) {
    /* The kernel sends these to the thread that caused them. If that thread blocks one, the process
     * dies and its handler is not called. */
    static const int faults[] = {SIGBUS, SIGSEGV, SIGFPE, SIGILL, SIGTRAP, SIGSYS};
    sigset_t blocked, before;
    sigfillset(&blocked);
    for (size_t i = 0; i < sizeof faults / sizeof *faults; i++)
        sigdelset(&blocked, faults[i]);
    pthread_sigmask(SIG_SETMASK, &blocked, &before);
    const int error = pthread_create((pthread_t *)thread, NULL, body, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return error;
}

void wf_join_thread(wf_thread thread) {
    pthread_join((pthread_t)thread, NULL);
}

wf_thread wf_this_thread(void) {
    return (wf_thread)pthread_self();
}

wf_signal_mask wf_swap_signal_mask(const wf_signal_mask *mask) {
    wf_signal_mask before = {{0}};
    pthread_sigmask(SIG_SETMASK, (const sigset_t *)mask, (sigset_t *)&before);
    return before;
}

int64_t wf_process_id(void) {
    return getpid();
}

void wf_yield(void) {
    sched_yield();
}

void wf_sleep(int32_t nanoseconds) {
    nanosleep(&(struct timespec){.tv_nsec = nanoseconds}, NULL);
}

int64_t wf_nanoseconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}
