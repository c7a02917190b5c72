/* nvcuda::wmma for the simulator. The toolkit's <mma.h> is empty for a host compiler, so this file
 * comes before it on the include path. It has the fragments that Weft uses: 16 by 16 sums in f32,
 * of products of f16, bf16 or TF32. wmma.cpp has the rules. */
#ifndef WF_TESTS_CUDA_SIM_TOOLKIT_MMA_H
#define WF_TESTS_CUDA_SIM_TOOLKIT_MMA_H

#include <type_traits>

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "cuda_sim/wmma.h"

namespace nvcuda::wmma {

struct matrix_a;
struct matrix_b;
struct accumulator;
struct row_major;
struct col_major;

namespace precision {
struct tf32;
}

enum layout_t { mem_row_major, mem_col_major };

template <typename Use, int m, int n, int k, typename T, typename Layout = void> struct fragment {
    static constexpr bool is_sum = std::is_same_v<Use, accumulator>;
    static constexpr bool is_tf32 = std::is_same_v<T, precision::tf32>;
    static constexpr bool is_f16 = std::is_same_v<T, __half>;
    static_assert(m == 16 && n == 16, "the simulator has no other shapes");
    static_assert(is_sum == std::is_same_v<T, float>, "sums are f32, and operands are not");
    static_assert(is_sum == std::is_void_v<Layout>, "operands have a layout, and sums have none");
    static_assert(is_sum ? k == 8 || k == 16 : k == (is_tf32 ? 8 : 16), "the depth suits the type");

    static constexpr wf_sim::FragmentType type = {is_sum ? wf_sim::Role::sum
                                                  : std::is_same_v<Use, matrix_a>
                                                      ? wf_sim::Role::left
                                                      : wf_sim::Role::right,
                                                  is_sum    ? wf_sim::Number::f32
                                                  : is_tf32 ? wf_sim::Number::tf32
                                                  : is_f16  ? wf_sim::Number::f16
                                                            : wf_sim::Number::bf16,
                                                  k, std::is_same_v<Layout, col_major>};

    using storage_element_type = std::conditional_t<is_tf32, float, T>;
    enum { num_elements = type.per_lane(), num_storage_elements = num_elements };
    storage_element_type x[num_elements];
};

template <typename Fragment>
void fill_fragment(Fragment &fragment, const typename Fragment::storage_element_type &value) {
    for (auto &element : fragment.x)
        element = value;
}

template <typename Fragment>
void load_matrix_sync(Fragment &operand, const typename Fragment::storage_element_type *first,
                      unsigned stride, int line = __builtin_LINE()) {
    static_assert(!Fragment::is_sum, "loading sums takes a layout");
    wf_sim::load_fragment(line, Fragment::type, operand.x,
                          {first, stride, Fragment::type.by_columns});
}

template <int k>
void load_matrix_sync(fragment<accumulator, 16, 16, k, float> &sums, const float *first,
                      unsigned stride, layout_t layout, int line = __builtin_LINE()) {
    wf_sim::load_fragment(line, sums.type, sums.x, {first, stride, layout == mem_col_major});
}

template <int k>
void store_matrix_sync(float *first, const fragment<accumulator, 16, 16, k, float> &sums,
                       unsigned stride, layout_t layout, int line = __builtin_LINE()) {
    wf_sim::store_fragment(line, sums.type, sums.x, {first, stride, layout == mem_col_major});
}

/* d = a b + c */
template <int k, typename T, typename LeftLayout, typename RightLayout>
void mma_sync(fragment<accumulator, 16, 16, k, float> &d,
              const fragment<matrix_a, 16, 16, k, T, LeftLayout> &a,
              const fragment<matrix_b, 16, 16, k, T, RightLayout> &b,
              const fragment<accumulator, 16, 16, k, float> &c, int line = __builtin_LINE()) {
    wf_sim::multiply_fragments(line, {a.type, b.type, c.type}, {a.x, b.x, c.x, d.x});
}

inline float __float_to_tf32(float number) {
    return wf_sim::round_to_tf32(number);
}

} // namespace nvcuda::wmma

#endif
