/* Correct kernels run, and each planted fault in one is caught. */
#include "cuda_sim/rig.h"

namespace {

enum class Barrier { none, warp, block };

WF_KERNEL(reverse, 64, int *out, Barrier barrier) {
    __shared__ int staged[64];
    staged[threadIdx.x] = -1;
    __syncthreads();
    staged[threadIdx.x] = (int)(blockIdx.x * blockDim.x + threadIdx.x);
    if (barrier == Barrier::block)
        __syncthreads();
    if (barrier == Barrier::warp)
        __syncwarp();
    out[blockIdx.x * blockDim.x + threadIdx.x] = staged[blockDim.x - 1 - threadIdx.x];
}

WF_KERNEL(exchange, 64, int *out) {
    const int lane = (int)threadIdx.x % 32;
    int *own = out + threadIdx.x * 7;
    own[0] = __shfl_sync(~0u, lane, 3, 8);
    own[1] = __shfl_up_sync(~0u, lane, 2, 16);
    own[2] = __shfl_down_sync(~0u, lane, 2, 16);
    own[3] = (int)__shfl_xor_sync(~0u, (double)lane, 5);
    own[4] = (int)__ballot_sync(lane < 16 ? 0xffff : 0xffff0000, lane % 16 == 1);
    own[5] = __any_sync(~0u, lane == 7) + 2 * __all_sync(~0u, lane != 7);
    own[6] = __syncthreads_count(lane < 5);
}

WF_KERNEL(shuffle_in_branch, 32, int *out, bool others_wait) {
    if (threadIdx.x < 16)
        out[threadIdx.x] = __shfl_xor_sync(~0u, 1, 16);
    if (others_wait)
        __syncthreads();
}

WF_KERNEL(barrier_in_branch, 64, int *out) {
    if (threadIdx.x < 32) {
        __syncthreads();
    } else {
        __syncthreads();
        out[threadIdx.x] = 1;
    }
}

WF_KERNEL(number, 128, int *out) {
    out[blockIdx.x * blockDim.x + threadIdx.x] = (int)threadIdx.x;
}

WF_KERNEL(load_vector, 1, float4 *out, const float *in) {
    *out = *reinterpret_cast<const float4 *>(in);
}

/* Reads the copy before the wait, and after it. */
WF_KERNEL(copy_directly, 1, int *out, const int *in, bool waits) {
    alignas(16) __shared__ int staged[4];
    wf_sim::start_direct_copy(staged, in);
    out[0] = staged[3];
    if (waits)
        wf_sim::await_packs();
    out[1] = staged[3];
}

WF_KERNEL(count, 64, float *total, bool atomically) {
    if (atomically)
        atomicAdd(total, 1.0f);
    else if (threadIdx.x == 0)
        *total += 1.0f;
}

/* Each block stores a number, and the last to end adds them up. */
WF_KERNEL(add_in_last_block, 1, int *numbers, unsigned *counter, bool fences_first,
          bool fences_after) {
    numbers[blockIdx.x] = (int)blockIdx.x;
    if (fences_first)
        __threadfence();
    if (atomicInc(counter, gridDim.x - 1) != gridDim.x - 1)
        return;
    if (fences_after)
        __threadfence();
    int sum = 0;
    for (unsigned block = 0; block < gridDim.x; block++)
        sum += __ldcg(&numbers[block]);
    numbers[gridDim.x] = sum;
}

WF_KERNEL(use_dynamic_shared, 32, int *out, int written, int read) {
    WF_DYNAMIC_SHARED(int, staged);
    staged[written] = 7;
    __syncthreads();
    *out = staged[read];
}

WF_KERNEL(narrow, 32, __half *halves, __nv_bfloat16 *brains) {
    halves[threadIdx.x] = __float2half(2049.0f + (float)threadIdx.x);
    brains[threadIdx.x] = __float2bfloat16(257.0f + (float)threadIdx.x);
}

} // namespace

TEST(barriers_order_shared_memory) {
    int *out = device_array<int>(192);
    ASSERT_CUDA(run(reverse, {3, 64}, out, Barrier::block));
    std::vector<int> host = download(out, 192);
    for (int i = 0; i < 192; i++)
        ck_assert_int_eq(host[i], i / 64 * 64 + 63 - i % 64);
    ASSERT_CUDA(run(reverse, {1, 32}, out, Barrier::warp));
    ck_assert_int_eq(download(out, 1)[0], 31);
}

TEST(shuffles_and_votes_follow_their_widths_and_masks) {
    int *out = device_array<int>(64 * 7);
    ASSERT_CUDA(run(exchange, {1, 64}, out));
    const std::vector<int> host = download(out, 64 * 7);
    for (int thread = 0; thread < 64; thread++) {
        const int lane = thread % 32;
        const int expected[7] = {lane / 8 * 8 + 3,
                                 lane % 16 < 2 ? lane : lane - 2,
                                 lane % 16 > 13 ? lane : lane + 2,
                                 lane ^ 5,
                                 lane < 16 ? 1 << 1 : 1 << 17,
                                 1,
                                 10};
        ck_assert_mem_eq(&host[thread * 7], expected, sizeof expected);
    }
}

