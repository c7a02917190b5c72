/* Gathering and scattering. No two threads write one element, and each element receives its items
 * in order, so threads do not change the result. */
#include "ops/indexing/cpu.h"

#include <string.h>

#include "base/loop.h"
#include "base/narrow.h"
#include "base/require.h"
#include "cpu/convert.h"
#include "cpu/copy.h"

enum { ITEMS, INDICES, TABLE };
enum { GRAIN_ELEMENTS = 32768, PIECE_ELEMENTS = 64 };

typedef enum action { GATHER, SCATTER, SCATTER_ADD } action;

/* Rows of positions along the two innermost axes. The steps are in elements, of each of the three
 * views. */
typedef struct plane {
    char *items, *table;
    const void *indices;
    bool wide_indices;
    int64_t rows, columns, step;
    int64_t row_step[3], column_step[3];
} plane;

WF_ALWAYS_INLINE int64_t index_at(const void *indices, bool wide, int64_t i) {
    return wide ? ((const int64_t *)indices)[i] : ((const int32_t *)indices)[i];
}

/* The test is for all indices at once, since they are nearly always good. One that is negative sets
 * the sign bit itself, and one that is too large sets that of `limit - 1 - index`. */
#define ALL_BELOW(name, type, unsigned_type)                                                       \
    static bool name(const void *indices, int64_t count, int64_t limit) {                          \
        const unsigned_type *at = indices, last = (unsigned_type)(limit - 1);                      \
        enum { GROUP = 32 / sizeof(type) };                                                        \
        unsigned_type signs[GROUP] = {0}, all = 0;                                                 \
        int64_t i = 0;                                                                             \
        for (; i + GROUP <= count; i += GROUP)                                                     \
            _Pragma("GCC unroll 8") for (int j = 0; j < GROUP; j++) signs[j] |=                    \
                at[i + j] | (last - at[i + j]);                                                    \
        for (; i < count; i++)                                                                     \
            all |= at[i] | (last - at[i]);                                                         \
        for (int j = 0; j < GROUP; j++)                                                            \
            all |= signs[j];                                                                       \
        return (type)all >= 0;                                                                     \
    }

ALL_BELOW(all_i32_below, int32_t, uint32_t)
ALL_BELOW(all_i64_below, int64_t, uint64_t)

int64_t wf_cpu_find_bad_index(const weft_tensor *indices, int64_t limit) {
    const int64_t count = wf_count(&indices->shape);
    if (indices->dtype == WEFT_I64 ? all_i64_below(indices->data, count, limit)
                                   : all_i32_below(indices->data, count, wf_min(limit, INT32_MAX)))
        return -1;
    for (int64_t i = 0; i < count; i++)
        if ((uint64_t)wf_index_at(indices, i) >= (uint64_t)limit)
            return i;
    return -1;
}

#define ADD_AS(type, to, from) (*(type *)(to) += *(const type *)(from))

/* Moves one item to or from its place in the table. To move, only the size of `dtype` matters. */
WF_ALWAYS_INLINE void act(action what, weft_dtype dtype, void *item, void *place) {
    if (what != SCATTER_ADD)
        memcpy(what == GATHER ? item : place, what == GATHER ? place : item,
               (size_t)wf_dtype_bytes(dtype));
    else if (dtype == WEFT_F32)
        ADD_AS(float, place, item);
    else if (dtype == WEFT_F64)
        ADD_AS(double, place, item);
    else if (dtype == WEFT_I64)
        ADD_AS(uint64_t, place, item);
    else if (dtype == WEFT_I32)
        ADD_AS(uint32_t, place, item);
    else
        ADD_AS(uint8_t, place, item);
}

