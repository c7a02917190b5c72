/* What the kernels of all families share. */

/* Kernels stay functions of their own, so the stack does not grow with the model. */
#ifdef __GNUC__
#define WF_KERNEL static __attribute__((noinline))
#else
#define WF_KERNEL static
#endif

/* Inlining makes a helper's sizes constants. */
#if defined(__GNUC__) && defined(__OPTIMIZE__) && !defined(__OPTIMIZE_SIZE__)
#define WF_ALWAYS_INLINE static inline __attribute__((always_inline))
#else
#define WF_ALWAYS_INLINE static inline
#endif

/* The functions below stand for those of <math.h> in f32. They have no calls and no branches, so
 * loops over them vectorise. Each polynomial is a minimax fit to the range that it is given. */

/* exp(x) = 2^n exp(r), where r = x - n log(2) lies within 0.35 of zero. A result below 1.7e-38
 * is 0. */
WF_ALWAYS_INLINE float exp_f32(float x) {
    x = x < -87.5f ? -87.5f : x;
    x = x > 89.0f ? 89.0f : x;
    /* Adding 1.5 * 2^23 rounds to a whole number, which the low bits then hold. */
    const float shifted = x * 1.44269504f + 12582912.0f;
    uint32_t bits;
    memcpy(&bits, &shifted, sizeof bits);
    const float n = (float)((int32_t)(bits & 0x7fffff) - 0x400000);
    const float r = (x - n * 0.693359375f) + n * 2.12194440e-4f;
    float p = 0.00138145089f;
    p = p * r + 0.00836875676f;
    p = p * r + 0.041668392f;
    p = p * r + 0.166665203f;
    p = p * r + 0.499999934f;
    p = p * (r * r) + r + 1;
    float half_power; /* 2^(n - 1), since 2^128 is no float */
    bits = (bits + 126) << 23;
    memcpy(&half_power, &bits, sizeof bits);
    return (p + p) * half_power;
}

/* tanh(x) = 1 - 2 / (exp(2x) + 1), which would cancel near zero. A polynomial serves there. */
WF_ALWAYS_INLINE float tanh_f32(float x) {
    const float size = fabsf(x), square = x * x;
    float p = -0.00571701101f;
    p = p * square + 0.020650554f;
    p = p * square - 0.0537434867f;
    p = p * square + 0.133314911f;
    p = p * square - 0.333332839f;
    const float near_zero = size + size * square * p, elsewhere = 1 - 2 / (exp_f32(2 * size) + 1);
    return copysignf(size < 0.625f ? near_zero : elsewhere, x);
}

/* For x >= 0, erfc(x) = exp(-x^2) t p(t), where t = 1 / (1 + 0.4 x). */
WF_ALWAYS_INLINE float erfc_f32(float x) {
    const float t = 1 / (1 + 0.4f * fabsf(x));
    float p = 0.0400553548f;
    p = p * t - 0.134423473f;
    p = p * t + 0.0716401977f;
    p = p * t + 0.102296204f;
    p = p * t + 0.0696983211f;
    p = p * t + 0.197751742f;
    p = p * t + 0.200751705f;
    p = p * t + 0.226605507f;
    p = p * t + 0.225624497f;
    const float tail = exp_f32(-(x * x)) * (t * p);
    return x < 0 ? 2 - tail : tail;
}
