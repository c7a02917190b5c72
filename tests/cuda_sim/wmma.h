/* What toolkit/mma.h calls in the simulator. */
#ifndef WF_TESTS_CUDA_SIM_WMMA_H
#define WF_TESTS_CUDA_SIM_WMMA_H

#include <cstdint>

namespace wf_sim {

enum class Role : uint8_t { left, right, sum };
enum class Number : uint8_t { f16, bf16, tf32, f32 };

struct FragmentType {
    Role role;
    Number number;
    uint8_t depth; /* of the product */
    bool by_columns;

    /* As in the toolkit's header. So a warp holds each element of an f16 matrix twice. */
    constexpr int per_lane() const {
        return number == Number::f16 ? 16 : number == Number::tf32 ? 4 : 8;
    }
};

/* A fragment's matrix in memory. */
struct StoredMatrix {
    const void *first;
    unsigned stride; /* in elements */
    bool by_columns;
};

struct ProductTypes {
    FragmentType left, right, sum;
};

/* One lane's elements. */
struct ProductElements {
    const void *left, *right;
    const float *addend;
    float *result;
};

/* Each of these waits for the whole warp, which must call it from the same `line`. */
void load_fragment(int line, FragmentType type, void *elements, StoredMatrix from);
void store_fragment(int line, FragmentType type, const void *elements, StoredMatrix to);
void multiply_fragments(int line, ProductTypes types, ProductElements elements);

float round_to_tf32(float number);

} // namespace wf_sim

#endif