WF_ALWAYS_INLINE void visit_elements(action what, weft_dtype dtype, bool wide, plane p) {
    const int64_t size = wf_dtype_bytes(dtype), step = p.step * size;
    for (int64_t row = 0; row < p.rows; row++) {
        char *item = p.items + row * p.row_step[ITEMS] * size;
        char *table = p.table + row * p.row_step[TABLE] * size;
        int64_t at = row * p.row_step[INDICES];
        for (int64_t left = p.columns; left > 0; left--) {
            act(what, dtype, item, table + index_at(p.indices, wide, at) * step);
            item += p.column_step[ITEMS] * size;
            table += p.column_step[TABLE] * size;
            at += p.column_step[INDICES];
        }
    }
}

WF_ALWAYS_INLINE void visit_as(action what, weft_dtype dtype, const plane *p) {
    if (p->wide_indices)
        visit_elements(what, dtype, true, *p);
    else
        visit_elements(what, dtype, false, *p);
}

/* One index serves each row of the plane, which is then a row of the table. */
WF_ALWAYS_INLINE void move_rows(action what, int64_t size, plane p) {
    for (int64_t row = 0; row < p.rows; row++) {
        const int64_t index = index_at(p.indices, p.wide_indices, row * p.row_step[INDICES]);
        char *items = p.items + row * p.row_step[ITEMS] * size;
        char *place = p.table + (row * p.row_step[TABLE] + index * p.step) * size;
        wf_copy_bytes(what == GATHER ? items : place, what == GATHER ? place : items,
                      (size_t)(p.columns * size));
    }
}

WF_ALWAYS_INLINE void move_plane(action what, int64_t size, const plane *p) {
    if (p->column_step[INDICES] == 0 && p->column_step[TABLE] == 1 && p->column_step[ITEMS] == 1)
        move_rows(what, size, *p);
    else if (size == 1)
        visit_as(what, WEFT_U8, p);
    else if (size == 2)
        visit_as(what, WEFT_F16, p);
    else if (size == 4)
        visit_as(what, WEFT_I32, p);
    else
        visit_as(what, WEFT_I64, p);
}

static void visit_plane(action what, weft_dtype dtype, const plane *p) {
    if (what == GATHER)
        move_plane(GATHER, wf_dtype_bytes(dtype), p);
    else if (what == SCATTER)
        move_plane(SCATTER, wf_dtype_bytes(dtype), p);
    else if (dtype == WEFT_F32)
        visit_as(SCATTER_ADD, WEFT_F32, p);
    else if (dtype == WEFT_F64)
        visit_as(SCATTER_ADD, WEFT_F64, p);
    else if (dtype == WEFT_I64)
        visit_as(SCATTER_ADD, WEFT_I64, p);
    else if (dtype == WEFT_I32)
        visit_as(SCATTER_ADD, WEFT_I32, p);
    else
        visit_as(SCATTER_ADD, WEFT_U8, p);
}

/* Handles positions [begin, end) in row-major order. */
static void visit(const wf_indexed *x, action what, int64_t begin, int64_t end) {
    const weft_dtype dtype = x->items.dtype;
    const wf_loop loop = wf_loop_over(
        &x->items.shape, (const weft_tensor *[]){&x->items, &x->indices, &x->table}, 3);
    plane p = {.wide_indices = x->indices.dtype == WEFT_I64, .step = x->step};
    for (int view = ITEMS; view <= TABLE; view++) {
        p.column_step[view] = wf_run_stride(&loop, view);
        p.row_step[view] = loop.rank > 1 ? loop.strides[view][loop.rank - 2] : 0;
    }
    for (; begin < end; begin += p.rows * p.columns) {
        const wf_run run = wf_first_run(&loop, begin, end);
        p.items = wf_element(x->items.data, dtype, run.offsets[ITEMS]);
        p.indices = wf_element(x->indices.data, x->indices.dtype, run.offsets[INDICES]);
        p.table = wf_element(x->table.data, dtype, run.offsets[TABLE]);
        p.rows = wf_whole_runs(&loop, &run, run.remaining);
        p.columns = run.length;
        visit_plane(what, dtype, &p);
    }
}

static void gather_range(void *argument, int64_t begin, int64_t end, const wf_cpu *worker) {
    (void)worker;
    visit(argument, GATHER, begin, end);
}

