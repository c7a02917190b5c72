/* The floating-point state that kernels run in: round to nearest, no traps, and subnormal numbers
 * taken as zero, because they slow some processors a hundredfold. ISO C cannot ask for the last,
 * so only x86-64 and AArch64 have it. */
#ifndef WF_PLATFORM_FLOAT_STATE_H
#define WF_PLATFORM_FLOAT_STATE_H

#include <stdint.h>

typedef struct wf_float_state {
    uint64_t control, flags;
} wf_float_state;

/* Returns the thread's state before the call. */
wf_float_state wf_enter_kernel_float_state(void);
void wf_restore_float_state(wf_float_state state);

#endif
