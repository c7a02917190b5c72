/* In glibc and musl the initialisers of a mutex and of a condition are all zeros, and neither
 * object holds anything that must be released. */
#include <pthread.h>

#include "platform/threads.h"

_Static_assert(sizeof(pthread_mutex_t) <= sizeof(wf_mutex) &&
                   sizeof(pthread_cond_t) <= sizeof(wf_condition),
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
