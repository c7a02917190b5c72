/* Gathering and scattering. No two threads write one element, and each element receives its items
 * in order, so threads do not change the result. */
#include "ops/indexing/cpu.h"

#include <string.h>

#include "base/loop.h"
#include "base/narrow.h"
#include "base/require.h"

enum { ITEMS, INDICES, TABLE };
enum { GRAIN_ELEMENTS = 32768, PIECE_ELEMENTS = 64 };

typedef enum action { GATHER, SCATTER, SCATTER_ADD } action;

/* One run along the innermost axis. */
typedef struct span {
    char *items, *table;
    const void *indices;
    bool wide_indices;
    int64_t length, item_stride, index_stride, table_stride, step;
} span;

WF_ALWAYS_INLINE int64_t index_at(const void *indices, bool wide, int64_t i) {
    return wide ? ((const int64_t *)indices)[i] : ((const int32_t *)indices)[i];
}

/* Where item i belongs, in elements of the table. */
WF_ALWAYS_INLINE int64_t place_of(const span *s, int64_t i) {
    return i * s->table_stride +
           index_at(s->indices, s->wide_indices, i * s->index_stride) * s->step;
}

/* Whether one index serves the whole run, which is then a row of the table. */
static bool is_row(const span *s) {
    return s->index_stride == 0 && s->table_stride == 1 && s->item_stride == 1;
}

int64_t wf_cpu_find_bad_index(const weft_tensor *indices, int64_t limit) {
    const int64_t count = wf_count(&indices->shape);
    for (int64_t i = 0; i < count; i++)
        if ((uint64_t)wf_index_at(indices, i) >= (uint64_t)limit)
            return i;
    return -1;
}

/* Copies each item of `size` bytes from its place in the table, or to it. */
WF_ALWAYS_INLINE void move_elements(span s, bool gather, int64_t size) {
    if (gather)
        for (int64_t i = 0; i < s.length; i++)
            memcpy(s.items + i * s.item_stride * size, s.table + place_of(&s, i) * size,
                   (size_t)size);
    else
        for (int64_t i = 0; i < s.length; i++)
            memcpy(s.table + place_of(&s, i) * size, s.items + i * s.item_stride * size,
                   (size_t)size);
}

static void move_span(const span *s, bool gather, int64_t size) {
    if (is_row(s)) {
        char *row = s->table + place_of(s, 0) * size;
        memcpy(gather ? s->items : row, gather ? row : s->items, (size_t)(s->length * size));
    } else if (size == 1) {
        move_elements(*s, gather, 1);
    } else if (size == 2) {
        move_elements(*s, gather, 2);
    } else if (size == 4) {
        move_elements(*s, gather, 4);
    } else {
        move_elements(*s, gather, 8);
    }
}

/* table[place_of(i)] += items[i] */
static void add_f32_span(span s) {
    float *table = (float *)s.table;
    const float *items = (const float *)s.items;
    for (int64_t i = 0; i < s.length; i++)
        table[place_of(&s, i)] += items[i * s.item_stride];
}

static void add_any_span(const span *s, weft_dtype dtype) {
    for (int64_t i = 0; i < s->length; i++) {
        const int64_t place = place_of(s, i), item = i * s->item_stride;
        if (dtype == WEFT_F64) {
            ((double *)s->table)[place] += ((const double *)s->items)[item];
            continue;
        }
        const uint64_t sum = (uint64_t)wf_load_integer(s->table, dtype, place) +
                             (uint64_t)wf_load_integer(s->items, dtype, item);
        wf_store_integer(s->table, dtype, place, (int64_t)sum);
    }
}

/* Handles positions [begin, end) in row-major order. */
static void visit(const wf_indexed *x, action what, int64_t begin, int64_t end) {
    const weft_dtype dtype = x->items.dtype;
    const wf_loop loop = wf_loop_over(
        &x->items.shape, (const weft_tensor *[]){&x->items, &x->indices, &x->table}, 3);
    span s = {.wide_indices = x->indices.dtype == WEFT_I64,
              .item_stride = wf_run_stride(&loop, ITEMS),
              .index_stride = wf_run_stride(&loop, INDICES),
              .table_stride = wf_run_stride(&loop, TABLE),
              .step = x->step};
    for (wf_run run = wf_first_run(&loop, begin, end); run.length; wf_next_run(&loop, &run)) {
        s.items = wf_element(x->items.data, dtype, run.offsets[ITEMS]);
        s.indices = wf_element(x->indices.data, x->indices.dtype, run.offsets[INDICES]);
        s.table = wf_element(x->table.data, dtype, run.offsets[TABLE]);
        s.length = run.length;
        if (what != SCATTER_ADD)
            move_span(&s, what == GATHER, wf_dtype_bytes(dtype));
        else if (dtype == WEFT_F32)
            add_f32_span(s);
        else
            add_any_span(&s, dtype);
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
        memcpy((char *)x->items.data + i * bytes, table + wf_index_at(&x->indices, i) * bytes,
               (size_t)bytes);
    }
}

/* Whether the views are [1, index count, row length], with one index for each row. */
static bool takes_rows(const wf_indexed *x) {
    const weft_shape *shape = &x->items.shape;
    return shape->rank == 3 && x->axis == 1 && shape->dims[0] == 1 && shape->dims[2] > 1 &&
           x->indices.strides[2] == 0;
}

void wf_cpu_gather(const wf_cpu *cpu, const wf_indexed *indexed) {
    /* A row that is longer than a thread's share is better cut. */
    if (takes_rows(indexed) && indexed->step <= GRAIN_ELEMENTS) {
        wf_parallel_for(cpu, indexed->items.shape.dims[1], GRAIN_ELEMENTS / indexed->step,
                        gather_rows, (void *)indexed);
        return;
    }
    wf_parallel_for(cpu, wf_count(&indexed->items.shape), GRAIN_ELEMENTS, gather_range,
                    (void *)indexed);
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

void wf_cpu_add_f32_slices(const wf_cpu *cpu, const wf_indexed *indexed, int64_t *links) {
    WF_REQUIRE(indexed->items.dtype == WEFT_F32 && indexed->items.shape.rank == 3);
    const weft_shape *shape = &indexed->items.shape;
    if (wf_count(shape) == 0)
        return;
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
