/* Seeded random products, in every layout and type, against sums in f64. */
#include "base/random.h"
#include "cpu/gemm.h"
#include "cpu/gemm_slabs.h"
#include "cpu/pool.h"

#include "base/dtype.h"
#include "base/memory.h"
#include "platform/memory.h"
#include "support/fixtures.h"

enum { THREADS = 4 };

typedef struct dice {
    uint64_t key, count;
} dice;

static int64_t roll(dice *rolls, int64_t sides) {
    return (int64_t)(wf_random_bits(rolls->key, rolls->count++) % (uint64_t)sides);
}

static void *random_elements(dice *rolls, weft_dtype dtype, int64_t count) {
    return test_random(dtype, WEFT_SHAPE(count), -2, 2, (uint64_t)roll(rolls, 1000)).data;
}

/* By rows or by columns, with gaps, backwards, or with no dense axis. It ends with its last
 * element, so that a sanitizer sees any read past that. */
static wf_matrix random_matrix(dice *rolls, weft_dtype dtype, int64_t rows, int64_t columns) {
    const bool by_columns = roll(rolls, 2), backwards = roll(rolls, 8) == 0;
    const int64_t runs = by_columns ? columns : rows, length = by_columns ? rows : columns;
    const int64_t inner = roll(rolls, 8) ? 1 : 2, outer = length * inner + roll(rolls, 3);
    const int64_t last_run = wf_max(runs - 1, 0) * outer;
    void *data = random_elements(rolls, dtype, last_run + length * inner);
    const wf_matrix matrix = {wf_element(data, dtype, backwards ? last_run : 0), dtype,
                              backwards ? -outer : outer, inner};
    return by_columns ? wf_transposed(matrix) : matrix;
}

static double *widened(wf_matrix matrix, int64_t rows, int64_t columns) {
    double *numbers = test_allocate((size_t)(rows * columns), sizeof *numbers);
    for (int64_t i = 0; i < rows * columns; i++)
        numbers[i] =
            wf_load_double(matrix.data, matrix.dtype,
                           i / columns * matrix.row_stride + i % columns * matrix.column_stride);
    return numbers;
}

static weft_tensor expected_of(const wf_product *p, weft_tensor before) {
    const double *a = widened(p->a, p->m, p->k), *b = widened(wf_transposed(p->b), p->n, p->k);
    const weft_tensor expected = test_zeros(WEFT_F64, before.shape);
    ASSERT_OK(weft_tensor_copy(expected, before));
    for (int64_t i = 0; i < p->m; i++) {
        for (int64_t j = 0; j < p->n; j++) {
            double *c = (double *)expected.data + i * p->c_row_stride + j;
            double sum = p->accumulate ? *c : 0;
            for (int64_t step = 0; step < p->k; step++)
                sum += a[i * p->k + step] * b[j * p->k + step];
            *c = sum + (p->column_bias ? wf_load_double(p->column_bias, p->c_dtype, j) : 0) +
                 (p->row_bias ? wf_load_double(p->row_bias, p->c_dtype, i) : 0);
        }
    }
    return expected;
}

typedef struct visit_log {
    const wf_product *product;
    double *copies; /* each element of c is added here as its block is reported */
} visit_log;

static void log_block(void *argument, wf_block block, const wf_cpu *worker) {
    const visit_log *visits = argument;
    const wf_product *p = visits->product;
    memset(worker->scratch, 0xff, 4096);
    for (int64_t i = block.row; i < block.row + block.rows; i++)
        for (int64_t j = block.column; j < block.column + block.columns; j++)
            visits->copies[i * p->n + j] +=
                wf_load_double(p->c, p->c_dtype, i * p->c_row_stride + j);
}

static weft_tensor run_product(const wf_cpu *cpu, wf_product p, weft_tensor before) {
    const weft_tensor c = test_zeros(before.dtype, before.shape);
    const weft_tensor reported = test_zeros(WEFT_F64, WEFT_SHAPE(p.m, p.n));
    visit_log visits = {&p, reported.data};
    ASSERT_OK(weft_tensor_copy(c, before));
    p.c = c.data;
    p.epilogue_argument = &visits;
    if (p.c_row_stride == p.n)
        wf_sliced_gemm(cpu, &p, test_allocate(wf_gemm_spare_bytes(&p), 1));
    else
        wf_gemm(cpu, &p);
    if (p.epilogue) {
        const double *finished = widened((wf_matrix){p.c, p.c_dtype, p.c_row_stride, 1}, p.m, p.n);
        ASSERT_CLOSE(reported, WEFT_TENSOR(finished, p.m, p.n), 0);
    }
    return c;
}

