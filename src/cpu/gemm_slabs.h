/* A block of a matrix product whose c is f32 or f64, cut up for the caches. */
#ifndef WF_CPU_GEMM_SLABS_H
#define WF_CPU_GEMM_SLABS_H

#include <stdatomic.h>

#include "cpu/gemm.h"

enum {
    WF_BAND_ROWS = 48,          /* a multiple of each tile's height, and of a vector */
    WF_MOST_DEPTH_BYTES = 2048, /* of a row of a, in one slab */
    WF_BAND_ROW_BYTES = WF_MOST_DEPTH_BYTES + 64,
    WF_MOST_BLOCK_BYTES = 512 << 10
};

/* The scratch begins with a packed band of a, and then a packed block of b. */
typedef struct wf_gemm_scratch {
    char a_band[WF_BAND_ROWS * WF_BAND_ROW_BYTES];
    char b_block[];
} wf_gemm_scratch;

/* Steps [start, start + depth) of the sums of a block of c. */
typedef struct wf_slab {
    wf_block block;
    int64_t start, depth;
} wf_slab;

/* What a thread has not yet started of its part, for threads that have finished theirs. A range
 * holds its first index times 2^32, plus its end. Both ranges must be zero to begin with, and m and
 * n at most INT32_MAX. */
typedef struct wf_leftovers {
    _Alignas(64) _Atomic uint64_t columns;
    _Atomic uint64_t rows; /* of `last_slab` */
    wf_slab last_slab;
} wf_leftovers;

/* k is at least 1. `leftovers` may be NULL. */
void wf_multiply_in_slabs(const wf_cpu *cpu, const wf_product *product, wf_block part,
                          wf_leftovers *leftovers);

/* Does some of what another thread has left of its part. It never waits. */
void wf_multiply_leftovers(const wf_cpu *cpu, const wf_product *product, wf_block part,
                           wf_leftovers *leftovers);

/* The whole product in one call of the tiles, which costs far less to set up. It returns false, and
 * does nothing, unless the product is small and both operands can be read where they lie. */
bool wf_multiply_at_once(const wf_cpu *cpu, const wf_product *product);

/* Calls the product's epilogue, if it has one, with the scratch that the product does not use. */
void wf_finish_block(const wf_cpu *cpu, const wf_product *product, wf_block block);

/* The length of near-equal pieces of at most `most`, in whole units. */
static inline int64_t wf_even_piece(int64_t length, int64_t most, int64_t unit) {
    return length <= most ? length
                          : wf_round_up(wf_divide_up(length, wf_divide_up(length, most)), unit);
}

/* The size of what a product of floats keeps its sums in. */
static inline int64_t wf_sum_bytes(const wf_product *product) {
    return product->c_dtype == WEFT_F64 ? 8 : 4;
}

static inline size_t wf_own_scratch_bytes(const wf_cpu *cpu) {
    return (size_t)wf_min((int64_t)cpu->scratch_bytes, WF_GEMM_SCRATCH_BYTES);
}

#endif
