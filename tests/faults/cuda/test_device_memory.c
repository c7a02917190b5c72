/* The stories on the simulated GPU, with each thing that takes its memory failing in turn. */
#include <cuda_runtime_api.h>

#include "cuda_sim/control.h"
#include "faults/stories.h"

static const char *function;

static void fail_in_the_simulator(void) {
    ck_assert_int_eq(wf_sim_live_objects(), 0); /* of the trial before */
    const long point = test_failing_point();
    wf_sim_fail_call(function, point - 1, point ? cudaErrorMemoryAllocation : cudaSuccess);
    test_watch_failures(wf_sim_injected_count);
}

REPEATED_TEST(the_device_may_run_out, 6) {
    static const char *const functions[] = {"cudaMalloc",
                                            "cudaHostAlloc",
                                            "cudaStreamCreateWithFlags",
                                            "cudaEventCreateWithFlags",
                                            "cublasCreate_v2",
                                            "cudaGraphInstantiate"};
    function = functions[_i];
    long points = 0;
    for (int story = 0; story < STORY_COUNT; story++)
        points += sweep_story(story, TEST_DEVICE, fail_in_the_simulator);
    ck_assert_int_gt(points, 0);
}

REPEATED_TEST(the_host_may_run_out, STORY_COUNT) {
    ck_assert_int_gt(sweep_story(_i, TEST_ALLOCATOR, NULL), 10);
    ck_assert_int_eq(wf_sim_live_objects(), 0);
}
