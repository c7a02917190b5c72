#include "cpu/thread.h"

#include <signal.h>

#include "base/arithmetic.h"
#include "base/error.h"

weft_status wf_start_thread(pthread_t *thread, void *(*body)(void *), void *argument) {
    /* The kernel sends these to the thread that caused them. If that thread blocks one, the process
     * dies and its handler is not called. */
    static const int faults[] = {SIGBUS, SIGSEGV, SIGFPE, SIGILL, SIGTRAP, SIGSYS};
    sigset_t blocked, before;
    sigfillset(&blocked);
    for (size_t i = 0; i < WF_LENGTH(faults); i++)
        sigdelset(&blocked, faults[i]);
    pthread_sigmask(SIG_SETMASK, &blocked, &before);
    const int error = pthread_create(thread, NULL, body, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (error)
        return wf_fail(WEFT_ERROR_MEMORY, "the system refused to start a thread (error %d)", error);
    return WEFT_OK;
}
