#include "cpu/thread.h"

#include <signal.h>

#include "base/error.h"

weft_status wf_start_thread(pthread_t *thread, void *(*body)(void *), void *argument) {
    sigset_t every_signal, before;
    sigfillset(&every_signal);
    pthread_sigmask(SIG_SETMASK, &every_signal, &before);
    const int error = pthread_create(thread, NULL, body, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (error)
        return wf_fail(WEFT_ERROR_MEMORY, "the system refused to start a thread (error %d)", error);
    return WEFT_OK;
}
