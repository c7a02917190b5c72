/* Sends a norm to the kernels for its type, or finishes one that has no elements. */
#include "ops/norm/cpu.h"

#include <string.h>

#include "base/require.h"
#include "ops/norm/cpu_job.h"

static bool is_empty(const wf_norm *norm) {
    return wf_norm_index(&norm->layout, norm->layout.samples, 0, 0) == 0;
}

size_t wf_norm_workspace_bytes(const wf_norm *norm, bool backward) {
    if (is_empty(norm))
        return 0;
    return norm->dtype == WEFT_F64 ? wf_norm_job_bytes_f64(norm, backward)
                                   : wf_norm_job_bytes_f32(norm, backward);
}

static void clear(wf_norm_array array, int64_t count) {
    if (array.data)
        memset(array.data, 0, (size_t)(count * wf_dtype_bytes(array.dtype)));
}

void wf_cpu_norm(const wf_cpu *cpu, const wf_norm *norm, bool backward) {
    WF_REQUIRE(wf_is_float(norm->dtype) && norm->layout.channels % norm->layout.groups == 0);
    WF_REQUIRE(!norm->addend || (norm->layout.groups == 1 && !norm->rectified));
    const wf_norm_array zero = {&(double){0}, WEFT_F64};
    if (is_empty(norm)) {
        clear(norm->dscale, norm->layout.channels);
        clear(norm->dbias, norm->layout.channels);
        if (!backward && !norm->fixed)
            wf_norm_adopt_statistics(norm, zero, zero, 1);
    } else if (norm->dtype == WEFT_F64) {
        wf_norm_run_f64(cpu, norm, backward);
    } else {
        wf_norm_run_f32(cpu, norm, backward);
    }
}
