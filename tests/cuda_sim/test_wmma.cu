/* Tensor cores: products in each type and layout, and each rule of wmma.cpp. */
#include <algorithm>

#include <mma.h>

#include "cuda_sim/rig.h"

using namespace nvcuda::wmma;

namespace {

constexpr int SIDE = 16, COUNT = SIDE * SIDE;

using Sums = fragment<accumulator, SIDE, SIDE, SIDE, float>;

template <typename T> std::vector<T> whole_numbers(int period) {
    std::vector<T> numbers(COUNT);
    for (int i = 0; i < COUNT; i++)
        numbers[i] = T(float(i % period - 3));
    return numbers;
}

} // namespace

/* c' += a b', of SIDE by SIDE matrices. */
template <typename T, typename Stored, int depth>
WF_KERNEL(multiply, 32, float *c, const Stored *a, const Stored *b) {
    fragment<matrix_a, SIDE, SIDE, depth, T, row_major> left;
    fragment<matrix_b, SIDE, SIDE, depth, T, col_major> right;
    fragment<accumulator, SIDE, SIDE, depth, float> sums;
    load_matrix_sync(sums, c, SIDE, mem_col_major);
    for (int k = 0; k < SIDE; k += depth) {
        load_matrix_sync(left, a + k, SIDE);
        load_matrix_sync(right, b + k, SIDE);
        mma_sync(sums, left, right, sums);
    }
    store_matrix_sync(c, sums, SIDE, mem_col_major);
}

template <typename T, typename Stored, int depth> static void check_product() {
    const auto a = whole_numbers<Stored>(7), b = whole_numbers<Stored>(11);
    std::vector<float> expected = whole_numbers<float>(5);
    float *c = upload(expected);
    for (int i = 0; i < COUNT; i++)
        for (int k = 0; k < SIDE; k++)
            expected[i] += float(a[i % SIDE * SIDE + k]) * float(b[i / SIDE * SIDE + k]);
    const int64_t before = wf_sim_fragment_products();
    ASSERT_CUDA(run(multiply<T, Stored, depth>, {1, 32}, c, upload(a), upload(b)));
    ck_assert(download(c, COUNT) == expected);
    ck_assert_int_eq(wf_sim_fragment_products() - before, SIDE / depth);
}

TEST(fragments_multiply_in_each_type) {
    check_product<__half, __half, 16>();
    check_product<__nv_bfloat16, __nv_bfloat16, 16>();
    check_product<precision::tf32, float, 8>();
}

TEST(bf16_and_tf32_start_at_sm_80) {
    const char *report = "before sm_80";
    wf_sim_set_capability(75);
    check_product<__half, __half, 16>();
    assert_reported(report, check_product<__nv_bfloat16, __nv_bfloat16, 16>);
    assert_reported(report, check_product<precision::tf32, float, 8>);
    wf_sim_set_capability(80);
}

TEST(tf32_operands_must_be_rounded) {
    ck_assert(__float_to_tf32(4097) == 4096 && __float_to_tf32(-4098) == -4100);
    ck_assert(isnan(__float_to_tf32(NAN)) && isinf(__float_to_tf32(INFINITY)));
    float *c = upload(std::vector<float>(COUNT)), *a = upload(std::vector<float>(COUNT, 4097));
    assert_reported("has not rounded", [&] {
        run(multiply<precision::tf32, float, 8>, {1, 32}, c, a, a);
    });
}

WF_KERNEL(show_lanes, 32, float *held, const float *matrix) {
    Sums sums;
    load_matrix_sync(sums, matrix, SIDE, mem_row_major);
    for (int i = 0; i < sums.num_elements; i++)
        held[threadIdx.x * sums.num_elements + i] = sums.x[i];
}

/* On every GPU so far a lane holds neighbours in pairs, which a kernel must not rely on. */
TEST(the_layout_of_a_fragment_cannot_be_guessed) {
    const std::vector<float> matrix = whole_numbers<float>(COUNT);
    float *shown = device_array<float>(COUNT);
    ASSERT_CUDA(run(show_lanes, {1, 32}, shown, upload(matrix)));
    const std::vector<float> held = download(shown, COUNT);
    ck_assert(std::is_permutation(held.begin(), held.end(), matrix.begin()));
    int pairs_in_a_row = 0;
    for (int i = 0; i < COUNT; i += 2)
        pairs_in_a_row += int(held[i] + 3) / SIDE == int(held[i + 1] + 3) / SIDE;
    ck_assert_int_lt(pairs_in_a_row, COUNT / 8);
}

enum Mistake {
    MISALIGNED,
    MISALIGNED_STRIDE,
    OVERLAPPING,
    OWN_ADDRESS,
    OWN_STRIDE,
    HALF_A_WARP,
    TWO_CALLS,
    AT_A_BARRIER,
    PAST_THE_END,
    NO_BARRIER_BEFORE,
    NO_BARRIER_AFTER,
    NONE
};

WF_KERNEL(pass_through_fragment, 32, float *result, Mistake mistake) {
    constexpr int PITCH = 24;
    alignas(32) __shared__ float tile[2 * SIDE * PITCH];
    const int lane = (int)threadIdx.x, is_odd = lane % 2;
    for (int i = lane; i < 2 * SIDE * PITCH; i += 32)
        tile[i] = 1;
    if (mistake != NO_BARRIER_BEFORE)
        __syncwarp();
    if (mistake == HALF_A_WARP && is_odd)
        return;
    const int offset = mistake == MISALIGNED ? 4 : mistake == OWN_ADDRESS ? 8 * is_odd : 0;
    const int stride = mistake == MISALIGNED_STRIDE      ? 20
                       : mistake == OVERLAPPING          ? 8
                       : mistake == OWN_STRIDE && is_odd ? SIDE
                                                         : PITCH;
    Sums sums;
    if (mistake == TWO_CALLS && is_odd)
        load_matrix_sync(sums, tile, PITCH, mem_row_major);
    else if (mistake == AT_A_BARRIER && is_odd)
        __syncthreads();
    else
        load_matrix_sync(sums, tile + offset, stride, mem_row_major);
    store_matrix_sync(result, sums, mistake == PAST_THE_END ? PITCH : SIDE, mem_row_major);
    if (mistake != NO_BARRIER_AFTER)
        __syncwarp();
    result[lane] += 1;
}

TEST(each_misuse_of_a_fragment_is_reported) {
    static const char *const reports[NONE] = {
        "multiple of 32 bytes", "misaligned",      "overlap",
        "another address",      "another address", "without its whole warp",
        "another wmma call",    "deadlocks",       "outside any allocation",
        "races with",           "races with"};
    float *result = device_array<float>(COUNT);
    ASSERT_CUDA(run(pass_through_fragment, {1, 32}, result, NONE));
    ck_assert(download(result, COUNT)[0] == 2);
    for (int i = 0; i < NONE; i++)
        assert_reported(reports[i], [&] {
            run(pass_through_fragment, {1, 32}, result, Mistake(i));
        });
}
