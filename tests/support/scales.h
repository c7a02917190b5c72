/* For tests that run in every float type, on numbers near the ends of its range. */
#ifndef WF_TESTS_SCALES_H
#define WF_TESTS_SCALES_H

#include "support/fixtures.h"

enum { FLOAT_TYPES = 4 };

static inline weft_dtype float_type(int index) {
    return (const weft_dtype[]){WEFT_F32, WEFT_F64, WEFT_F16, WEFT_BF16}[index % FLOAT_TYPES];
}

/* A power of two that lies `share` of the way from 1 to the top of the type's range, or for a
 * negative share to its bottom. At a share of 1, three times it fits and four times it does not. */
static inline double scale_of(weft_dtype dtype, double share) {
    const int most = dtype == WEFT_F64 ? 1022 : dtype == WEFT_F16 ? 14 : 126;
    return ldexp(1, (int)(share * most));
}

/* A copy of x, times `factor`. */
static inline weft_tensor scaled_tensor(weft_dtype dtype, weft_tensor x, double factor) {
    const size_t count = (size_t)weft_shape_count(x.shape);
    double *numbers = test_allocate(count, sizeof *numbers);
    for (size_t i = 0; i < count; i++)
        numbers[i] = test_at(x, (int64_t)i) * factor;
    return test_tensor(dtype, x.shape, numbers, count);
}

/* TENSOR_OF(), with each number times `unit`. */
#define IN_UNITS(unit, dtype, shape, ...)                                                          \
    scaled_tensor((dtype), TENSOR_OF(WEFT_F64, (shape), __VA_ARGS__), (unit))

/* The elements are those numbers times `unit`, within the tolerance of their type. */
#define ASSERT_IN_UNITS(actual, unit, ...)                                                         \
    do {                                                                                           \
        const weft_tensor found = (actual);                                                        \
        ASSERT_ELEMENTS(scaled_tensor(WEFT_F64, found, 1 / (double)(unit)),                        \
                        test_tolerance(found.dtype), __VA_ARGS__);                                 \
    } while (0)

/* The gradient of x when y has the gradient `upstream`, which repeats to fill y's shape. */
#define GRADIENT_FROM(g, y, x, ...)                                                                \
    gradient_from((g), (y), (x), (const double[]){__VA_ARGS__}, WEFT_COUNT_OF(double, __VA_ARGS__))

static inline weft_value *gradient_from(weft_graph *g, weft_value *y, weft_value *x,
                                        const double *upstream, size_t count) {
    ASSERT_BUILT(y);
    const weft_tensor dy = test_tensor(weft_value_dtype(y), weft_value_shape(y), upstream, count);
    weft_value *dx;
    ASSERT_OK(weft_gradients_from(g, WEFT_VALUES(y), WEFT_VALUES(weft_constant(g, dy)),
                                  WEFT_VALUES(x), &dx));
    return dx;
}

#endif