/* items[i] = table[indices[i]], for rows [begin, end). A large table's rows come from memory in no
 * order that the processor could foresee, so their starts are requested ahead. */
static void gather_rows(void *argument, int64_t begin, int64_t end, const wf_cpu *worker) {
    (void)worker;
    enum { ROWS_AHEAD = 12, LINE_BYTES = 64, MOST_PREFETCHED_BYTES = 4 * LINE_BYTES };
    const wf_indexed *x = argument;
    const int64_t bytes = x->step * wf_dtype_bytes(x->items.dtype);
    const char *table = x->table.data;
    for (int64_t i = begin; i < end; i++) {
        const char *later =
            table + wf_index_at(&x->indices, wf_min(i + ROWS_AHEAD, end - 1)) * bytes;
        for (int64_t at = 0; at < wf_min(bytes, MOST_PREFETCHED_BYTES); at += LINE_BYTES)
            __builtin_prefetch(later + at);
        wf_copy_bytes((char *)x->items.data + i * bytes,
                      table + wf_index_at(&x->indices, i) * bytes, (size_t)bytes);
    }
}

/* Whether the views are [outer, index count, inner], with one index for each slice. */
static bool takes_slices(const wf_indexed *x) {
    return x->items.shape.rank == 3 && x->axis == 1 && x->indices.strides[0] == 0 &&
           x->indices.strides[1] == 1 && x->indices.strides[2] == 0;
}

static void gather_all(const wf_cpu *cpu, const wf_indexed *x) {
    const int64_t *dims = x->items.shape.dims;
    /* A row that is longer than a thread's share is better cut. */
    if (takes_slices(x) && dims[0] == 1 && dims[2] > 1 && x->step <= GRAIN_ELEMENTS)
        wf_parallel_for(cpu, dims[1], GRAIN_ELEMENTS / x->step, gather_rows, (void *)x);
    else
        wf_parallel_for(cpu, wf_count(&x->items.shape), GRAIN_ELEMENTS, gather_range, (void *)x);
}

/* The slices of indices [begin, end). */
static wf_indexed some_slices(const wf_indexed *x, int64_t begin, int64_t end) {
    wf_indexed part = *x;
    part.items = wf_narrow(x->items, 1, begin, end - begin);
    part.indices = wf_narrow(x->indices, 1, begin, end - begin);
    part.table = wf_narrow(x->table, 1, begin, end - begin);
    return part;
}

/* The indices of padding count up one by one through all but their ends. This finds the stretch
 * [*begin, *end) around the middle index that does so, and tells if it is most of them. */
static bool mostly_counts_up(const wf_indexed *x, int64_t *begin, int64_t *end) {
    const int64_t count = x->items.shape.dims[1], middle = count / 2;
    const int64_t offset = wf_index_at(&x->indices, middle) - middle;
    int64_t low = middle, high = middle + 1;
    while (low > 0 && wf_index_at(&x->indices, low - 1) == low - 1 + offset)
        low--;
    while (high < count && wf_index_at(&x->indices, high) == high + offset)
        high++;
    *begin = low;
    *end = high;
    return high - low >= 4 && 2 * (high - low) >= count;
}

void wf_cpu_gather(const wf_cpu *cpu, const wf_indexed *indexed) {
    int64_t begin = 0, end = 0;
    if (!takes_slices(indexed) || wf_count(&indexed->items.shape) == 0 ||
        !mostly_counts_up(indexed, &begin, &end)) {
        gather_all(cpu, indexed);
        return;
    }
    wf_indexed stretch = some_slices(indexed, begin, end);
    const int64_t first = wf_index_at(&indexed->indices, begin) * indexed->step;
    stretch.table.data = wf_element(stretch.table.data, stretch.table.dtype, first);
    stretch.table.strides[1] = indexed->step;
    wf_cpu_copy(cpu, &stretch.items, &stretch.table);
    const wf_indexed before = some_slices(indexed, 0, begin);
    const wf_indexed after = some_slices(indexed, end, indexed->items.shape.dims[1]);
    gather_all(cpu, &before);
    gather_all(cpu, &after);
}

