/* The parts of platform/threads.h that a build without threads has too. */
#include "platform/threads.h"
#include "platform/windows/system.h"

enum { NANOSECONDS_PER_SECOND = 1000000000, NANOSECONDS_PER_MILLISECOND = 1000000 };

int64_t wf_process_id(void) {
    return GetCurrentProcessId();
}

void wf_yield(void) {
    SwitchToThread();
}

void wf_sleep(int32_t nanoseconds) {
    Sleep((DWORD)(nanoseconds + NANOSECONDS_PER_MILLISECOND - 1) / NANOSECONDS_PER_MILLISECOND);
}

int64_t wf_nanoseconds_now(void) {
    LARGE_INTEGER ticks, per_second;
    QueryPerformanceCounter(&ticks);
    QueryPerformanceFrequency(&per_second);
    /* Whole seconds are converted apart, or the product would overflow within an hour. */
    return ticks.QuadPart / per_second.QuadPart * NANOSECONDS_PER_SECOND +
           ticks.QuadPart % per_second.QuadPart * NANOSECONDS_PER_SECOND / per_second.QuadPart;
}
