/* The device functions that kernels share. */
#include "cuda/collective.cuh"
#include "cuda/launch.cuh"
#include "cuda/strided.cuh"
#include "cuda_sim/rig.h"

namespace {

struct Span {
    int first, last, count;
};

struct Join {
    WF_DEVICE Span operator()(Span a, Span b) const {
        return {min(a.first, b.first), max(a.last, b.last), a.count + b.count};
    }
};

WF_KERNEL(reduce_groups, 256, Span *spans, double *sums, int width) {
    const int thread = (int)threadIdx.x;
    Span span = {thread, thread, 1};
    span = wf::group_reduce(span, Join(), width);
    spans[thread] = wf::group_reduce(span, Join(), width);
    sums[thread] = wf::block_reduce((double)thread, wf::Sum());
}

WF_KERNEL(find_extremes, 64, float *extremes, const float *x) {
    const float most = wf::block_reduce(x[threadIdx.x], wf::Max());
    const float least = wf::block_reduce(x[threadIdx.x], wf::Min());
    if (threadIdx.x == 40) {
        extremes[0] = most;
        extremes[1] = least;
    }
}

template <typename T> WF_KERNEL(double_pack, 1, T *y, const T *x, int offset) {
    wf::Pack<T> pack = wf::load_pack<wf::PACK<T>>(x, offset);
    for (auto &item : pack.items)
        item *= 2;
    wf::store_pack(y, 0, pack);
}

template <typename T> void check_packs() {
    constexpr int N = wf::PACK<T>;
    std::vector<T> host;
    for (int i = 0; i < 2 * N; i++)
        host.push_back(T(i));
    T *x = upload(host), *y = device_array<T>(N);
    ASSERT_CUDA(run(double_pack<T>, {1, 1}, y, x, N));
    for (int i = 0; i < N; i++)
        ck_assert((double)download(y, N)[i] == 2 * (N + i));
    ck_assert(wf::fits_packs<T>(N, x, y) && !wf::fits_packs<T>(N + 1, x, y));
    ck_assert(!wf::fits_packs<T>(N, x, y + 1));
    assert_reported("misaligned", [=] { run(double_pack<T>, {1, 1}, y, x, 1); });
}

WF_KERNEL(locate, 1, int64_t *offsets, wf_loop loop, int64_t index) {
    const wf::Offsets<2> at = wf::offsets_of<2>(loop, index);
    offsets[0] = at[0];
    offsets[1] = at[1];
}

WF_KERNEL(fail_everywhere, 64, wf::FaultReporter report) {
    report(WF_BAD_LABEL, wf::grid_thread(), -wf::grid_thread(), 10);
}

} // namespace

REPEATED_TEST(groups_reduce_apart_and_every_thread_gets_the_result, 9) {
    const int width = 1 << _i;
    Span *spans = device_array<Span>(256);
    double *sums = device_array<double>(256);
    ASSERT_CUDA(run(reduce_groups, {1, 256}, spans, sums, width));
    const std::vector<Span> found = download(spans, 256);
    for (int thread = 0; thread < 256; thread++) {
        ck_assert_int_eq(found[thread].first, thread / width * width);
        ck_assert_int_eq(found[thread].last, thread / width * width + width - 1);
        ck_assert_int_eq(found[thread].count, width * width);
    }
    ck_assert(download(sums, 256) == std::vector<double>(256, 255 * 128));
}

TEST(extremes_keep_nan) {
    std::vector<float> x(64, 1);
    x[3] = 5;
    x[60] = -2;
    float *extremes = device_array<float>(2);
    ASSERT_CUDA(run(find_extremes, {1, 64}, extremes, upload(x)));
    ck_assert(download(extremes, 2) == std::vector<float>({5, -2}));
    x[33] = NAN;
    ASSERT_CUDA(run(find_extremes, {1, 64}, extremes, upload(x)));
    ck_assert(isnan(download(extremes, 2)[0]) && isnan(download(extremes, 2)[1]));
}

TEST(packs_move_128_aligned_bits) {
    check_packs<float>();
    check_packs<double>();
    check_packs<wf::f16>();
    check_packs<wf::bf16>();
}

TEST(offsets_pass_32_bits) {
    const int64_t rows = INT64_C(1) << 31;
    const wf_loop loop = {2, 2, rows * 5, {rows, 5}, {{1, rows}, {-7, 0}}};
    int64_t *offsets = device_array<int64_t>(2);
    for (const int64_t row : {INT64_C(2), rows - 1}) {
        ASSERT_CUDA(run(locate, {1, 1}, offsets, loop, row * 5 + 3));
        ck_assert(download(offsets, 2) == std::vector<int64_t>({row + 3 * rows, -7 * row}));
    }
}

TEST(one_whole_fault_report_is_kept) {
    wf_fault *fault = upload<wf_fault>({{}});
    ASSERT_CUDA(run(fail_everywhere, {3, 64}, wf::FaultReporter{fault, 4}));
    ASSERT_CUDA(run(fail_everywhere, {3, 64}, wf::FaultReporter{fault, 5}));
    const wf_fault found = download(fault, 1)[0];
    ck_assert(found.kind == WF_BAD_LABEL && found.node == 4 && found.limit == 10);
    ck_assert_int_eq(found.value, -found.position);
}
