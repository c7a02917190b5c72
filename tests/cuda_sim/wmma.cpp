/* Tensor cores. These rules are from the CUDA programming guide's "Warp matrix functions" and the
 * PTX manual's "Matrix storage for WMMA". Breaking one is undefined on a GPU, and reported here.
 *
 * 1. All 32 lanes of a warp make each call together, with the same address, stride and types.
 * 2. A matrix starts at a multiple of 32 bytes. The guide asks for a stride that is a multiple of
 *    16 bytes, but PTX for a multiple of a lane's share, which is 32 bytes for f16 and for sums.
 * 3. Which lane holds which element is unspecified. Here each type of fragment has a shuffle of its
 *    own, so a kernel that assumes any layout gets wrong numbers.
 * 4. A call orders no other access to memory, so it takes the place of no __syncwarp().
 * 5. TF32 operands have been rounded by __float_to_tf32().
 * 6. bf16 and TF32 start at sm_80. */
#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <random>

#include <cuda_fp16.h>

#include "cuda_sim/sim.h"
#include "cuda_sim/wmma.h"

extern uint3 thread_index asm("threadIdx");
extern dim3 block_size asm("blockDim");

/* races.cpp checks both sides of this copy. */
extern "C" void *__wrap_memcpy(void *to, const void *from, size_t bytes);

