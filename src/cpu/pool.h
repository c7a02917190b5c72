/* The threads behind wf_parallel_for(). */
#ifndef WF_CPU_POOL_H
#define WF_CPU_POOL_H

#include "cpu/cpu.h"

enum { WF_MAX_THREADS = 1024 };

typedef struct wf_pool wf_pool;

/* Starts threads - 1 workers; the caller of a parallel loop is the last thread. It borrows the
 * allocator. */
wf_pool *wf_pool_new(const weft_allocator *allocator, int threads);
void wf_pool_free(wf_pool *pool);

#endif
