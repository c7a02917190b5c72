#include "base/dtype.h"

#include <math.h>
#include <string.h>

size_t weft_dtype_size(weft_dtype dtype) {
    return (size_t)wf_dtype_bytes(dtype);
}

const char *weft_dtype_name(weft_dtype dtype) {
    static const char *const names[] = {"unknown", "f32", "f64", "f16",  "bf16",
                                        "i32",     "i64", "u8",  "bool", "i8"};
    return names[wf_dtype_bytes(dtype) ? dtype : WEFT_NO_DTYPE];
}

/* Both 16-bit formats are IEEE-style, and differ only in where the exponent ends. */
enum { F16_FRACTION_BITS = 10, BF16_FRACTION_BITS = 7, SIGN = 0x8000 };

static int exponent_bias(int fraction_bits) {
    return (1 << (14 - fraction_bits)) - 1;
}

static double power_of_two(int exponent) {
    const uint64_t bits = (uint64_t)(exponent + 1023) << 52;
    double power;
    memcpy(&power, &bits, sizeof power);
    return power;
}

static double decode_half(uint16_t bits, int fraction_bits) {
    const int one = 1 << fraction_bits, bias = exponent_bias(fraction_bits);
    const int exponent = (bits & ~SIGN) >> fraction_bits, fraction = bits & (one - 1);
    double magnitude;
    if (exponent == 2 * bias + 1)
        magnitude = fraction ? NAN : INFINITY;
    else if (exponent == 0)
        magnitude = fraction * power_of_two(1 - bias - fraction_bits);
    else
        magnitude = (one + fraction) * power_of_two(exponent - bias - fraction_bits);
    return bits & SIGN ? -magnitude : magnitude;
}

static uint16_t encode_half(double number, int fraction_bits) {
    const int bias = exponent_bias(fraction_bits), infinity = (2 * bias + 1) << fraction_bits;
    const int sign = signbit(number) ? SIGN : 0;
    const double magnitude = fabs(number);
    if (isnan(number))
        return (uint16_t)(sign | infinity | 1 << (fraction_bits - 1));
    if (magnitude >= power_of_two(bias + 1))
        return (uint16_t)(sign | infinity);
    const int exponent = magnitude < power_of_two(1 - bias) ? 1 - bias : ilogb(magnitude);
    /* The leading one, and any carry from rounding, add themselves to the exponent field. */
    const int significand = (int)rint(magnitude * power_of_two(fraction_bits - exponent));
    return (uint16_t)(sign | (((exponent + bias - 1) << fraction_bits) + significand));
}

int64_t wf_load_integer(const void *data, weft_dtype dtype, int64_t index) {
    if (dtype == WEFT_I64)
        return ((const int64_t *)data)[index];
    if (dtype == WEFT_I32)
        return ((const int32_t *)data)[index];
    if (dtype == WEFT_I8)
        return ((const int8_t *)data)[index];
    const uint8_t byte = ((const uint8_t *)data)[index];
    return dtype == WEFT_BOOL ? byte != 0 : byte;
}

void wf_store_integer(void *data, weft_dtype dtype, int64_t index, int64_t number) {
    if (dtype == WEFT_I64)
        ((int64_t *)data)[index] = number;
    else if (dtype == WEFT_I32)
        ((int32_t *)data)[index] = (int32_t)number;
    else
        ((uint8_t *)data)[index] = dtype == WEFT_BOOL ? number != 0 : (uint8_t)number;
}

double wf_load_double(const void *data, weft_dtype dtype, int64_t index) {
    switch (dtype) {
    case WEFT_F32:
        return ((const float *)data)[index];
    case WEFT_F64:
        return ((const double *)data)[index];
    case WEFT_F16:
        return decode_half(((const uint16_t *)data)[index], F16_FRACTION_BITS);
    case WEFT_BF16:
        return decode_half(((const uint16_t *)data)[index], BF16_FRACTION_BITS);
    default:
        return (double)wf_load_integer(data, dtype, index);
    }
}

static int64_t saturate(double number, weft_dtype dtype) {
    if (dtype == WEFT_BOOL)
        return number != 0;
    const int64_t high = dtype == WEFT_I64   ? INT64_MAX
                         : dtype == WEFT_I32 ? INT32_MAX
                         : dtype == WEFT_I8  ? INT8_MAX
                                             : UINT8_MAX;
    const int64_t low = dtype == WEFT_U8 ? 0 : -high - 1;
    if (isnan(number))
        return 0;
    return number >= (double)high ? high : number <= (double)low ? low : (int64_t)number;
}

void wf_store_double(void *data, weft_dtype dtype, int64_t index, double number) {
    switch (dtype) {
    case WEFT_F32:
        ((float *)data)[index] = (float)number;
        break;
    case WEFT_F64:
        ((double *)data)[index] = number;
        break;
    case WEFT_F16:
        ((uint16_t *)data)[index] = encode_half(number, F16_FRACTION_BITS);
        break;
    case WEFT_BF16:
        ((uint16_t *)data)[index] = encode_half(number, BF16_FRACTION_BITS);
        break;
    default:
        wf_store_integer(data, dtype, index, saturate(number, dtype));
    }
}
