/* Converting runs of elements between types. */
#ifndef WF_CPU_CONVERT_H
#define WF_CPU_CONVERT_H

#include "base/dtype.h"
#include "cpu/cpu.h"
#include "cpu/scalar.h"

/* to[i] = from[i] for i < count, on the calling thread. Numbers convert as in weft_tensor_copy(),
 * except that integers of different widths keep their low bits. The runs do not overlap, unless
 * they are one run and the elements have one size. */
void wf_cpu_convert(const wf_cpu *cpu, void *to, weft_dtype to_dtype, const void *from,
                    weft_dtype from_dtype, int64_t count);

/* ---- The vector kernels behind it ---- */

typedef void wf_conversion(void *to, const void *from, int64_t count);

/* Between f32 and a half type, indexed by whether that is bf16. */
typedef struct wf_half_conversions {
    wf_conversion *widen[2], *narrow[2];
} wf_half_conversions;

/* Between two other types that differ. */
typedef struct wf_conversions {
    wf_conversion *from_to[WF_LAST_DTYPE + 1][WF_LAST_DTYPE + 1];
    /* To an f32 that rounds to a half type as the number itself would. */
    wf_conversion *f64_for_half, *i32_for_half, *i64_for_half;
} wf_conversions;

WF_DECLARE_KERNELS(wf_half_conversions, wf_half_conversions);
WF_DECLARE_TYPED_KERNELS(wf_conversions, wf_conversions);

#endif
