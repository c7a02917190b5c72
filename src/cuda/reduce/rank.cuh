/* Stable ranking along one axis, for top-k and for scattering in a fixed order. */
#ifndef WF_CUDA_REDUCE_RANK_CUH
#define WF_CUDA_REDUCE_RANK_CUH

#include "cuda/kernel.h"
#include "ops/reduce/reduce.h"

namespace wf {

/* As wf_cpu_rank(). The workspace has rank_workspace() bytes. */
weft_status rank(const weft_compute_context *context, weft_dtype dtype, wf_lines lines,
                 wf_ranking ranking, const void *x, int64_t *positions, void *workspace);
size_t rank_workspace(wf_lines lines, wf_ranking ranking);

} // namespace wf

#endif
