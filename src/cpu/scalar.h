/* The type that a kernel computes in. It is float, which serves f32, f16 and bf16, except where the
 * build compiles a source a second time with WF_F64 defined. cmake/Library.cmake lists those. */
#ifndef WF_CPU_SCALAR_H
#define WF_CPU_SCALAR_H

#include <float.h>

#include "base/dtype.h"
#include "cpu/isa.h"

/* The first for float, and the second for double. The other is not compiled. */
#ifdef WF_F64
#define WF_BY_TYPE(for_float, for_double) for_double
#else
#define WF_BY_TYPE(for_float, for_double) for_float
#endif

typedef WF_BY_TYPE(float, double) wf_scalar;

#define WF_SCALAR_DTYPE WF_BY_TYPE(WEFT_F32, WEFT_F64)
#define WF_SCALAR_MIN WF_BY_TYPE(FLT_MIN, DBL_MIN)
#define WF_SCALAR_MAX WF_BY_TYPE(FLT_MAX, DBL_MAX)

/* The name of something that each of the two compilations defines. */
#define WF_FOR_THIS_TYPE(name) WF_BY_TYPE(name##_f32, name##_f64)

/* Whether data of this type is made of wf_scalar. No other data reaches the kernels for double, so
 * there this is a constant, and the code for half precision drops out. */
WF_ALWAYS_INLINE bool wf_holds_scalars(weft_dtype dtype) {
    return WF_BY_TYPE(false, true) || dtype == WEFT_F32;
}

/* As WF_DECLARE_KERNELS and WF_KERNELS, for a table that is compiled for both types. A processor
 * with AVX-512 runs the AVX2 kernels for f64. */
#ifdef __x86_64__
#define WF_DECLARE_TYPED_KERNELS(type, name)                                                       \
    WF_DECLARE_KERNELS(type, name);                                                                \
    extern const type name##_baseline_f64, name##_avx2_f64
#define WF_F64_KERNELS(cpu, name)                                                                  \
    ((cpu)->isa == WF_ISA_BASELINE ? &name##_baseline_f64 : &name##_avx2_f64)
#else
#define WF_DECLARE_TYPED_KERNELS(type, name) extern const type name##_baseline, name##_baseline_f64
#define WF_F64_KERNELS(cpu, name) ((void)(cpu), &name##_baseline_f64)
#endif

#define WF_TYPED_KERNELS(cpu, dtype, name)                                                         \
    ((dtype) == WEFT_F64 ? WF_F64_KERNELS(cpu, name) : WF_KERNELS(cpu, name))

#endif