/* Threads take pieces of an axis other than the indexed one, so no two write the same element,
 * and each element receives its items in order. */
typedef struct scatter_job {
    const wf_indexed *indexed;
    action what;
    int64_t cut_axis, piece_length;
} scatter_job;

static void scatter_pieces(void *argument, int64_t begin, int64_t end, const wf_cpu *worker) {
    (void)worker;
    const scatter_job *job = argument;
    wf_indexed part = *job->indexed;
    const int64_t axis = job->cut_axis, start = begin * job->piece_length;
    const int64_t length = wf_min(end * job->piece_length, part.items.shape.dims[axis]) - start;
    part.items = wf_narrow(part.items, axis, start, length);
    part.indices = wf_narrow(part.indices, axis, start, length);
    part.table = wf_narrow(part.table, axis, start, length);
    visit(&part, job->what, 0, wf_count(&part.items.shape));
}

void wf_cpu_scatter(const wf_cpu *cpu, const wf_indexed *indexed, bool add) {
    WF_REQUIRE(!add || !wf_is_half(indexed->items.dtype));
    const weft_shape *shape = &indexed->items.shape;
    const int64_t count = wf_count(shape);
    if (count == 0)
        return;
    scatter_job job = {indexed, add ? SCATTER_ADD : SCATTER, 0, shape->dims[0]};
    int64_t pieces = 1;
    for (int64_t axis = 0; axis < shape->rank && pieces < cpu->threads; axis++) {
        const int64_t piece_length = wf_divide_up(PIECE_ELEMENTS, indexed->items.strides[axis]);
        if (axis == indexed->axis || wf_divide_up(shape->dims[axis], piece_length) <= pieces)
            continue;
        job.cut_axis = axis;
        job.piece_length = piece_length;
        pieces = wf_divide_up(shape->dims[axis], piece_length);
    }
    wf_parallel_for(cpu, pieces, wf_divide_up(GRAIN_ELEMENTS, count / pieces), scatter_pieces,
                    &job);
}

/* ---- Adding slices in f64 ---- */

enum { NO_ITEM = -1, STRIP_COLUMNS = 16 };

/* The items that go to each row of the table form a linked list, in their order. It starts at
 * first[row], and goes on from each item to next[item]. */
typedef struct slice_job {
    const wf_indexed *indexed;
    int64_t *first, *next;
} slice_job;

/* row[j] += the sum of items[i][j] over the list that starts at `item`, for j below `columns`. */
WF_ALWAYS_INLINE void add_strip(const slice_job *job, float *row, const float *items, int64_t item,
                                int columns) {
    const int64_t inner = job->indexed->step;
    if (job->next[item] == NO_ITEM) { /* One addition in f32 rounds as it would through f64. */
        float terms[STRIP_COLUMNS];
        memcpy(terms, items + item * inner, (size_t)columns * sizeof *terms);
        for (int j = 0; j < columns; j++)
            row[j] += terms[j];
        return;
    }
    double sums[STRIP_COLUMNS];
    for (int j = 0; j < columns; j++)
        sums[j] = row[j];
    for (; item != NO_ITEM; item = job->next[item])
        for (int j = 0; j < columns; j++)
            sums[j] += items[item * inner + j];
    for (int j = 0; j < columns; j++)
        row[j] = (float)sums[j];
}

