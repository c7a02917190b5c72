/* Sums and products whose partial results may leave the range of their type, written once for the
 * CPU's slow path and for GPU threads. Before including this, include ops/reduce/reduce.h and
 * <math.h>, and define the type `real` and WF_FORMULA as the functions' specifiers. */
#ifndef WF_OPS_REDUCE_TOTAL_FORMULAS_H
#define WF_OPS_REDUCE_TOTAL_FORMULAS_H

/* A product is value * 2^extra. A sum is `value`, and `extra` is the same sum of the terms divided
 * by WF_SUM_HEADROOM, which stays finite after the first has overflowed. */
typedef struct total {
    real value, extra;
} total;

#define WF_SUM_HEADROOM ((real)0x1p48)

WF_FORMULA total total_of(wf_reduction reduction, real x) {
    total result = {x, x / WF_SUM_HEADROOM};
    if (reduction == WF_REDUCE_PROD) {
        int exponent = 0;
        result.value = frexp(x, &exponent);
        result.extra = (real)exponent;
    }
    return result;
}

WF_FORMULA total join_totals(wf_reduction reduction, total a, total b) {
    total result = {a.value + b.value, a.extra + b.extra};
    if (reduction == WF_REDUCE_PROD) {
        result = total_of(reduction, a.value * b.value);
        result.extra += a.extra + b.extra;
    }
    return result;
}

/* `divisor` is the length for a mean, and otherwise 1. */
WF_FORMULA real finish_total(wf_reduction reduction, total t, real divisor) {
    const real far = 1 << 20; /* beyond every exponent, and within an int */
    if (reduction == WF_REDUCE_PROD)
        return ldexp(t.value, (int)fmax(-far, fmin(t.extra, far)));
    return isfinite(t.value) ? t.value / divisor : t.extra / divisor * WF_SUM_HEADROOM;
}

#endif
