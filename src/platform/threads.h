/* Threads, locks and time. Each type has room for the system's own, so none of them allocates. */
#ifndef WF_PLATFORM_THREADS_H
#define WF_PLATFORM_THREADS_H

#include <stdbool.h>
#include <stdint.h>

/* A lock or a condition that is all zeros is ready for use, and neither needs to be destroyed. */
typedef struct wf_mutex {
    uint64_t storage[6];
} wf_mutex;

typedef struct wf_condition {
    uint64_t storage[6];
} wf_condition;

void wf_lock(wf_mutex *mutex);
void wf_unlock(wf_mutex *mutex);

/* Lets go of the mutex while it sleeps. It may return early, so the caller checks in a loop. */
void wf_wait_for(wf_condition *condition, wf_mutex *mutex);

/* The caller holds the mutex that the waiting threads gave. */
void wf_wake_all(wf_condition *condition);

typedef uintptr_t wf_thread;

/* False in a build without threads, where wf_start_thread() always fails. */
bool wf_has_threads(void);

/* Returns 0, or the system's number for the error. The thread blocks every signal but those that
 * report its own faults, so that the program's signals reach the program's threads. */
int wf_start_thread(wf_thread *thread, void *(*body)(void *), void *argument);
void wf_join_thread(wf_thread thread);
wf_thread wf_this_thread(void);

/* The signals that a thread blocks. */
typedef struct wf_signal_mask {
    uint64_t storage[16];
} wf_signal_mask;

/* Gives the calling thread that mask, unless it is NULL. Returns the mask that it had before. */
wf_signal_mask wf_swap_signal_mask(const wf_signal_mask *mask);

/* Never 0. A child of fork() inherits its parent's objects but not the threads that serve them, so
 * an object that has threads keeps this number, and compares it before it uses them. */
int64_t wf_process_id(void);

/* Lets another thread have this one's core. */
void wf_yield(void);

/* For less than a second. It may end early. */
void wf_sleep(int32_t nanoseconds);

/* Counts from an unknown moment, and never goes back. */
int64_t wf_nanoseconds_now(void);

#endif
