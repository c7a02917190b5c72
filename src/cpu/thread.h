/* Starting a thread of the library's own. */
#ifndef WF_CPU_THREAD_H
#define WF_CPU_THREAD_H

#include <pthread.h>

#include <weft/base.h>

/* The thread blocks every signal but those that report its own faults, so that the program's
 * signals reach the program's threads. */
weft_status wf_start_thread(pthread_t *thread, void *(*body)(void *), void *argument);

#endif