TEST(neighbouring_halves_round_to_even_and_do_not_race) {
    __half *halves = device_array<__half>(3);
    __nv_bfloat16 *brains = device_array<__nv_bfloat16>(3);
    ASSERT_CUDA(run(narrow, {1, 3}, halves, brains));
    ck_assert(__half2float(download(halves, 3)[2]) == 2052);
    ck_assert(__bfloat162float(download(brains, 3)[0]) == 256);
}

TEST(new_memory_is_nan) {
    ck_assert(isnan(download(device_array<float>(1), 1)[0]));
}

TEST(missing_barrier) {
    int *out = device_array<int>(64);
    assert_reported("races with another thread", [=] {
        run(reverse, {1, 64}, out, Barrier::none);
    });
    assert_reported("races with another thread", [=] {
        run(reverse, {1, 32}, out, Barrier::none);
    });
    assert_reported("races with another thread", [=] {
        run(reverse, {1, 64}, out, Barrier::warp);
    });
}

TEST(the_last_block_needs_both_fences) {
    int *numbers = device_array<int>(5);
    unsigned *counter = device_array<unsigned>(1);
    ASSERT_CUDA(cudaMemsetAsync(counter, 0, sizeof *counter, nullptr));
    ASSERT_CUDA(run(add_in_last_block, {4, 1}, numbers, counter, true, true));
    ck_assert_int_eq(download(numbers, 5)[4], 6);
    for (const bool first : {false, true})
        assert_reported("races with another block", [=] {
            run(add_in_last_block, {4, 1}, numbers, counter, first, !first);
        });
}

TEST(divergence) {
    int *out = device_array<int>(64);
    assert_reported("has exited", [=] { run(shuffle_in_branch, {1, 32}, out, false); });
    assert_reported("deadlocks", [=] { run(shuffle_in_branch, {1, 32}, out, true); });
    assert_reported("another __syncthreads", [=] { run(barrier_in_branch, {1, 64}, out); });
}

TEST(write_out_of_bounds) {
    int *out = device_array<int>(99);
    assert_reported("outside any allocation", [=] { run(number, {1, 100}, out); });
    assert_reported("outside any allocation", [=] { run(number, {1, 1}, out - 1); });
    assert_reported("outside any allocation", [=] {
        cudaFree(out);
        run(number, {1, 1}, out);
    });
}

TEST(misaligned_vector_load) {
    const float *in = upload<float>({0, 1, 2, 3, 4, 5, 6, 7});
    float4 *out = device_array<float4>(1);
    ASSERT_CUDA(run(load_vector, {1, 1}, out, in + 4));
    ck_assert(download(out, 1)[0].w == 7);
    assert_reported("misaligned", [=] { run(load_vector, {1, 1}, out, in + 2); });
}

TEST(memory_on_the_wrong_side) {
    int *out = device_array<int>(1);
    std::vector<int> host(1);
    assert_reported("the host touched device memory", [=] { (void)*(volatile int *)out; });
    assert_reported("touches host memory", [&] { run(number, {1, 1}, host.data()); });
    assert_reported("another device", [=] {
        cudaSetDevice(1);
        run(number, {1, 1}, out);
    });
}

TEST(unsynchronised_sum_across_blocks) {
    float *total = upload<float>({0});
    ASSERT_CUDA(run(count, {5, 64}, total, true));
    ck_assert(download(total, 1)[0] == 320);
    assert_reported("races with another block", [=] { run(count, {2, 64}, total, false); });
}

TEST(a_direct_copy_lands_when_its_thread_waits) {
    int *out = device_array<int>(2);
    const int *in = upload<int>({1, 2, 3, 4});
    ASSERT_CUDA(run(copy_directly, {1, 1}, out, in, true));
    ck_assert(download(out, 2) == std::vector<int>({-1, 4}));
    assert_reported("without waiting", [=] { run(copy_directly, {1, 1}, out, in, false); });
}

TEST(launch_limits) {
    int *out = device_array<int>(128);
    ck_assert_int_eq(run(number, {0, 1}, out), cudaErrorInvalidConfiguration);
    ck_assert_int_eq(run(number, {{1, 65536}, 1}, out), cudaErrorInvalidConfiguration);
    ck_assert_int_eq(run(number, {1, 1025}, out), cudaErrorInvalidConfiguration);
    ck_assert_int_eq(cudaGetLastError(), cudaErrorInvalidConfiguration);
    ASSERT_CUDA(cudaGetLastError());
}

TEST(launch_bounds) {
    int *out = device_array<int>(129);
    ASSERT_CUDA(run(number, {1, 128}, out));
    ck_assert_int_eq(run(number, {1, 129}, out), cudaErrorInvalidValue);
}

TEST(dynamic_shared_memory) {
    int *out = device_array<int>(1);
    const Grid large = {1, 1, 50 << 10};
    ck_assert_int_eq(run(use_dynamic_shared, large, out, 0, 0), cudaErrorInvalidValue);
    ASSERT_CUDA(cudaFuncSetAttribute((const void *)use_dynamic_shared,
                                     cudaFuncAttributeMaxDynamicSharedMemorySize, 50 << 10));
    ASSERT_CUDA(run(use_dynamic_shared, large, out, 12799, 12799));
    ck_assert_int_eq(download(out, 1)[0], 7);
    assert_reported("did not ask for", [=] { run(use_dynamic_shared, {1, 1, 16}, out, 4, 4); });
    assert_reported("has not written", [=] { run(use_dynamic_shared, {1, 1, 16}, out, 0, 1); });
}
