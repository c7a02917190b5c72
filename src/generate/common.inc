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
 * loops over them vectorise. Each polynomial is a minimax fit to the range that it is given, and is
 * taken in pairs of terms, so that its operations need not all wait for each other. */

/* exp(x) = 2^n exp(r), where r = x - n log(2) lies within 0.35 of zero. This gives that times
 * 2^shift, and is right only if n + shift is from -126 to 127. */
WF_ALWAYS_INLINE float shifted_exp(float x, int shift) {
    /* Adding 1.5 * 2^23 rounds to a whole number, which the low bits then hold. */
    const float rounded = x * 1.44269504f + 12582912.0f;
    uint32_t bits;
    memcpy(&bits, &rounded, sizeof bits);
    const float n = (float)(int32_t)(bits - 0x4b400000u);
    const float r = (x - n * 0.693359375f) + n * 2.12194440e-4f, square = r * r;
    const float low = 0.499999934f + 0.166665203f * r, high = 0.041668392f + 0.00836875676f * r;
    const float p = low + (high + 0.00138145089f * square) * square;
    float power;
    bits = (bits << 23) + ((uint32_t)(127 + shift) << 23);
    memcpy(&power, &bits, sizeof bits);
    return ((r + p * square) + 1) * power;
}

/* The shift leaves room for n = 128. A result below 2e-38 is 0. */
WF_ALWAYS_INLINE float exp_f32(float x) {
    const float y = 2 * shifted_exp(x, -1), unless_large = x < -86.8f ? 0 : y;
    return x > 89 ? INFINITY : unless_large;
}

/* tanh(x) = 1 - 2 / (exp(2x) + 1), which would cancel near zero. A polynomial serves there. */
WF_ALWAYS_INLINE float tanh_f32(float x) {
    const float size = fabsf(x), square = x * x, fourth = square * square;
    const float low = -0.333332839f + 0.133314911f * square;
    const float high = -0.0537434867f + 0.020650554f * square;
    const float near_zero =
        size + size * square * (low + (high - 0.00571701101f * fourth) * fourth);
    const float elsewhere = 1 - 2 / (shifted_exp(2 * size, 0) + 1);
    const float unless_large = size < 0.625f ? near_zero : elsewhere;
    return copysignf(size > 10 ? 1 : unless_large, x);
}

/* For x >= 0, erfc(x) = exp(-x^2) t p(t), where t = 1 / (1 + 0.4 x). */
WF_ALWAYS_INLINE float erfc_f32(float x) {
    const float t = 2.5f / (2.5f + fabsf(x)), t2 = t * t, t4 = t2 * t2;
    const float low = (0.225624497f + 0.226605507f * t) + (0.200751705f + 0.197751742f * t) * t2;
    const float high = (0.0696983211f + 0.102296204f * t) + (0.0716401977f - 0.134423473f * t) * t2;
    const float product = (low + (high + 0.0400553548f * t4) * t4) * (t * shifted_exp(-x * x, 0));
    const float tail = fabsf(x) > 9.1f ? 0 : product;
    return x < 0 ? 2 - tail : tail;
}
