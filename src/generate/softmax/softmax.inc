/* Softmax and its logarithm along the middle axis of [outer, length, inner]. The result may be
 * either operand. */
#include "ops/softmax/softmax.h"

/* log(sum(exp(x[i * stride] - largest))). The largest elements each add exactly 1, and are counted
 * apart so that the other terms are not lost beside them. */
WF_ALWAYS_INLINE real log_sum_of_exp(const real *x, long length, long stride, real largest) {
    int32_t ones = 0;
    for (long i = 0; i < length; i++)
        ones += x[i * stride] - largest == 0;
    real others;
    SUM_OVER(real, others, i, length,
             exp(x[i * stride] - largest) - (real)(x[i * stride] - largest == 0));
    return log1p(others + (real)(ones - 1));
}

/* y = exp(x - max(x)) / sum(exp(x - max(x))) */
static void softmax(const real *x, real *y, long outer, long length, long inner) {
    for (long line = 0; line < outer * inner; line++) {
        const long first = line / inner * length * inner + line % inner;
        const real largest = largest_number(x + first, length, inner);
        for (long i = 0; i < length; i++)
            y[first + i * inner] = exp(x[first + i * inner] - largest);
        real sum;
        SUM_OVER(real, sum, i, length, y[first + i * inner]);
        const real scale = 1 / sum;
        for (long i = 0; i < length; i++)
            y[first + i * inner] *= scale;
    }
}

/* y = (x - max(x)) - log(sum(exp(x - max(x)))) */
static void log_softmax(const real *x, real *y, long outer, long length, long inner) {
    for (long line = 0; line < outer * inner; line++) {
        const long first = line / inner * length * inner + line % inner;
        const real largest = largest_number(x + first, length, inner);
        const real log_sum = log_sum_of_exp(x + first, length, inner, largest);
        for (long i = 0; i < length; i++)
            y[first + i * inner] = (x[first + i * inner] - largest) - log_sum;
    }
}

/* One element of softmax_backward(), before its correction. A line that nothing depends on has a
 * sum of 0, and may hold NaN. */
WF_ALWAYS_INLINE real softmax_gradient(real y, real dy, real sum, bool logarithmic) {
    if (!logarithmic)
        return product_or_zero(y, dy - sum);
    const real share = exp(y) * sum;
    return dy - (sum == 0 ? 0 : share);
}

/* dx = y * (dy - sum(dy * y)), or of the logarithm, dx = dy - exp(y) * sum(dy)
 *
 * A line's gradients add up to 0. Where one probability is near 1 they nearly cancel, so their
 * computed sum is taken off again. */
static void softmax_backward(const real *y, const real *dy, real *dx, long outer, long length,
                             long inner, bool logarithmic) {
    const real dominant = logarithmic ? log((real)WF_SOFTMAX_DOMINANT) : (real)WF_SOFTMAX_DOMINANT;
    for (long line = 0; line < outer * inner; line++) {
        const long first = line / inner * length * inner + line % inner;
        const real *own = y + first, *upstream = dy + first;
        real sum, error = 0;
        SUM_OVER(real, sum, i, length,
                 logarithmic ? upstream[i * inner]
                             : product_or_zero(upstream[i * inner], own[i * inner]));
        if (largest_number(own, length, inner) > dominant)
            SUM_OVER(real, error, i, length,
                     softmax_gradient(own[i * inner], upstream[i * inner], sum, logarithmic));
        for (long i = 0; i < length; i++) {
            const real p = logarithmic ? exp(own[i * inner]) : own[i * inner];
            dx[first + i * inner] =
                softmax_gradient(own[i * inner], upstream[i * inner], sum, logarithmic) -
                product_or_zero(p, error);
        }
    }
}
