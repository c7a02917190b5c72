/* to[index] = from[index], for tensors of any strides.
 *
 * The two innermost axes form a plane, and the other axes are a loop around it. If the tensors
 * are dense along different axes, the plane has those two, and is transposed in small tiles. */
#include "cpu/copy.h"

#include <string.h>

#include "base/loop.h"
#include "base/require.h"
#include "base/tensor.h"

enum { TO, FROM };
enum { GRAIN_BYTES = 64 << 10, TILE = 32 };

/* Sixteen bytes, which every supported processor moves and shuffles at once. */
typedef uint32_t quad __attribute__((vector_size(16)));
typedef uint16_t octet __attribute__((vector_size(16)));

/* Rows of elements in both tensors, with steps in bytes. */
typedef struct plane {
    int64_t rows, columns;
    int64_t row_step[2], column_step[2];
} plane;

/* One plane at each position of `outer`, cut into bands of rows for the threads. */
typedef struct copy_job {
    char *to;
    const char *from;
    int64_t element_bytes;
    plane plane;
    wf_loop outer;
    int64_t band_rows, bands;
    bool transposes;
} copy_job;

WF_ALWAYS_INLINE void fill(char *to, const char *from, int64_t count, size_t size) {
    char pattern[64];
    for (size_t at = 0; at < sizeof pattern; at += size)
        memcpy(pattern + at, from, size);
    const size_t bytes = (size_t)count * size;
    size_t at = 0;
    for (; at + sizeof pattern <= bytes; at += sizeof pattern)
        memcpy(to + at, pattern, sizeof pattern);
    for (; at < bytes; at += size)
        memcpy(to + at, pattern, size);
}

/* The elements of 16 bytes, in the opposite order. */
WF_ALWAYS_INLINE quad reversed(quad q, size_t size) {
    if (size == 8)
        return (quad){q[2], q[3], q[0], q[1]};
    q = (quad){q[3], q[2], q[1], q[0]};
    if (size < 4)
        q = q << 16 | q >> 16;
    if (size < 2)
        q = (quad)((octet)q << 8 | (octet)q >> 8);
    return q;
}

/* to[i] = from[-i] for i < count. */
WF_ALWAYS_INLINE void copy_backwards(char *to, const char *from, int64_t count, size_t size) {
    const size_t bytes = (size_t)count * size;
    size_t at = 0;
    for (; at + sizeof(quad) <= bytes; at += sizeof(quad)) {
        quad q;
        memcpy(&q, from - at + size - sizeof q, sizeof q);
        q = reversed(q, size);
        memcpy(to + at, &q, sizeof q);
    }
    for (; at < bytes; at += size)
        memcpy(to + at, from - at, size);
}

WF_ALWAYS_INLINE void copy_strided(char *to, int64_t to_step, const char *from, int64_t from_step,
                                   int64_t count, size_t size) {
#pragma GCC unroll 4
    for (int64_t i = 0; i < count; i++)
        memcpy(to + i * to_step, from + i * from_step, size);
}

WF_ALWAYS_INLINE void copy_rows_of(char *to, const char *from, plane p, size_t size) {
    const int64_t to_step = p.column_step[TO], from_step = p.column_step[FROM];
    const bool dense = to_step == (int64_t)size;
    for (int64_t row = 0; row < p.rows; row++) {
        char *to_row = to + row * p.row_step[TO];
        const char *from_row = from + row * p.row_step[FROM];
        if (dense && from_step == 0 && p.columns >= 8)
            fill(to_row, from_row, p.columns, size);
        else if (dense && from_step == -to_step)
            copy_backwards(to_row, from_row, p.columns, size);
        else
            copy_strided(to_row, to_step, from_row, from_step, p.columns, size);
    }
}

/* For rows that are dense in both tensors. */
static void copy_whole_rows(char *to, const char *from, plane p, size_t row_bytes) {
    if (row_bytes == 16) {
        copy_strided(to, p.row_step[TO], from, p.row_step[FROM], p.rows, 16);
        return;
    }
    for (int64_t row = 0; row < p.rows; row++)
        wf_copy_bytes(to + row * p.row_step[TO], from + row * p.row_step[FROM], row_bytes);
}