/* Adds each row's list of items to it, for rows [begin, end), numbered through [outer, limit]. */
static void add_to_rows(void *argument, int64_t begin, int64_t end, const wf_cpu *worker) {
    (void)worker;
    const slice_job *job = argument;
    const wf_indexed *x = job->indexed;
    const int64_t inner = x->step;
    const float *items = (const float *)x->items.data + begin / x->limit * x->items.strides[0];
    for (int64_t number = begin, index = begin % x->limit; number < end; number++) {
        float *row = (float *)x->table.data + number * inner;
        const int64_t item = job->first[index];
        for (int64_t j = 0; item != NO_ITEM && j + STRIP_COLUMNS <= inner; j += STRIP_COLUMNS)
            add_strip(job, row + j, items + j, item, STRIP_COLUMNS);
        for (int64_t j = inner - inner % STRIP_COLUMNS; item != NO_ITEM && j < inner; j++)
            add_strip(job, row + j, items + j, item, 1);
        if (++index == x->limit) {
            index = 0;
            items += x->items.strides[0];
        }
    }
}

/* Narrow slices have too little work to pay for following lists. So for outer positions
 * [begin, end) this widens the whole table in the scratch, adds to it there, and rounds it back. */
static void add_through_scratch(void *argument, int64_t begin, int64_t end, const wf_cpu *worker) {
    const wf_indexed *x = argument;
    const int64_t count = x->items.shape.dims[1], inner = x->step, size = x->limit * inner;
    const int64_t at_once = (int64_t)(WF_LEAST_SCRATCH_BYTES / 4 / sizeof(double)) / size + 1;
    const bool wide = x->indices.dtype == WEFT_I64;
    for (int64_t outer = begin; outer < end; outer += at_once) {
        const int64_t tables = wf_min(at_once, end - outer);
        float *table = (float *)x->table.data + outer * size;
        const float *item = (const float *)x->items.data + outer * count * inner;
        double *sums = (double *)worker->scratch;
        wf_cpu_convert(worker, sums, WEFT_F64, table, WEFT_F32, tables * size);
        for (double *sum = sums; sum < sums + tables * size; sum += size)
            if (inner == 1)
                for (int64_t i = 0; i < count; i++)
                    sum[index_at(x->indices.data, wide, i)] += *item++;
            else
                for (int64_t i = 0; i < count; i++)
                    for (int64_t j = 0; j < inner; j++)
                        sum[index_at(x->indices.data, wide, i) * inner + j] += *item++;
        wf_cpu_convert(worker, table, WEFT_F32, sums, WEFT_F64, tables * size);
    }
}

size_t wf_cpu_add_f32_slices_scratch(int64_t limit, int64_t count, int64_t inner) {
    const bool pays = inner < STRIP_COLUMNS && limit <= 4 * count;
    const bool fits = pays && limit * inner <= WF_SCRATCH_BYTES / (int64_t)sizeof(double);
    return fits ? (size_t)(limit * inner) * sizeof(double) : 0;
}

void wf_cpu_add_f32_slices(const wf_cpu *cpu, const wf_indexed *indexed, int64_t *links) {
    WF_REQUIRE(indexed->items.dtype == WEFT_F32 && indexed->items.shape.rank == 3);
    const weft_shape *shape = &indexed->items.shape;
    if (wf_count(shape) == 0)
        return;
    const size_t scratch =
        wf_cpu_add_f32_slices_scratch(indexed->limit, shape->dims[1], shape->dims[2]);
    if (scratch && scratch <= cpu->scratch_bytes) {
        wf_parallel_for(cpu, shape->dims[0],
                        wf_divide_up(GRAIN_ELEMENTS, shape->dims[1] * shape->dims[2]),
                        add_through_scratch, (void *)indexed);
        return;
    }
    slice_job job = {indexed, links, links + indexed->limit};
    for (int64_t index = 0; index < indexed->limit; index++)
        job.first[index] = NO_ITEM;
    for (int64_t item = shape->dims[1] - 1; item >= 0; item--) {
        const int64_t index = wf_index_at(&indexed->indices, item);
        job.next[item] = job.first[index];
        job.first[index] = item;
    }
    const int64_t rows = shape->dims[0] * indexed->limit;
    wf_parallel_for(cpu, rows, wf_divide_up(GRAIN_ELEMENTS, wf_divide_up(wf_count(shape), rows)),
                    add_to_rows, &job);
}
