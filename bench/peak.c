/* The workload named peak: one thread's most multiply-adds in f32, with the executor's instruction
 * set. A step is 10^8 operations, two for each lane of each multiply-add, on registers alone. */
#include <string.h>

#include "workload.h"

#ifdef __x86_64__
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

/* Enough independent sums to hide the latency of two units, and few enough for 16 registers. */
enum { OPERATIONS = 100000000, SUMS = 12 };

/* The compiler knows neither the numbers nor what becomes of the result, so it does all the work.
 */
static volatile float half = 0.5F, result;

#define MULTIPLY_ADDS(name, target, lanes, formula)                                                \
    target static weft_status name(workload *w, int64_t index) {                                   \
        typedef float vector __attribute__((vector_size(4 * (lanes))));                            \
        (void)w, (void)index;                                                                      \
        const vector k = half + (vector){0};                                                       \
        vector sums[SUMS], total = {0};                                                            \
        for (int i = 0; i < SUMS; i++)                                                             \
            sums[i] = half + k;                                                                    \
        for (int left = OPERATIONS / (2 * (lanes)*SUMS); left > 0; left--)                         \
            _Pragma("GCC unroll 12") for (int i = 0; i < SUMS; i++) sums[i] = (formula);           \
        _Pragma("GCC unroll 12") for (int i = 0; i < SUMS; i++) total += sums[i];                  \
        for (int lane = 0; lane < (lanes); lane++)                                                 \
            result += total[lane];                                                                 \
        return WEFT_OK;                                                                            \
    }

#ifdef __aarch64__
MULTIPLY_ADDS(baseline_step, , 4, vfmaq_f32(sums[i], k, k))
#else
MULTIPLY_ADDS(baseline_step, , 4, sums[i] * k + k)
#endif

#ifdef __x86_64__
MULTIPLY_ADDS(avx2_step, __attribute__((target("avx2,fma"))), 8, _mm256_fmadd_ps(sums[i], k, k))
MULTIPLY_ADDS(avx512_step, __attribute__((target("avx512f"))), 16, _mm512_fmadd_ps(sums[i], k, k))
#endif

bool set_up_peak(workload *w, const char *name) {
    if (strcmp(name, "peak") != 0)
        return false;
    w->step = baseline_step;
#ifdef __x86_64__
    const char *isa = weft_executor_isa(w->executor);
    if (strcmp(isa, "avx2") == 0)
        w->step = avx2_step;
    else if (strcmp(isa, "avx512") == 0)
        w->step = avx512_step;
#endif
    /* The step runs no plan, but a workload that has none counts as failed. */
    w->plan = weft_compile(w->executor, WEFT_INFER, WEFT_VALUES(weft_scalar(w->g, WEFT_F32, 0)),
                           &w->plan_options);
    return true;
}
