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

/* In f32, a function NAME_f32 below stands for NAME. They have no calls and no branches, so loops
 * over them vectorise. Each polynomial is a minimax fit to the range that it is given, and is taken
 * in pairs of terms, so that its operations need not all wait for each other. */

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
    return (r + p * square) * power + power;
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

/* The normal distribution's tail beyond x >= 0 is exp(-x^2 / 2) t p(t), where t = c / (c + x).
 * Beyond 13 it is below 1e-38. */
WF_ALWAYS_INLINE float wf_real_normal_cdf_f32(float x) {
    const float t = 3.53553391f / (3.53553391f + fabsf(x)), t2 = t * t, t4 = t2 * t2;
    const float low = (0.112812249f + 0.113302754f * t) + (0.100375853f + 0.098875871f * t) * t2;
    const float high =
        (0.0348491606f + 0.051148102f * t) + (0.0358200989f - 0.0672117365f * t) * t2;
    const float product = (low + (high + 0.0200276774f * t4) * t4) * t * shifted_exp(x * x / -2, 0);
    const float tail = fabsf(x) > 13 ? 0 : product;
    return x < 0 ? tail : 1 - tail;
}