namespace wf_sim {
namespace {

constexpr int SIDE = 16, MOST_ELEMENTS = SIDE * SIDE;
constexpr uint32_t BITS_THAT_TF32_LACKS = 0x1fff;

int64_t products;

/* ---- The elements of a fragment ---- */

int columns_of(FragmentType type) {
    return type.role == Role::left ? type.depth : SIDE;
}

int count_of(FragmentType type) {
    return SIDE * (type.role == Role::sum ? SIDE : type.depth);
}

size_t element_bytes(FragmentType type) {
    return type.number == Number::f16 || type.number == Number::bf16 ? 2 : 4;
}

/* A different number below 64 for each type. */
int number_of(FragmentType type) {
    return (((int)type.role * 4 + (int)type.number) * 2 + (type.depth == SIDE)) * 2 +
           type.by_columns;
}

/* For each of a lane's elements, its place in the matrix, counting along the rows. */
const uint8_t *places_of(FragmentType type, int lane) {
    static std::vector<uint8_t> shuffles[64];
    std::vector<uint8_t> &places = shuffles[number_of(type)];
    if (places.empty()) {
        places.resize((size_t)count_of(type));
        std::iota(places.begin(), places.end(), 0);
        std::shuffle(places.begin(), places.end(), std::mt19937((unsigned)number_of(type)));
    }
    return &places[(size_t)(lane * type.per_lane() % count_of(type))];
}

float widen(Number number, const void *elements, int i) {
    if (number == Number::f16)
        return __half2float(static_cast<const __half *>(elements)[i]);
    const uint32_t bits = number == Number::bf16
                              ? (uint32_t) static_cast<const uint16_t *>(elements)[i] << 16
                              : static_cast<const uint32_t *>(elements)[i];
    float value;
    memcpy(&value, &bits, sizeof value);
    if (number == Number::tf32 && (bits & BITS_THAT_TF32_LACKS))
        report_in_kernel("multiplies a TF32 fragment that __float_to_tf32() has not rounded");
    return value;
}

/* ---- Meeting the warp ---- */

enum class Function { load, store, multiply };

struct Call {
    Function function;
    int line;
    FragmentType type;
    StoredMatrix matrix;
};

struct Warp {
    int arrived;
    Call first;
    ProductElements lanes[WARP];
};

Warp &running_warp() {
    static Warp warps[MAX_BLOCK_THREADS / WARP];
    const uint3 at = thread_index;
    return warps[((at.z * block_size.y + at.y) * block_size.x + at.x) / WARP];
}

/* Returns whether this lane is the last of its warp to arrive. */
bool arrive(const Call &call) {
    Warp &warp = running_warp();
    if (warp.arrived == 0)
        warp.first = call;
    const Call &first = warp.first;
    if (call.function != first.function || call.line != first.line ||
        number_of(call.type) != number_of(first.type))
        report_in_kernel("diverges from its warp, which waits at another wmma call");
    if (call.matrix.first != first.matrix.first || call.matrix.stride != first.matrix.stride ||
        call.matrix.by_columns != first.matrix.by_columns)
        report_in_kernel("gives a wmma call another address, stride or layout than its warp does");
    warp.arrived = (warp.arrived + 1) % WARP;
    return warp.arrived == 0;
}

/* A vote, since that waits without ordering memory. */
void await_warp() {
    if (warp_meeting(Meeting::vote, ~0u, 1, 0) != ~0u)
        report_in_kernel("makes a wmma call without its whole warp");
}

void check_architecture(Number number) {
    if (compute_capability() < 80 && (number == Number::bf16 || number == Number::tf32))
        report_in_kernel("uses a bf16 or TF32 fragment before sm_80");
}

/* Calls copy(offset in the lane's elements, offset in memory, size), all in bytes, for each. */
template <typename Copy> void move_elements(const Call &call, Copy copy) {
    const FragmentType type = call.type;
    const StoredMatrix &matrix = call.matrix;
    const size_t bytes = element_bytes(type), stride = matrix.stride * bytes;
    const int columns = columns_of(type);
    check_architecture(type.number);
    if ((uintptr_t)matrix.first % 32)
        report_in_kernel("gives a wmma call an address that is not a multiple of 32 bytes");
    if (stride % ((size_t)type.per_lane() * bytes))
        report_in_kernel("gives a wmma call a stride that leaves rows or columns misaligned");
    if ((int)matrix.stride < (matrix.by_columns ? count_of(type) / columns : columns))
        report_in_kernel("gives a wmma call a stride that makes rows or columns overlap");
    arrive(call);
    await_warp();
    const uint8_t *places = places_of(type, lane());
    for (int i = 0; i < type.per_lane(); i++) {
        const size_t row = places[i] / columns, column = places[i] % columns;
        copy(i * bytes,
             matrix.by_columns ? column * stride + row * bytes : row * stride + column * bytes,
             bytes);
    }
}

/* ---- Products ---- */

void gather(float *matrix, FragmentType type, int lane, const void *elements) {
    const uint8_t *places = places_of(type, lane);
    for (int i = 0; i < type.per_lane(); i++)
        matrix[places[i]] = widen(type.number, elements, i);
}

void multiply_for_warp(const ProductTypes &types, const ProductElements *lanes) {
    float a[MOST_ELEMENTS], b[MOST_ELEMENTS], c[MOST_ELEMENTS];
    for (int lane = 0; lane < WARP; lane++) {
        gather(a, types.left, lane, lanes[lane].left);
        gather(b, types.right, lane, lanes[lane].right);
        gather(c, types.sum, lane, lanes[lane].addend);
    }
    const int depth = types.sum.depth;
    for (int i = 0; i < SIDE; i++)
        for (int k = 0; k < depth; k++)
            for (int j = 0; j < SIDE; j++)
                c[i * SIDE + j] += a[i * depth + k] * b[k * SIDE + j];
    for (int lane = 0; lane < WARP; lane++) {
        const uint8_t *places = places_of(types.sum, lane);
        for (int i = 0; i < types.sum.per_lane(); i++)
            lanes[lane].result[i] = c[places[i]];
    }
    products++;
}

} // namespace

void load_fragment(int line, FragmentType type, void *elements, StoredMatrix from) {
    move_elements({Function::load, line, type, from}, [&](size_t own, size_t stored, size_t bytes) {
        __wrap_memcpy((char *)elements + own, (const char *)from.first + stored, bytes);
    });
}

void store_fragment(int line, FragmentType type, const void *elements, StoredMatrix to) {
    move_elements({Function::store, line, type, to}, [&](size_t own, size_t stored, size_t bytes) {
        __wrap_memcpy((char *)to.first + stored, (const char *)elements + own, bytes);
    });
}

/* The last lane to arrive computes for all, whose elements wait on their stacks. */
void multiply_fragments(int line, ProductTypes types, ProductElements elements) {
    check_architecture(types.left.number);
    running_warp().lanes[lane()] = elements;
    if (arrive({Function::multiply, line, types.left, {}}))
        multiply_for_warp(types, running_warp().lanes);
    await_warp();
}

/* To nearest, with ties away from zero. */
float round_to_tf32(float number) {
    uint32_t bits;
    memcpy(&bits, &number, sizeof bits);
    bits = std::isnan(number) ? 0x7fffffff : bits + (BITS_THAT_TF32_LACKS + 1) / 2;
    bits &= ~BITS_THAT_TF32_LACKS;
    memcpy(&number, &bits, sizeof number);
    return number;
}

} // namespace wf_sim

int64_t wf_sim_fragment_products(void) {
    const auto held = wf_sim::lock();
    return wf_sim::products;
}
