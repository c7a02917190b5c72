/* The tests of this folder run on the simulator, and in scripts/gpu-check on a real GPU too. There
 * their results are checked, but not the counts that only the simulator keeps. */
#ifndef WF_TESTS_CUDA_WHERE_H
#define WF_TESTS_CUDA_WHERE_H

#include <cuda_runtime_api.h>

#include "cuda_sim/control.h"
#include "support/fixtures.h"

#ifdef WF_TEST_ON_GPU
enum { IS_SIMULATED = 0 };
#else
enum { IS_SIMULATED = 1 };
#endif

/* ASSERT_COUNT(launches, <=, 3). Both sides are evaluated wherever the test runs. */
#define ASSERT_COUNT(actual, relation, expected)                                                   \
    do {                                                                                           \
        const long long counted = (long long)(actual), wanted = (long long)(expected);             \
        ck_assert_msg(!IS_SIMULATED || counted relation wanted, "%s is %lld, and must be %s %lld", \
                      #actual, counted, #relation, wanted);                                        \
    } while (0)

/* Unless the condition holds, ends the test and reports that it was left out. */
#define REQUIRE(condition, why)                                                                    \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            test_leave_out(__func__, why);                                                         \
            return;                                                                                \
        }                                                                                          \
    } while (0)

#define REQUIRE_SIMULATOR() REQUIRE(IS_SIMULATED, "left out, since it needs the simulator")
#define REQUIRE_GPUS(count) REQUIRE(gpu_count() >= (count), "left out, since it needs two GPUs")

static inline int gpu_count(void) {
    int count = 0;
    ck_assert_int_eq(cudaGetDeviceCount(&count), cudaSuccess);
    return count;
}

#endif
