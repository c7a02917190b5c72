/* For the simulator's own tests. */
#ifndef WF_TESTS_CUDA_SIM_RIG_H
#define WF_TESTS_CUDA_SIM_RIG_H

#include <csignal>
#include <string>
#include <sys/wait.h>
#include <unistd.h>
#include <vector>

extern "C" {
#include "support/test.h"
}
#include "cuda_sim/control.h"

#define ASSERT_CUDA(call) ck_assert_int_eq((call), cudaSuccess)

/* A planted fault must be caught under each of these seeds. */
constexpr int SEEDS = 30;

template <typename T> T *device_array(size_t count) {
    T *array = nullptr;
    ASSERT_CUDA(cudaMalloc(&array, count * sizeof(T)));
    return array;
}

template <typename T> T *upload(const std::vector<T> &host) {
    T *array = device_array<T>(host.size());
    ASSERT_CUDA(cudaMemcpy(array, host.data(), host.size() * sizeof(T), cudaMemcpyHostToDevice));
    ASSERT_CUDA(cudaDeviceSynchronize());
    return array;
}

template <typename T> std::vector<T> download(const T *array, size_t count) {
    std::vector<T> host(count);
    ASSERT_CUDA(cudaDeviceSynchronize());
    ASSERT_CUDA(cudaMemcpy(host.data(), array, count * sizeof(T), cudaMemcpyDeviceToHost));
    return host;
}

inline cudaStream_t new_stream() {
    cudaStream_t stream = nullptr;
    ASSERT_CUDA(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    return stream;
}

inline void order_after(cudaStream_t later, cudaStream_t earlier) {
    cudaEvent_t event = nullptr;
    ASSERT_CUDA(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
    ASSERT_CUDA(cudaEventRecord(event, earlier));
    ASSERT_CUDA(cudaStreamWaitEvent(later, event));
    ASSERT_CUDA(cudaEventDestroy(event));
}

struct Grid {
    dim3 blocks, threads;
    size_t shared_bytes = 0;
    cudaStream_t stream = nullptr;
};

template <typename Kernel, typename... Arguments>
cudaError_t run(Kernel kernel, Grid grid, Arguments... arguments) {
    const cudaLaunchConfig_t config = {grid.blocks, grid.threads, grid.shared_bytes, grid.stream};
    return cudaLaunchKernelEx(&config, kernel, arguments...);
}

/* Runs `mistake` in a child process, which the simulator must stop with `part` in its report. */
template <typename Mistake> void assert_reported(const char *part, Mistake mistake) {
    for (int seed = 0; seed < SEEDS; seed++) {
        int ends[2], status = 0;
        ck_assert_int_eq(pipe(ends), 0);
        const pid_t child = fork();
        if (child == 0) {
            dup2(ends[1], STDERR_FILENO);
            setenv("WEFT_SIM_NO_SYMBOLS", "1", 1);
            wf_sim_set_seed((uint64_t)seed);
            mistake();
            cudaDeviceSynchronize();
            _exit(0);
        }
        close(ends[1]);
        std::string report;
        char piece[512];
        for (ssize_t count; (count = read(ends[0], piece, sizeof piece)) > 0;)
            report.append(piece, (size_t)count);
        close(ends[0]);
        waitpid(child, &status, 0);
        ck_assert_msg(WIFSIGNALED(status) && WTERMSIG(status) == SIGABRT &&
                          report.find(part) != std::string::npos,
                      "seed %d: \"%s\" lacks \"%s\"", seed, report.c_str(), part);
    }
}

#endif
