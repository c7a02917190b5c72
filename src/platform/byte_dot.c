#include "platform/byte_dot.h"

#if defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

bool wf_has_byte_dot(void) {
#if defined(__x86_64__)
    return __builtin_cpu_supports("avx512vnni");
#elif defined(__aarch64__) && defined(__ARM_FEATURE_DOTPROD)
    return true;
#elif defined(__aarch64__) && defined(__linux__)
    const unsigned long dot_product = 1UL << 20; /* HWCAP_ASIMDDP, which older headers lack */
    return getauxval(AT_HWCAP) & dot_product;
#else
    return false;
#endif
}
