/* Element types in kernels: choosing one, converting, and moving 128 bits at a time. */
#ifndef WF_CUDA_ELEMENTS_CUH
#define WF_CUDA_ELEMENTS_CUH

#include <string.h>
#include <type_traits>

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "base/tensor.h"

#define WF_DEVICE __device__ __forceinline__

namespace wf {

using f16 = __half;
using bf16 = __nv_bfloat16;

template <typename T> constexpr bool is_half = std::is_same_v<T, f16> || std::is_same_v<T, bf16>;

/* The type that arithmetic on T is done in. */
template <typename T> using Real = std::conditional_t<is_half<T>, float, T>;

template <typename T> WF_DEVICE Real<T> widen(T element) {
    if constexpr (std::is_same_v<T, f16>)
        return __half2float(element);
    else if constexpr (std::is_same_v<T, bf16>)
        return __bfloat162float(element);
    else
        return element;
}

template <typename T> WF_DEVICE T narrow(Real<T> number) {
    if constexpr (std::is_same_v<T, f16>)
        return __float2half(number);
    else if constexpr (std::is_same_v<T, bf16>)
        return __float2bfloat16(number);
    else
        return number;
}

template <typename T> WF_DEVICE Real<T> load(const T *data, int64_t index) {
    return widen(data[index]);
}

template <typename T> WF_DEVICE void store(T *data, int64_t index, Real<T> number) {
    data[index] = narrow<T>(number);
}

/* How many elements make 128 bits. */
template <typename T> constexpr int PACK = 16 / sizeof(T);

/* N neighbouring elements, widened, in registers. A kernel that is a template of N serves aligned
 * data with N = PACK<T>, and any other with N = 1. */
template <typename T, int N = PACK<T>> struct Pack {
    Real<T> items[N];

    WF_DEVICE Real<T> &operator[](int i) {
        return items[i];
    }
    WF_DEVICE const Real<T> &operator[](int i) const {
        return items[i];
    }
};

template <typename T, int N> struct alignas(N * sizeof(T)) Stored { T items[N]; };

/* The type whose loads and stores are one instruction of this many bytes. nvcc takes a uint4
 * apart, and does not always put it together again. */
template <size_t bytes>
using Word = std::conditional_t<
    bytes == 16, __uint128_t,
    std::conditional_t<bytes == 8, uint64_t,
                       std::conditional_t<bytes == 4, uint32_t,
                                          std::conditional_t<bytes == 2, uint16_t, uint8_t>>>>;

/* data[index..index + N), whose address must be a multiple of its size. */
template <int N, typename T> WF_DEVICE Pack<T, N> load_pack(const T *data, int64_t index) {
    using Bits = Word<sizeof(Stored<T, N>)>;
    static_assert(sizeof(Bits) == sizeof(Stored<T, N>), "a pack has at most 128 bits");
    Stored<T, N> stored;
    *reinterpret_cast<Bits *>(&stored) = *reinterpret_cast<const Bits *>(data + index);
    Pack<T, N> pack;
#pragma unroll
    for (int i = 0; i < N; i++)
        pack[i] = widen(stored.items[i]);
    return pack;
}

template <int N, typename T>
WF_DEVICE void store_pack(T *data, int64_t index, const Pack<T, N> &pack) {
    using Bits = Word<sizeof(Stored<T, N>)>;
    static_assert(sizeof(Bits) == sizeof(Stored<T, N>), "a pack has at most 128 bits");
    Stored<T, N> stored;
#pragma unroll
    for (int i = 0; i < N; i++)
        stored.items[i] = narrow<T>(pack[i]);
    if constexpr (sizeof(Bits) == 16) {
        /* Read as one word, narrow items would go through local memory. */
        uint32_t words[4];
        memcpy(words, &stored, sizeof words);
        *reinterpret_cast<Bits *>(data + index) =
            (Bits)((uint64_t)words[3] << 32 | words[2]) << 64 | (uint64_t)words[1] << 32 | words[0];
    } else {
        *reinterpret_cast<Bits *>(data + index) = *reinterpret_cast<const Bits *>(&stored);
    }
}

/* ---- For launchers ---- */

/* The elements of an input or output, or NULL if it is absent. */
template <typename T> T *elements(const weft_tensor *tensor) {
    return tensor ? static_cast<T *>(tensor->data) : nullptr;
}

/* Whether rows of `width` elements, from each of these addresses on, divide into whole packs. */
template <typename T, typename... Pointers> bool fits_packs(int64_t width, Pointers... pointers) {
    return width % PACK<T> == 0 && (... && (reinterpret_cast<uintptr_t>(pointers) % 16 == 0));
}

/* Returns function(std::integral_constant<int, N>()), with N = PACK<T> if `fits` and else 1. */
template <typename T, typename Function> weft_status with_pack(bool fits, Function function) {
    return fits ? function(std::integral_constant<int, PACK<T>>())
                : function(std::integral_constant<int, 1>());
}

/* These return function(T()) for the T of `dtype`, which must be one that they name:
 *
 *     return with_float(dtype, [&](auto zero) { using T = decltype(zero); ... }); */

template <typename Function> weft_status with_f32_or_half(weft_dtype dtype, Function function) {
    return dtype == WEFT_F16    ? function(f16())
           : dtype == WEFT_BF16 ? function(bf16())
                                : function(float());
}

template <typename Function> weft_status with_float(weft_dtype dtype, Function function) {
    return dtype == WEFT_F64 ? function(double()) : with_f32_or_half(dtype, function);
}

/* i32 or i64. */
template <typename Function> weft_status with_index(weft_dtype dtype, Function function) {
    return dtype == WEFT_I32 ? function(int32_t()) : function(int64_t());
}

/* Any type; i8, u8 and bool are all uint8_t. */
template <typename Function> weft_status with_dtype(weft_dtype dtype, Function function) {
    return wf_is_float(dtype)           ? with_float(dtype, function)
           : wf_dtype_bytes(dtype) == 1 ? function(uint8_t())
                                        : with_index(dtype, function);
}

/* Any type, as an unsigned integer of its size: for kernels that only move elements. */
template <typename Function> weft_status with_bits(weft_dtype dtype, Function function) {
    const int64_t bytes = wf_dtype_bytes(dtype);
    return bytes == 8   ? function(uint64_t())
           : bytes == 4 ? function(uint32_t())
           : bytes == 2 ? function(uint16_t())
                        : function(uint8_t());
}

} // namespace wf

#endif
