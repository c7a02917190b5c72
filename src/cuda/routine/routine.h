/* The CUDA device's functions for routines, which exec/device.h describes. */
#ifndef WF_CUDA_ROUTINE_ROUTINE_H
#define WF_CUDA_ROUTINE_ROUTINE_H

#include "cuda/kernel.h"

#ifdef __cplusplus
extern "C" {
#endif

#include "exec/device.h"

weft_status wf_cuda_load_routine(wf_device *device, const struct wf_routine *routine,
                                 wf_loaded_routine *loaded);
weft_status wf_cuda_launch_routine(const weft_compute_context *context,
                                   const struct wf_routine *routine, const void *loaded,
                                   const struct wf_trips *trips);

#ifdef __cplusplus
}
#endif

#endif
