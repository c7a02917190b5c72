/* A half type converts to and from f32 alone, and so reaches the other types in two steps. */
#include "cpu/convert.h"

#include <string.h>

enum { PIECE = 512 };

static wf_conversion *direct_conversion(const wf_cpu *cpu, weft_dtype to, weft_dtype from) {
    if (wf_is_half(from))
        return WF_KERNELS(cpu, wf_half_conversions)->widen[from == WEFT_BF16];
    if (wf_is_half(to))
        return WF_KERNELS(cpu, wf_half_conversions)->narrow[to == WEFT_BF16];
    return WF_F64_KERNELS(cpu, wf_conversions)->from_to[from][to];
}

/* The first of two steps must not round, since the second does. */
static wf_conversion *first_step(const wf_cpu *cpu, weft_dtype from) {
    const wf_conversions *kernels = WF_F64_KERNELS(cpu, wf_conversions);
    return from == WEFT_F64   ? kernels->f64_for_half
           : from == WEFT_I32 ? kernels->i32_for_half
           : from == WEFT_I64 ? kernels->i64_for_half
                              : direct_conversion(cpu, WEFT_F32, from);
}

void wf_cpu_convert(const wf_cpu *cpu, void *to, weft_dtype to_dtype, const void *from,
                    weft_dtype from_dtype, int64_t count) {
    if (to_dtype == from_dtype) {
        memmove(to, from, (size_t)(count * wf_dtype_bytes(to_dtype)));
        return;
    }
    const bool has_half = wf_is_half(to_dtype) || wf_is_half(from_dtype);
    if (!has_half || to_dtype == WEFT_F32 || from_dtype == WEFT_F32) {
        direct_conversion(cpu, to_dtype, from_dtype)(to, from, count);
        return;
    }
    wf_conversion *first = first_step(cpu, from_dtype);
    wf_conversion *second = direct_conversion(cpu, to_dtype, WEFT_F32);
    _Alignas(64) float between[PIECE];
    for (int64_t i = 0; i < count; i += PIECE) {
        first(between, wf_element(from, from_dtype, i), wf_min(PIECE, count - i));
        second(wf_element(to, to_dtype, i), between, wf_min(PIECE, count - i));
    }
}
