#include "cpu/convert.h"
#include "cpu/simd/storage.h"

WF_ALWAYS_INLINE void convert(void *to, weft_dtype to_dtype, const void *from,
                              weft_dtype from_dtype, int64_t count) {
    int64_t i = 0;
#pragma GCC unroll 2
    for (; i + LANES <= count; i += LANES)
        vec_store_as(to_dtype, to, i, vec_load_as(from_dtype, from, i, LANES), LANES);
    const int rest = (int)(count - i);
    if (rest)
        vec_store_as(to_dtype, to, i, vec_load_as(from_dtype, from, i, rest), rest);
}

static void widen_f16(void *to, const void *from, int64_t count) {
    convert(to, WEFT_F32, from, WEFT_F16, count);
}

static void widen_bf16(void *to, const void *from, int64_t count) {
    convert(to, WEFT_F32, from, WEFT_BF16, count);
}

static void narrow_to_f16(void *to, const void *from, int64_t count) {
    convert(to, WEFT_F16, from, WEFT_F32, count);
}

static void narrow_to_bf16(void *to, const void *from, int64_t count) {
    convert(to, WEFT_BF16, from, WEFT_F32, count);
}

const wf_half_conversions WF_FOR_THIS_ISA(wf_half_conversions) = {{widen_f16, widen_bf16},
                                                                  {narrow_to_f16, narrow_to_bf16}};
