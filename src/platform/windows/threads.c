#include "platform/threads.h"

#include <process.h>
#include <stdlib.h>

#include "platform/thread_local.h"
#include "platform/windows/system.h"

bool wf_has_threads(void) {
    return true;
}

/* A wf_thread is the address of this, which is freed when the thread is joined. */
typedef struct started_thread {
    HANDLE handle;
    void *(*body)(void *);
    void *argument;
} started_thread;

static WF_THREAD_LOCAL started_thread *current;

static unsigned __stdcall begin(void *argument) {
    started_thread *self = argument;
    *(started_thread **)wf_this_threads_copy(&current) = self;
    self->body(self->argument);
    return 0;
}

/* Users' ops and callbacks run on these threads, whose stack would otherwise be whatever size the
 * host program was linked with. */
int wf_start_thread(wf_thread *thread, void *(*body)(void *), void *argument) {
    enum { STACK_BYTES = 2 << 20 };
    started_thread *started = malloc(sizeof *started);
    if (!started)
        return ENOMEM;
    *started = (started_thread){NULL, body, argument};
    started->handle = (HANDLE)_beginthreadex(NULL, STACK_BYTES, begin, started,
                                             STACK_SIZE_PARAM_IS_A_RESERVATION, NULL);
    if (!started->handle) {
        free(started);
        return EAGAIN;
    }
    *thread = (wf_thread)started;
    return 0;
}

void wf_join_thread(wf_thread thread) {
    started_thread *started = (started_thread *)thread;
    WaitForSingleObject(started->handle, INFINITE);
    CloseHandle(started->handle);
    free(started);
}

/* A thread that Weft did not start is known by the address of its copy of `current`. */
wf_thread wf_this_thread(void) {
    started_thread **own = wf_this_threads_copy(&current);
    return *own ? (wf_thread)*own : (wf_thread)own;
}

/* Windows has no signals to block. */
wf_signal_mask wf_swap_signal_mask(const wf_signal_mask *mask) {
    (void)mask;
    return (wf_signal_mask){{0}};
}
