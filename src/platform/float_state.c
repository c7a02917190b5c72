#include "platform/float_state.h"

#if defined(__x86_64__)
#include <xmmintrin.h>

wf_float_state wf_enter_kernel_float_state(void) {
    enum { SUBNORMALS_ARE_ZERO = 0x40, NO_TRAPS = 0x1f80, FLUSH_TO_ZERO = 0x8000, FLAGS = 0x3f };
    const unsigned before = _mm_getcsr();
    const unsigned wanted = (before & FLAGS) | SUBNORMALS_ARE_ZERO | NO_TRAPS | FLUSH_TO_ZERO;
    if (wanted != before) /* an audio host has set it already, and setting it stalls the core */
        _mm_setcsr(wanted);
    return (wf_float_state){.control = before};
}

void wf_restore_float_state(wf_float_state state) {
    _mm_setcsr((unsigned)state.control);
}

#elif defined(__aarch64__)

wf_float_state wf_enter_kernel_float_state(void) {
    const uint64_t flush_to_zero = 1 << 24;
    wf_float_state before;
    __asm__ volatile("mrs %0, fpcr\n\tmrs %1, fpsr" : "=r"(before.control), "=r"(before.flags));
    __asm__ volatile("msr fpcr, %0" : : "r"(flush_to_zero));
    return before;
}

void wf_restore_float_state(wf_float_state state) {
    __asm__ volatile("msr fpcr, %0\n\tmsr fpsr, %1" : : "r"(state.control), "r"(state.flags));
}

#else
#include <fenv.h>

_Static_assert(sizeof(fenv_t) <= sizeof(wf_float_state), "wf_float_state must hold an fenv_t");

typedef union saved_state {
    wf_float_state state;
    fenv_t environment;
} saved_state;

wf_float_state wf_enter_kernel_float_state(void) {
    saved_state before = {{0}};
    (void)fegetenv(&before.environment);
    (void)fesetenv(FE_DFL_ENV);
    return before.state;
}

void wf_restore_float_state(wf_float_state state) {
    const saved_state before = {state};
    (void)fesetenv(&before.environment);
}

#endif
