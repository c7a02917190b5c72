/* On macOS a pthread mutex or condition that is all zeros is not ready for use, so these are built
 * from other parts. A wf_mutex is the system's unfair lock, which is. A wf_condition is a list of
 * the threads that wait for it, guarded by their wf_mutex. Each sleeps on objects on its own stack.
 */
#include <os/lock.h>
#include <pthread.h>
#include <stddef.h>

#include "platform/threads.h"

typedef struct waiter {
    struct waiter *next;
    pthread_mutex_t mutex;
    pthread_cond_t woken;
    bool is_woken;
} waiter;

_Static_assert(sizeof(os_unfair_lock) <= sizeof(wf_mutex),
               "platform/threads.h must have room for the system's types");

static waiter **first_waiter(wf_condition *condition) {
    return (waiter **)condition;
}

void wf_lock(wf_mutex *mutex) {
    os_unfair_lock_lock((os_unfair_lock *)mutex);
}

void wf_unlock(wf_mutex *mutex) {
    os_unfair_lock_unlock((os_unfair_lock *)mutex);
}

void wf_wait_for(wf_condition *condition, wf_mutex *mutex) {
    waiter self = {*first_waiter(condition), PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER,
                   false};
    *first_waiter(condition) = &self;
    wf_unlock(mutex);

    pthread_mutex_lock(&self.mutex);
    while (!self.is_woken)
        pthread_cond_wait(&self.woken, &self.mutex);
    pthread_mutex_unlock(&self.mutex);

    /* The waker holds this mutex, so once it is taken the waker has finished with `self`. */
    wf_lock(mutex);
    pthread_cond_destroy(&self.woken);
    pthread_mutex_destroy(&self.mutex);
}

void wf_wake_all(wf_condition *condition) {
    for (waiter *each = *first_waiter(condition); each; each = each->next) {
        pthread_mutex_lock(&each->mutex);
        each->is_woken = true;
        pthread_cond_signal(&each->woken);
        pthread_mutex_unlock(&each->mutex);
    }
    *first_waiter(condition) = NULL;
}
