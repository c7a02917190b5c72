/* Pooling of dense channels-last tensors of any float type. */
#ifndef WF_OPS_POOLING_CPU_H
#define WF_OPS_POOLING_CPU_H

#include <weft/tensor.h>

#include "cpu/cpu.h"
#include "ops/window/window.h"

typedef enum wf_pooling_kind {
    WF_POOL_MAX,     /* x to y, and to the choices unless they are NULL */
    WF_POOL_PICK,    /* x to y: the chosen elements */
    WF_POOL_AVERAGE, /* x to y */
    WF_POOL_ROUTE,   /* y to x: the transpose of WF_POOL_PICK */
    WF_POOL_SPREAD   /* y to x: the transpose of WF_POOL_AVERAGE */
} wf_pooling_kind;

typedef struct wf_pooling {
    wf_pooling_kind kind;
    weft_dtype dtype;
    wf_window window;
    int count_padding;
    void *x, *y;
    /* Per element of y, a tap of its window: row * columns.kernel + column. Any other number
     * chooses nothing. */
    int32_t *choices;
} wf_pooling;

WF_INLINE bool wf_pooling_writes_x(wf_pooling_kind kind) {
    return kind == WF_POOL_ROUTE || kind == WF_POOL_SPREAD;
}

void wf_cpu_pooling(const wf_cpu *cpu, const wf_pooling *job);

#endif
