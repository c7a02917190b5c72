/* Included ahead of each .cu file, to compile it as host C++ against the toolkit's own headers.
 * An intrinsic that is missing here fails to compile: add it when a kernel needs it. */
#ifndef WF_TESTS_CUDA_SIM_DEVICE_CODE_H
#define WF_TESTS_CUDA_SIM_DEVICE_CODE_H

#include <math.h>
#include <string.h>
#include <type_traits>

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>
#include <device_launch_parameters.h>

#include "cuda_sim/kernel_abi.h"

/* Blocks run one after another, so one copy of a shared variable serves them all. */
#undef __shared__
#define __shared__ static
#define WF_DYNAMIC_SHARED(type, name) type *const name = (type *)wf_sim::dynamic_shared()

/* No host attribute can carry a launch bound to the launch, so it goes in the kernel's type. */
#undef __launch_bounds__
#define WF_KERNEL(name, threads, ...) static void name(wf_sim::Bound<(threads)>, __VA_ARGS__)

/* The toolkit's template erases the types that are needed to call the kernel. */
#define cudaLaunchKernelEx wf_sim::launch_typed

#define WF_SIM_UNOBSERVED __attribute__((no_sanitize("thread"), noinline))

namespace wf_sim {

template <int threads> struct Bound {};

template <int threads, typename... Parameters, typename... Arguments>
cudaError_t launch_typed(const cudaLaunchConfig_t *config,
                         void (*kernel)(Bound<threads>, Parameters...), Arguments &&...arguments) {
    const auto bind = [kernel](Parameters... values) {
        return [=] { kernel(Bound<threads>(), values...); };
    };
    const auto bound = bind(arguments...);
    const auto call = [](const void *copy) { (*static_cast<decltype(&bound)>(copy))(); };
    return launch(*config, {(const void *)kernel, threads, call, &bound, sizeof bound});
}

template <typename To, typename From> inline To same_bits(From from) {
    To to{};
    memcpy((void *)&to, &from, sizeof(To) < sizeof(From) ? sizeof(To) : sizeof(From));
    return to;
}

template <typename T> inline T shuffle(unsigned mask, T value, int source) {
    static_assert(sizeof(T) <= 8 && !std::is_aggregate_v<T>, "CUDA shuffles scalars only");
    return same_bits<T>(warp_meeting(Meeting::shuffle, mask, same_bits<uint64_t>(value), source));
}

template <typename T, typename Update> WF_SIM_UNOBSERVED T atomic(T *address, Update update) {
    atomic_access(address, sizeof(T));
    const T old = *address;
    *address = update(old);
    return old;
}

/* cp.async may land at any time until the thread waits. So the place is overwritten with NaNs at
 * once, and gets its contents only then. */
inline void start_direct_copy(void *to, const void *from) {
    *static_cast<__uint128_t *>(to) = ~(__uint128_t)0;
    push_direct_copy({static_cast<__uint128_t *>(to), static_cast<const __uint128_t *>(from)});
}

inline void await_packs() {
    for (DirectCopy copy = pop_direct_copy(); copy.to; copy = pop_direct_copy())
        *copy.to = *copy.from;
}

template <typename T, typename... Allowed>
using OneOf = std::enable_if_t<(std::is_same_v<T, Allowed> || ...), T>;
template <typename T> using AtomicWord = OneOf<T, int, unsigned, unsigned long long>;
template <typename T> using AtomicOrdered = OneOf<T, int, unsigned, long long, unsigned long long>;
template <typename T> using AtomicSum = OneOf<T, int, unsigned, unsigned long long, float, double>;

} // namespace wf_sim

#define __syncthreads() ((void)wf_sim::block_barrier(__LINE__, false))
#define __syncthreads_count(predicate) wf_sim::block_barrier(__LINE__, (predicate))
#define __syncthreads_or(predicate) (wf_sim::block_barrier(__LINE__, (predicate)) != 0)
#define __syncthreads_and(predicate) (wf_sim::block_barrier(__LINE__, !(predicate)) == 0)

