/* A slim reader/writer lock and a condition variable are each one pointer, which starts as NULL. */
#include "platform/threads.h"
#include "platform/windows/system.h"

void wf_lock(wf_mutex *mutex) {
    AcquireSRWLockExclusive((SRWLOCK *)mutex);
}

void wf_unlock(wf_mutex *mutex) {
    ReleaseSRWLockExclusive((SRWLOCK *)mutex);
}

void wf_wait_for(wf_condition *condition, wf_mutex *mutex) {
    SleepConditionVariableSRW((CONDITION_VARIABLE *)condition, (SRWLOCK *)mutex, INFINITE, 0);
}

void wf_wake_all(wf_condition *condition) {
    WakeAllConditionVariable((CONDITION_VARIABLE *)condition);
}
