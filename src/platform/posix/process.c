/* The parts of platform/threads.h that a build without threads has too. */
#include <sched.h>
#include <time.h>
#include <unistd.h>

#include "platform/threads.h"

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