inline void __syncwarp(unsigned mask = ~0u) {
    wf_sim::warp_meeting(wf_sim::Meeting::barrier, mask, 0, 0);
}
inline unsigned __ballot_sync(unsigned mask, int predicate) {
    return (unsigned)wf_sim::warp_meeting(wf_sim::Meeting::vote, mask, predicate != 0, 0);
}
inline int __any_sync(unsigned mask, int predicate) {
    return __ballot_sync(mask, predicate) != 0;
}
inline int __all_sync(unsigned mask, int predicate) {
    return __ballot_sync(mask, !predicate) == 0;
}

template <typename T> inline T __shfl_sync(unsigned mask, T value, int source, int width = 32) {
    return wf_sim::shuffle(mask, value, (wf_sim::lane() & -width) + (source & (width - 1)));
}
template <typename T> inline T __shfl_up_sync(unsigned mask, T value, int delta, int width = 32) {
    const int lane = wf_sim::lane();
    return wf_sim::shuffle(mask, value, lane % width >= delta ? lane - delta : lane);
}
template <typename T> inline T __shfl_down_sync(unsigned mask, T value, int delta, int width = 32) {
    const int lane = wf_sim::lane();
    return wf_sim::shuffle(mask, value, lane % width + delta < width ? lane + delta : lane);
}
template <typename T> inline T __shfl_xor_sync(unsigned mask, T value, int flip, int width = 32) {
    const int lane = wf_sim::lane(), source = lane ^ flip;
    return wf_sim::shuffle(mask, value, source <= (lane | (width - 1)) ? source : lane);
}

template <typename T> inline T atomicAdd(T *address, wf_sim::AtomicSum<T> value) {
    return wf_sim::atomic(address, [=](T old) { return old + value; });
}
template <typename T> inline T atomicMin(T *address, wf_sim::AtomicOrdered<T> value) {
    return wf_sim::atomic(address, [=](T old) { return value < old ? value : old; });
}
template <typename T> inline T atomicMax(T *address, wf_sim::AtomicOrdered<T> value) {
    return wf_sim::atomic(address, [=](T old) { return value > old ? value : old; });
}
template <typename T> inline T atomicOr(T *address, wf_sim::AtomicWord<T> value) {
    return wf_sim::atomic(address, [=](T old) { return old | value; });
}
template <typename T> inline T atomicExch(T *address, wf_sim::AtomicWord<T> value) {
    return wf_sim::atomic(address, [=](T) { return value; });
}
template <typename T>
inline T atomicCAS(T *address, wf_sim::AtomicWord<T> expected, wf_sim::AtomicWord<T> value) {
    return wf_sim::atomic(address, [=](T old) { return old == expected ? value : old; });
}

inline unsigned atomicInc(unsigned *address, unsigned last) {
    return wf_sim::atomic(address, [=](unsigned old) { return old >= last ? 0 : old + 1; });
}

inline void __threadfence() {
    wf_sim::fence();
}

template <typename T> inline T __ldcg(const T *address) {
    return *address;
}
template <typename T> inline T __ldg(const T *address) {
    return *address;
}

/* The C library declares some of these names, hence macros. */
#define __expf(x) expf(x)
#define __logf(x) logf(x)
#define __fdividef(x, y) ((float)(x) / (float)(y))
#define __frcp_rn(x) (1.0f / (float)(x))
#define __fadd_rn(x, y) ((float)(x) + (float)(y))
#define __fsub_rn(x, y) ((float)(x) - (float)(y))
#define __fmul_rn(x, y) ((float)(x) * (float)(y))
#define __dmul_rn(x, y) ((double)(x) * (double)(y))
#define __fmaf_rn(x, y, z) fmaf(x, y, z)
#define rsqrtf(x) (1.0f / sqrtf(x))
#define rsqrt(x) (1.0 / sqrt(x))
#define __popc(x) __builtin_popcount(x)
#define __ffs(x) __builtin_ffs(x)
#define __umulhi(x, y) ((unsigned)((uint64_t)(unsigned)(x) * (unsigned)(y) >> 32))
#define __float_as_int(x) wf_sim::same_bits<int, float>(x)
#define __float_as_uint(x) wf_sim::same_bits<unsigned, float>(x)
#define __int_as_float(x) wf_sim::same_bits<float, int>(x)
#define __uint_as_float(x) wf_sim::same_bits<float, unsigned>(x)

template <typename T> inline T min(T a, T b) {
    return b < a || a != a ? b : a;
}
template <typename T> inline T max(T a, T b) {
    return b > a || a != a ? b : a;
}

#endif
