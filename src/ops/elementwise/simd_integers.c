/* A kernel for each INTEGER formula of ops/elementwise/table.h in each of u8, i32 and i64. The
 * formulas are written for int64_t, and the compiler narrows them to the elements' width. */
#include "cpu/simd/plain_loop.h"
#include "ops/elementwise/formulas.h"
#include "ops/elementwise/simd.h"

/* Only a clamp's bounds can be out of the type's range. */
WF_ALWAYS_INLINE int64_t parameter_for(size_t element_bytes, double number) {
    const int64_t whole = wf_integer_parameter(number);
    return element_bytes == 1   ? wf_min(wf_max(whole, 0), UINT8_MAX)
           : element_bytes == 4 ? wf_min(wf_max(whole, INT32_MIN), INT32_MAX)
                                : whole;
}

#define KERNEL(id, type, traits, ...)                                                              \
    static void id##_##type(const wf_formula *formula, void *result, const void *as,               \
                            const void *bs, const void *cs, int64_t count) {                       \
        typedef type element;                                                                      \
        const element alpha = (element)parameter_for(sizeof(element), formula->alpha);             \
        const element beta = (element)parameter_for(sizeof(element), formula->beta);               \
        FOR_EACH_INDEX(count, {                                                                    \
            const element a = ((const element *)as)[i], b = ((const element *)bs)[i];              \
            const element c = ((const element *)cs)[i];                                            \
            element y = a;                                                                         \
            (void)b, (void)c, (void)alpha, (void)beta;                                             \
            __VA_ARGS__                                                                            \
            if (WF_GIVES_BOOL & (traits))                                                          \
                ((uint8_t *)result)[i] = (uint8_t)y;                                               \
            else                                                                                   \
                ((element *)result)[i] = y;                                                        \
        });                                                                                        \
    }

/* A formula that tests for a negative number is the same for u8, where none is. */
#pragma GCC diagnostic ignored "-Wtype-limits"

/* NOLINTBEGIN(bugprone-branch-clone, bugprone-macro-parentheses) */
#define INTEGER(formula) y = (element)(formula);
#define FUNCTION(id, name, operands, parameters, traits, ...)                                      \
    KERNEL(id, uint8_t, traits, __VA_ARGS__)                                                       \
    KERNEL(id, int32_t, traits, __VA_ARGS__)                                                       \
    KERNEL(id, int64_t, traits, __VA_ARGS__)
#include "ops/elementwise/table.h"

/* The compiler drops the kernels of the functions that take no integers. */
#define IF_ON_INTEGERS(traits, kernel) (WF_ON_INTEGERS & (traits) ? kernel : NULL)
/* NOLINTEND(bugprone-branch-clone, bugprone-macro-parentheses) */

/* The sign of f16 and bf16 is one bit, so these need not go through f32. */
KERNEL(neg_half, uint16_t, 0, y = a ^ 0x8000;)
KERNEL(abs_half, uint16_t, 0, y = a & 0x7fff;)

/* Choosing needs only the size of an element, and reads its condition without widening it. */
#define WHERE(type)                                                                                \
    static void where_##type(const wf_formula *formula, void *result, const void *as,              \
                             const void *bs, const void *cs, int64_t count) {                      \
        (void)formula;                                                                             \
        FOR_EACH_INDEX(count, {                                                                    \
            const type b = ((const type *)bs)[i], c = ((const type *)cs)[i];                       \
            const type chosen = (type)(int8_t) - (((const uint8_t *)as)[i] != 0);                  \
            ((type *)result)[i] = (type)((b & chosen) | (c & ~chosen));                            \
        });                                                                                        \
    }

/* NOLINTBEGIN(bugprone-macro-parentheses) */
WHERE(int8_t)
WHERE(int16_t)
WHERE(int32_t)
WHERE(int64_t)
/* NOLINTEND(bugprone-macro-parentheses) */

const wf_integer_kernels WF_FOR_THIS_ISA(wf_integer_kernels) = {
    neg_half_uint16_t,
    abs_half_uint16_t,
    {where_int8_t, where_int16_t, where_int32_t, where_int64_t},
    {
#define FUNCTION(id, name, operands, parameters, traits, ...)                                      \
    {IF_ON_INTEGERS(traits, id##_uint8_t), IF_ON_INTEGERS(traits, id##_int32_t),                   \
     IF_ON_INTEGERS(traits, id##_int64_t)},
#include "ops/elementwise/table.h"
    }};