static void copy_rows(char *to, const char *from, const plane *given, int64_t element_bytes) {
    plane p = *given;
    if (p.column_step[TO] == element_bytes && p.column_step[FROM] == element_bytes) {
        element_bytes *= p.columns;
        if (element_bytes != 2 && element_bytes != 4 && element_bytes != 8) {
            copy_whole_rows(to, from, p, (size_t)element_bytes);
            return;
        }
        /* Such a row moves as one element. */
        p = (plane){1, p.rows, {0, 0}, {p.row_step[TO], p.row_step[FROM]}};
    }
    switch (element_bytes) {
    case 1:
        copy_rows_of(to, from, p, 1);
        break;
    case 2:
        copy_rows_of(to, from, p, 2);
        break;
    case 4:
        copy_rows_of(to, from, p, 4);
        break;
    default:
        copy_rows_of(to, from, p, 8);
    }
}

WF_ALWAYS_INLINE void interleave(quad a, quad b, quad *low, quad *high) {
    *low = (quad){a[0], b[0], a[1], b[1]};
    *high = (quad){a[2], b[2], a[3], b[3]};
}

WF_ALWAYS_INLINE void transpose_4x4(char *to, int64_t to_step, const char *from,
                                    int64_t from_step) {
    quad rows[4], mixed[4];
#pragma GCC unroll 4
    for (int i = 0; i < 4; i++)
        memcpy(&rows[i], from + i * from_step, sizeof(quad));
    interleave(rows[0], rows[2], &mixed[0], &mixed[1]);
    interleave(rows[1], rows[3], &mixed[2], &mixed[3]);
    interleave(mixed[0], mixed[2], &rows[0], &rows[1]);
    interleave(mixed[1], mixed[3], &rows[2], &rows[3]);
#pragma GCC unroll 4
    for (int i = 0; i < 4; i++)
        memcpy(to + i * to_step, &rows[i], sizeof(quad));
}

static void transpose_tile(char *to, const char *from, plane tile, int64_t element_bytes) {
    const int64_t to_step = tile.row_step[TO], from_step = tile.column_step[FROM];
    if (element_bytes != 4 || tile.column_step[TO] != 4 || tile.row_step[FROM] != 4) {
        copy_rows(to, from, &tile, element_bytes);
        return;
    }
    const int64_t rows = tile.rows / 4 * 4, columns = tile.columns / 4 * 4;
    for (int64_t row = 0; row < rows; row += 4)
        for (int64_t column = 0; column < columns; column += 4)
            transpose_4x4(to + row * to_step + column * 4, to_step,
                          from + column * from_step + row * 4, from_step);
    /* The last few columns are copied as rows, so that the inner loop is the long one. */
    const plane right = {tile.columns - columns, rows, {4, from_step}, {to_step, 4}};
    plane bottom = tile;
    bottom.rows -= rows;
    if (right.rows)
        copy_rows(to + columns * 4, from + columns * from_step, &right, 4);
    if (bottom.rows)
        copy_rows(to + rows * to_step, from + rows * 4, &bottom, 4);
}

static void copy_band(const copy_job *job, char *to, const char *from, int64_t band) {
    plane p = job->plane;
    const int64_t first = band * job->band_rows;
    p.rows = wf_min(job->band_rows, p.rows - first);
    to += first * p.row_step[TO];
    from += first * p.row_step[FROM];
    if (!job->transposes) {
        copy_rows(to, from, &p, job->element_bytes);
        return;
    }
    for (int64_t column = 0; column < job->plane.columns; column += TILE) {
        p.columns = wf_min(TILE, job->plane.columns - column);
        transpose_tile(to + column * p.column_step[TO], from + column * p.column_step[FROM], p,
                       job->element_bytes);
    }
}

static void copy_bands(void *argument, int64_t begin, int64_t end, const wf_cpu *worker) {
    (void)worker;
    const copy_job *job = argument;
    const wf_loop *outer = &job->outer;
    int64_t item = begin, band = begin % job->bands;
    for (wf_run run = wf_first_run(outer, begin / job->bands, wf_divide_up(end, job->bands));
         run.length; wf_next_run(outer, &run))
        for (int64_t i = 0; i < run.length; i++, band = 0) {
            const int64_t to = run.offsets[TO] + i * wf_run_stride(outer, TO);
            const int64_t from = run.offsets[FROM] + i * wf_run_stride(outer, FROM);
            for (; band < job->bands && item < end; band++, item++)
                copy_band(job, job->to + to * job->element_bytes,
                          job->from + from * job->element_bytes, band);
        }
}

