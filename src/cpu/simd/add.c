#include "cpu/add.h"

#include "cpu/simd/storage.h"

/* sum[i] = a[i] + b[i] for the `count` elements from i on, which fit in one vector. The half types
 * are added in f32 and rounded once. */
WF_ALWAYS_INLINE void add_vector(weft_dtype dtype, wf_addition job, int64_t i, int count) {
    const vec sum = vec_load_as(dtype, job.a, i, count) + vec_load_as(dtype, job.b, i, count);
    vec_store_as(dtype, job.sum, i, sum, count);
}

WF_ALWAYS_INLINE void add_vectors(weft_dtype dtype, wf_addition job, int64_t i, int64_t end) {
    for (; i + LANES <= end; i += LANES)
        add_vector(dtype, job, i, LANES);
    if (i < end)
        add_vector(dtype, job, i, (int)(end - i));
}

static void add(const wf_addition *job, int64_t begin, int64_t end) {
    if (wf_holds_scalars(job->dtype))
        add_vectors(WF_SCALAR_DTYPE, *job, begin, end);
    else if (job->dtype == WEFT_F16)
        add_vectors(WEFT_F16, *job, begin, end);
    else
        add_vectors(WEFT_BF16, *job, begin, end);
}

const wf_add_kernel WF_FOR_THIS_ISA(wf_add_kernel) = add;
