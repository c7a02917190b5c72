/* Takes the place of a system's threads.c and locks.c in a build without threads. The library then
 * starts none, and needs no thread library. The locks still work, by spinning, because the program
 * may have threads of its own that share an executor. */
#include "platform/threads.h"

#include <errno.h>
#include <stdatomic.h>

void wf_lock(wf_mutex *mutex) {
    while (atomic_exchange_explicit((atomic_int *)mutex, 1, memory_order_acquire))
        wf_yield();
}

void wf_unlock(wf_mutex *mutex) {
    atomic_store_explicit((atomic_int *)mutex, 0, memory_order_release);
}

/* A wait may end early, so it need not sleep, and nothing needs to be woken. */
void wf_wait_for(wf_condition *condition, wf_mutex *mutex) {
    (void)condition;
    wf_unlock(mutex);
    wf_yield();
    wf_lock(mutex);
}

void wf_wake_all(wf_condition *condition) {
    (void)condition;
}

bool wf_has_threads(void) {
    return false;
}

int wf_start_thread(wf_thread *thread, void *(*body)(void *), void *argument) {
    (void)body;
    (void)argument;
    *thread = 0;
    return ENOSYS;
}

void wf_join_thread(wf_thread thread) {
    (void)thread;
}

wf_thread wf_this_thread(void) {
    return 0;
}

wf_signal_mask wf_swap_signal_mask(const wf_signal_mask *mask) {
    (void)mask;
    return (wf_signal_mask){{0}};
}
