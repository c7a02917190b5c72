#include "platform/thread_local.h"

#include "platform/windows/system.h"

#ifndef __clang__

/* The C runtime defines these for each program and DLL, and the loader fills them in. */
extern const IMAGE_TLS_DIRECTORY _tls_used;
extern ULONG _tls_index;

/* This is what other compilers do for _Thread_local. A thread's environment block, at the start of
 * its gs segment, points to that thread's copy of each image's .tls section. */
void *wf_this_threads_copy(void *variable) {
    char **copies;
    __asm__ volatile("movq %%gs:0x58, %0" : "=r"(copies));
    return copies[_tls_index] + ((uintptr_t)variable - _tls_used.StartAddressOfRawData);
}

#endif
