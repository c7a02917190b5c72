#include "platform/threads.h"

#include <pthread.h>
#include <signal.h>

_Static_assert(sizeof(pthread_t) == sizeof(wf_thread) && sizeof(sigset_t) <= sizeof(wf_signal_mask),
               "platform/threads.h must have room for the system's types");

bool wf_has_threads(void) {
    return true;
}

/* Users' ops and callbacks run on these threads, which get only 128 KB of stack from musl and
 * 512 KB from macOS unless they ask for more. */
static int create_with_ample_stack(pthread_t *thread, void *(*body)(void *), void *argument) {
    enum { LEAST_STACK_BYTES = 2 << 20 };
    pthread_attr_t attributes;
    int error = pthread_attr_init(&attributes);
    if (error)
        return error;
    size_t usual_bytes = 0;
    if (pthread_attr_getstacksize(&attributes, &usual_bytes) == 0 &&
        usual_bytes < LEAST_STACK_BYTES)
        (void)pthread_attr_setstacksize(&attributes, LEAST_STACK_BYTES);
    error = pthread_create(thread, &attributes, body, argument);
    pthread_attr_destroy(&attributes);
    return error;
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
    const int error = create_with_ample_stack((pthread_t *)thread, body, argument);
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