/* For a copy with one axis, which threads cut anywhere. */
static void copy_line(void *argument, int64_t begin, int64_t end, const wf_cpu *worker) {
    (void)worker;
    const copy_job *job = argument;
    plane p = job->plane;
    p.columns = end - begin;
    copy_rows(job->to + begin * p.column_step[TO], job->from + begin * p.column_step[FROM], &p,
              job->element_bytes);
}

/* Takes an axis out of the outer loop, and returns its length. */
static int64_t take_axis(copy_job *job, int axis, int64_t steps[2]) {
    wf_loop *loop = &job->outer;
    const int64_t length = loop->dims[axis];
    steps[TO] = loop->strides[TO][axis] * job->element_bytes;
    steps[FROM] = loop->strides[FROM][axis] * job->element_bytes;
    for (int later = axis + 1; later < loop->rank; later++) {
        loop->dims[later - 1] = loop->dims[later];
        loop->strides[TO][later - 1] = loop->strides[TO][later];
        loop->strides[FROM][later - 1] = loop->strides[FROM][later];
    }
    loop->count /= length;
    if (loop->rank > 1)
        loop->rank--;
    else
        loop->dims[0] = 1;
    return length;
}

/* Chooses the axis of the plane's rows. If `from` is not dense along the columns, that is an
 * axis along which it is, so that a tile uses all of every cache line that it touches. */
static void choose_rows(copy_job *job) {
    plane *p = &job->plane;
    int axis = job->outer.rank - 1;
    if (p->column_step[FROM] > job->element_bytes || p->column_step[FROM] < -job->element_bytes)
        for (int other = 0; other < job->outer.rank; other++)
            if (job->outer.strides[FROM][other] == 1) {
                axis = other;
                job->transposes = true;
            }
    p->rows = take_axis(job, axis, p->row_step);
    const int64_t row_bytes = p->columns * job->element_bytes;
    job->band_rows = wf_min(p->rows, job->transposes ? TILE : wf_divide_up(4096, row_bytes));
    job->bands = wf_divide_up(p->rows, job->band_rows);
}

static __attribute__((noinline)) void copy_in_bands(const wf_cpu *cpu, const weft_tensor *to,
                                                    const weft_tensor *from) {
    copy_job job = {.to = to->data,
                    .from = from->data,
                    .element_bytes = (int64_t)weft_dtype_size(to->dtype),
                    .plane.rows = 1,
                    .outer = wf_loop_over(&to->shape, (const weft_tensor *[]){to, from}, 2)};
    job.plane.columns = take_axis(&job, job.outer.rank - 1, job.plane.column_step);
    const int64_t grain = GRAIN_BYTES / job.element_bytes;
    if (job.outer.count == 1) {
        wf_parallel_for(cpu, job.plane.columns, grain, copy_line, &job);
        return;
    }
    choose_rows(&job);
    wf_parallel_for(cpu, job.outer.count * job.bands,
                    wf_divide_up(grain, job.band_rows * job.plane.columns), copy_bands, &job);
}

/* The number of elements if both are dense and have one shape, and otherwise -1. */
static int64_t count_if_alike(const weft_tensor *to, const weft_tensor *from) {
    int64_t count = to->shape.rank == from->shape.rank ? 1 : -1;
    for (int64_t axis = to->shape.rank - 1; count > 0 && axis >= 0; axis--) {
        const int64_t length = to->shape.dims[axis];
        if (length != 1 && (from->shape.dims[axis] != length || from->strides[axis] != count ||
                            to->strides[axis] != count))
            return -1;
        count *= length;
    }
    return count;
}

void wf_cpu_copy(const wf_cpu *cpu, const weft_tensor *to, const weft_tensor *from) {
    WF_REQUIRE(to->dtype == from->dtype);
    if (to->data == from->data)
        return;
    const int64_t bytes = count_if_alike(to, from) * wf_dtype_bytes(to->dtype);
    if (bytes > 0 && bytes <= GRAIN_BYTES)
        memcpy(to->data, from->data, (size_t)bytes);
    else if (wf_count(&to->shape) > 0)
        copy_in_bands(cpu, to, from);
}
