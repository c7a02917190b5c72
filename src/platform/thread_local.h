/* Variables of which each thread has its own copy, which starts as zeros:
 *
 *     static WF_THREAD_LOCAL int count;
 *     int *mine = wf_this_threads_copy(&count);
 *
 * MinGW's GCC emulates _Thread_local: it calls malloc() at each thread's first use, and aborts if
 * that fails. There the variable goes in the section that Windows itself copies for each thread. */
#ifndef WF_PLATFORM_THREAD_LOCAL_H
#define WF_PLATFORM_THREAD_LOCAL_H

#if defined(__MINGW32__) && !defined(__clang__)

#define WF_THREAD_LOCAL __attribute__((section(".tls$")))

void *wf_this_threads_copy(void *variable);

#else

#define WF_THREAD_LOCAL _Thread_local

static inline void *wf_this_threads_copy(void *variable) {
    return variable;
}

#endif

#endif