static wf_product random_product(dice *rolls, int64_t m, int64_t n, int64_t k) {
    static const weft_dtype types[] = {WEFT_F32,  WEFT_F32, WEFT_F32, WEFT_F32, WEFT_F16,
                                       WEFT_BF16, WEFT_F64, WEFT_F64, WEFT_I32, WEFT_I64};
    const weft_dtype dtype = types[roll(rolls, WF_LENGTH(types))];
    const bool mixes = wf_compute_dtype(dtype) == WEFT_F32;
    wf_product p = {.m = m, .n = n, .k = k, .c_dtype = dtype};
    p.a = random_matrix(rolls, mixes ? types[roll(rolls, 6)] : dtype, m, k);
    p.b = random_matrix(rolls, mixes ? types[roll(rolls, 6)] : dtype, k, n);
    p.c_row_stride = n + roll(rolls, 2);
    p.column_bias = roll(rolls, 2) ? random_elements(rolls, dtype, n) : NULL;
    p.row_bias = roll(rolls, 2) ? random_elements(rolls, dtype, m) : NULL;
    p.accumulate = roll(rolls, 2);
    p.epilogue = roll(rolls, 3) ? NULL : log_block;
    return p;
}

/* The scratch is a block of its own, so that a sanitizer sees any use past its end. */
static void check_in_least_scratch(wf_cpu cpu, wf_product p, weft_tensor before, weft_tensor c) {
    if (p.epilogue) /* which uses more */
        return;
    cpu.scratch_bytes = wf_allocated_bytes(wf_gemm_scratch_bytes(&p));
    ASSERT_BUILT(cpu.scratch = wf_allocate_from_system(NULL, cpu.scratch_bytes, WF_ALIGNMENT));
    ASSERT_SAME_BITS(run_product(&cpu, p, before), c);
    wf_release_to_system(NULL, cpu.scratch);
}

/* b is packed for the instruction set, and is then not read. */
static wf_product with_packed_b(const wf_cpu *cpu, wf_product p) {
    void *packed = test_allocate((size_t)wf_packed_count(p.k, p.n), weft_dtype_size(p.c_dtype));
    wf_pack_matrix(cpu, packed, p.b, p.k, p.n);
    p.packed_b = packed;
    p.b.data = NULL;
    return p;
}

static void check_on_any_threads(wf_cpu cpu, wf_product p, weft_tensor before,
                                 weft_tensor expected) {
    /* Terms of about 1 leave sums of about sqrt(k), and a result near 0 keeps their rounding. */
    const double growth = wf_is_half(p.c_dtype) ? 1 : wf_max(1, (int64_t)sqrt((double)p.k) / 4);
    const weft_tensor c = run_product(&cpu, p, before);
    ASSERT_CLOSE(c, expected, test_tolerance(p.c_dtype) * growth);
    cpu.threads = 1;
    cpu.pool = NULL;
    ASSERT_SAME_BITS(run_product(&cpu, p, before), c);
    check_in_least_scratch(cpu, p, before, c);
}

static void check_product(const wf_cpu *threaded, wf_product p) {
    const weft_tensor before = test_random(p.c_dtype, WEFT_SHAPE(p.m, p.c_row_stride), -2, 2, 1);
    const weft_tensor expected = expected_of(&p, before);
    const bool can_pack = (p.c_dtype == WEFT_F32 || p.c_dtype == WEFT_F64) && p.k > 0;
    for (int isa = WF_ISA_BASELINE; isa <= (int)threaded->isa; isa++) {
        wf_cpu cpu = *threaded;
        cpu.isa = (wf_isa)isa;
        check_on_any_threads(cpu, p, before, expected);
        if (can_pack)
            check_on_any_threads(cpu, with_packed_b(&cpu, p), before, expected);
    }
}

static wf_cpu start_cpu(weft_allocator *allocator) {
    wf_cpu cpu = {.threads = THREADS, .scratch_bytes = WF_SCRATCH_BYTES};
    ASSERT_OK(wf_choose_allocator(allocator, NULL, NULL));
    ASSERT_OK(wf_choose_isa(NULL, &cpu.isa));
    ASSERT_BUILT(cpu.pool = wf_pool_new(allocator, THREADS));
    ASSERT_BUILT(cpu.scratch = wf_allocate(allocator, WF_SCRATCH_BYTES));
    memset(cpu.scratch, 0xff, WF_SCRATCH_BYTES);
    return cpu;
}

static void stop_cpu(const wf_cpu *cpu, const weft_allocator *allocator) {
    wf_pool_free(cpu->pool);
    wf_release(allocator, cpu->scratch);
}

