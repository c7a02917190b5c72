#include "cpu/convert.h"

#include <math.h>

#include "cpu/simd/plain_loop.h"

/* to[i] = formula, where x is from[i]. */
#define CONVERSION(name, to_type, from_type, formula)                                              \
    static void name(void *to, const void *from, int64_t count) {                                  \
        FOR_EACH_INDEX(count, const from_type x = ((const from_type *)from)[i];                    \
                       ((to_type *)to)[i] = (to_type)(formula));                                   \
    }

/* The float x, truncated and held within the bounds. NaN gives 0. */
#define SATURATED(type, low, high)                                                                 \
    (x >= (__typeof__(x))(high)  ? (high)                                                          \
     : x > (__typeof__(x))(low)  ? (type)x                                                         \
     : x <= (__typeof__(x))(low) ? (low)                                                           \
                                 : 0)

/* The same for i64, which few processors convert to by vectors. So the usual case is one test. */
static int64_t beyond_i64(double x) {
    return x > 0 ? INT64_MAX : x < 0 ? INT64_MIN : 0;
}

#define FROM_FLOAT(name, type)                                                                     \
    CONVERSION(name##_to_i32, int32_t, type, SATURATED(int32_t, INT32_MIN, INT32_MAX))             \
    CONVERSION(name##_to_i64, int64_t, type,                                                       \
               fabs((double)x) < 0x1p63 ? (int64_t)x : beyond_i64(x))                              \
    CONVERSION(name##_to_u8, uint8_t, type, SATURATED(int32_t, 0, UINT8_MAX))                      \
    CONVERSION(name##_to_i8, int8_t, type, SATURATED(int32_t, INT8_MIN, INT8_MAX))                 \
    CONVERSION(name##_to_bool, uint8_t, type, x != 0)

FROM_FLOAT(f32, float)
FROM_FLOAT(f64, double)
CONVERSION(f32_to_f64, double, float, x)
CONVERSION(f64_to_f32, float, double, x)

CONVERSION(i32_to_f32, float, int32_t, x)
CONVERSION(i32_to_f64, double, int32_t, x)
CONVERSION(i32_to_i64, int64_t, int32_t, x)
CONVERSION(i32_to_u8, uint8_t, int32_t, x)
CONVERSION(i32_to_bool, uint8_t, int32_t, x != 0)

CONVERSION(i64_to_f32, float, int64_t, (double)x)
CONVERSION(i64_to_f64, double, int64_t, x)
CONVERSION(i64_to_i32, int32_t, int64_t, x)
CONVERSION(i64_to_u8, uint8_t, int64_t, x)
CONVERSION(i64_to_bool, uint8_t, int64_t, x != 0)

CONVERSION(u8_to_f32, float, uint8_t, x)
CONVERSION(u8_to_f64, double, uint8_t, x)
CONVERSION(u8_to_i32, int32_t, uint8_t, x)
CONVERSION(u8_to_i64, int64_t, uint8_t, x)
CONVERSION(u8_to_bool, uint8_t, uint8_t, x != 0)

/* NOLINTBEGIN(bugprone-signed-char-misuse, cert-str34-c): these are numbers, not characters */
CONVERSION(i8_to_f32, float, int8_t, x)
CONVERSION(i8_to_f64, double, int8_t, x)
CONVERSION(i8_to_i32, int32_t, int8_t, x)
CONVERSION(i8_to_i64, int64_t, int8_t, x)
/* NOLINTEND(bugprone-signed-char-misuse, cert-str34-c) */

static void copy_bytes(void *to, const void *from, int64_t count) {
    memmove(to, from, (size_t)count);
}

/* These cut a number to the digits of a float, and set the last one kept if any that were dropped
 * was set. The result is then on the same side of every tie between two halves as the number. */
WF_ALWAYS_INLINE double real_cut_to_odd(double x) {
    const uint64_t dropped = (UINT64_C(1) << (DBL_MANT_DIG - FLT_MANT_DIG)) - 1;
    uint64_t bits;
    memcpy(&bits, &x, sizeof bits);
    bits = (bits | ((bits & dropped) + dropped)) & ~dropped;
    memcpy(&x, &bits, sizeof x);
    return x;
}

WF_ALWAYS_INLINE int32_t integer_cut_to_odd(int32_t x) {
    const int32_t exact = 1 << FLT_MANT_DIG, dropped = 0xff;
    return x >= -exact && x <= exact ? x : (x | ((x & dropped) + dropped)) & ~dropped;
}

CONVERSION(f64_for_half, float, double, real_cut_to_odd(x))
CONVERSION(i32_for_half, float, int32_t, integer_cut_to_odd(x))

/* Few processors convert i64 by vectors, and the cut should not share a loop with that. */
static void i64_for_half(void *to, const void *from, int64_t count) {
    enum { PIECE = 128 };
    double reals[PIECE] = {0};
    for (int64_t i = 0; i < count; i += PIECE) {
        i64_to_f64(reals, (const int64_t *)from + i, wf_min(PIECE, count - i));
        f64_for_half((float *)to + i, reals, wf_min(PIECE, count - i));
    }
}

/* clang-format off */
#define ROW(f32, f64, i32, i64, u8, boolean, i8)                                                   \
    {[WEFT_F32] = (f32), [WEFT_F64] = (f64), [WEFT_I32] = (i32), [WEFT_I64] = (i64),               \
     [WEFT_U8] = (u8), [WEFT_BOOL] = (boolean), [WEFT_I8] = (i8)}

/* Integers narrow by keeping their low bits, which is the same for i8 as for u8. */
const wf_conversions WF_FOR_THIS_ISA(wf_conversions) = {
    {[WEFT_F32] =  ROW(NULL,       f32_to_f64, f32_to_i32, f32_to_i64, f32_to_u8,  f32_to_bool, f32_to_i8),
     [WEFT_F64] =  ROW(f64_to_f32, NULL,       f64_to_i32, f64_to_i64, f64_to_u8,  f64_to_bool, f64_to_i8),
     [WEFT_I32] =  ROW(i32_to_f32, i32_to_f64, NULL,       i32_to_i64, i32_to_u8,  i32_to_bool, i32_to_u8),
     [WEFT_I64] =  ROW(i64_to_f32, i64_to_f64, i64_to_i32, NULL,       i64_to_u8,  i64_to_bool, i64_to_u8),
     [WEFT_U8] =   ROW(u8_to_f32,  u8_to_f64,  u8_to_i32,  u8_to_i64,  NULL,       u8_to_bool,  copy_bytes),
     [WEFT_BOOL] = ROW(u8_to_f32,  u8_to_f64,  u8_to_i32,  u8_to_i64,  u8_to_bool, NULL,        u8_to_bool),
     [WEFT_I8] =   ROW(i8_to_f32,  i8_to_f64,  i8_to_i32,  i8_to_i64,  copy_bytes, u8_to_bool,  NULL)},
    f64_for_half, i32_for_half, i64_for_half};
/* clang-format on */