TEST(every_tile_and_edge) {
    weft_allocator allocator;
    const wf_cpu cpu = start_cpu(&allocator);
    dice rolls = {1, 0};
    for (int i = 0; i < 500; i++) {
        const int64_t m = roll(&rolls, 20), n = roll(&rolls, 8) ? roll(&rolls, 82) : 1;
        check_product(&cpu, random_product(&rolls, m, n, roll(&rolls, 36)));
    }
    stop_cpu(&cpu, &allocator);
}

static const int64_t large_sizes[][3] = {{100, 70, 530}, {310, 270, 17}, {7, 600, 500},
                                         {3, 8300, 20},  {2, 40, 8300},  {900, 1, 150},
                                         {150, 10, 700}, {64, 192, 150}, {15, 600, 260}};

REPEATED_TEST(blocks_and_threads, WF_LENGTH(large_sizes)) {
    weft_allocator allocator;
    const wf_cpu cpu = start_cpu(&allocator);
    dice rolls = {(uint64_t)_i, 0};
    for (int i = 0; i < 8; i++)
        check_product(&cpu, random_product(&rolls, large_sizes[_i][0], large_sizes[_i][1],
                                           large_sizes[_i][2]));
    stop_cpu(&cpu, &allocator);
}

/* It takes a path of its own, but only with f32 or f64 weights in a linear layer's layout. */
REPEATED_TEST(a_short_batch_through_a_large_layer, 6) {
    weft_allocator allocator;
    const wf_cpu cpu = start_cpu(&allocator);
    dice rolls = {(uint64_t)_i, 0};
    const int64_t m = (const int64_t[]){15, 16, 29, 32, 8, 23}[_i], n = 333, k = 261;
    const weft_dtype dtype = _i < 4 ? WEFT_F32 : WEFT_F64;
    wf_product p = random_product(&rolls, m, n, k);
    while (wf_compute_dtype(p.c_dtype) != dtype)
        p = random_product(&rolls, m, n, k);
    p.b = (wf_matrix){random_elements(&rolls, dtype, k * n), dtype, 1, k};
    check_product(&cpu, p);
    stop_cpu(&cpu, &allocator);
}

/* Stands for a thread that finishes its own part while the owner is at its `at`-th block. */
typedef struct intruder {
    wf_cpu cpu;
    wf_product product;
    wf_leftovers leftovers;
    int at, blocks;
    int64_t own_elements;
} intruder;

static void intrude(void *argument, wf_block block, const wf_cpu *worker) {
    intruder *other = argument;
    const wf_product *p = &other->product;
    (void)worker;
    other->own_elements += block.rows * block.columns;
    if (other->blocks++ == other->at)
        wf_multiply_leftovers(&other->cpu, p, (wf_block){0, 0, p->m, p->n}, &other->leftovers);
}

/* The first shape has rows to give away. The second has columns, in any second-level cache. */
REPEATED_TEST(leftovers_are_computed_once_and_to_the_same_bits, 2) {
    weft_allocator allocator;
    const wf_cpu cpu = start_cpu(&allocator);
    dice rolls = {7, 0};
    const int64_t m = _i ? 9 : 200, n = _i ? 900 : 40, k = _i ? 500 : 600;
    const weft_tensor before = test_random(WEFT_F32, WEFT_SHAPE(m, n), -2, 2, 1);
    wf_product p = {m, n, k, .c_dtype = WEFT_F32, .c_row_stride = n, .accumulate = true};
    p.a = (wf_matrix){random_elements(&rolls, WEFT_F32, m * k), WEFT_F32, k, 1};
    p.b = (wf_matrix){random_elements(&rolls, WEFT_F32, k * n), WEFT_F32, n, 1};
    const weft_tensor alone = run_product(&cpu, p, before);
    for (int at = 0; at < 2; at++) {
        const weft_tensor c = test_random(WEFT_F32, WEFT_SHAPE(m, n), -2, 2, 1);
        p.c = c.data;
        intruder other = {cpu, p, .at = at};
        other.cpu.scratch += WF_GEMM_SCRATCH_BYTES;
        other.cpu.scratch_bytes -= WF_GEMM_SCRATCH_BYTES;
        wf_product own = p;
        own.epilogue = intrude;
        own.epilogue_argument = &other;
        wf_multiply_in_slabs(&cpu, &own, (wf_block){0, 0, m, n}, &other.leftovers);
        ASSERT_SAME_BITS(c, alone);
        ck_assert_int_lt(other.own_elements, m * n);
    }
    stop_cpu(&cpu, &allocator);
}
