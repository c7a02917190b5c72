/* What comes before and after the tiles of the product of bytes. cpu.h has the formula, and the
 * reasons why it is exact. */
#include "ops/integer_product/simd_tiles.h"

typedef int32_t int_vec __attribute__((vector_size(WF_VECTOR_BYTES)));
typedef float float_vec __attribute__((vector_size(WF_VECTOR_BYTES)));

#ifdef WF_ADDS_IN_16_BITS
enum { TAKES_OUTLIERS = true };
#else
enum { TAKES_OUTLIERS = false };
#endif

static bool is_widened(const wf_packed_integers *b) {
#ifdef WF_WIDENS_BYTES
    return !b->traits->has_small_groups;
#else
    return (void)b, false;
#endif
}

/* ---- The rows of a ---- */

static void read_row(const wf_byte_product *p, const wf_byte_rows *rows, int64_t r) {
    const int64_t k = p->k, depth = p->b.depth;
    const int64_t source = wf_min(r, rows->count - 1),
                  row = rows->first + source; /* padding repeats the last */
    const uint8_t *from = p->images ? rows->bytes + source * depth : p->a + row * k;
    const uint8_t flip = p->a_is_signed == A_IS_SIGNED ? 0 : 0x80;
    a_byte *bytes = (a_byte *)rows->bytes + r * depth;
    if (flip)
        FOR_EACH_INDEX(k, bytes[i] = (a_byte)(from[i] ^ flip));
    else if (from != (const uint8_t *)bytes)
        memcpy(bytes, from, (size_t)k);
    if (k < depth)
        memset(bytes + k, 0, (size_t)(depth - k));
    int16_t *even = rows->words + r * depth, *odd = even + depth / 2;
    if (is_widened(&p->b))
        FOR_EACH_INDEX(depth / 2, even[i] = bytes[2 * i], odd[i] = bytes[2 * i + 1]);
    int32_t total = 0;
    if (p->b.traits->has_zero_points)
        FOR_EACH_INDEX(k, total += bytes[i]);
    const a_byte zero = (a_byte)((p->a_zero ? p->a_zero[row * p->a_zero_stride] : 0) ^ flip);
    rows->zero_points[r] = (uint32_t)zero;
    rows->totals[r] = (uint32_t)(total - k * zero);
}

static void read_rows(const wf_byte_product *product, const wf_byte_rows *rows) {
    for (int64_t r = 0; r < wf_round_up(rows->count, WF_TILE_ROWS); r++)
        read_row(product, rows, r);
}

/* ---- From a tile's sums to c ---- */

enum { VECTORS = COLUMNS / SUMS }; /* in a row of a panel */

/* What the columns of one panel need. */
typedef struct columns {
    int64_t first, count;
    uint32_t *results; /* in the first row */
    float_vec scales[VECTORS], bias[VECTORS];
    sum_vec offsets[VECTORS]; /* a_zero * column_sums, for the first row's a_zero */
} columns;

/* Absent floats are zeros. */
static void read_floats(float_vec to[VECTORS], const float *list, const columns *c) {
    if (list && c->count == COLUMNS) {
        memcpy(to, list + c->first, COLUMNS * sizeof *list);
        return;
    }
    memset(to, 0, COLUMNS * sizeof *list);
    if (list)
        memcpy(to, list + c->first, (size_t)c->count * sizeof *list);
}

static void read_columns(const wf_byte_product *p, uint32_t a_zero, int64_t panel, columns *c) {
    c->first = panel * COLUMNS;
    c->count = wf_min(COLUMNS, p->n - c->first);
    read_floats(c->scales, p->b_scales, c);
    read_floats(c->bias, p->bias, c);
    for (int64_t v = 0; v < VECTORS; v++) {
        c->scales[v] *= p->a_scale;
        c->offsets[v] = a_zero * load(p->b.column_sums + c->first + v * SUMS);
    }
}

static void add_outliers(const wf_packed_integers *b, int64_t panel, tile *t) {
    for (int32_t i = b->first_outliers[panel]; i < b->first_outliers[panel + 1]; i++) {
        const wf_outlier each = b->outliers[i];
        UNROLLED(r, MOST_ROWS) {
            t->sums[0][r][each.column] += (uint32_t)(t->a[r * b->depth + each.row] * each.weight);
        }
    }
}

/* What `offsets` leaves out, if a has a zero point for each row or b has any:
 *
 *     sums[j] -= (a_zero[row] - a_zero[0]) * column_sums[j] + totals[row] * b_zero[j] */
static void subtract_zero_points(const wf_packed_integers *b, const wf_byte_rows *rows, int64_t row,
                                 int64_t column, uint32_t *sums) {
    const uint32_t a_zero = rows->zero_points[row] - rows->zero_points[0];
    const uint32_t total = rows->totals[row];
    for (int64_t j = 0; j < COLUMNS; j += SUMS)
        store(sums + j, load(sums + j) - a_zero * load(b->column_sums + column + j) -
                            total * load(b->zero_points + column + j));
}

/* to[r, j] = sums[r, j] - offsets[j], or that times scales[j] plus bias[j]. */
WF_ALWAYS_INLINE void write_rows(uint32_t *to, int64_t stride, const uint32_t *sums, int64_t count,
                                 const columns c, bool is_scaled) {
    for (int64_t r = 0; r < count; r++, to += stride, sums += COLUMNS) {
        UNROLLED(v, VECTORS) {
            const sum_vec sum = load(sums + v * (int64_t)SUMS) - c.offsets[v];
            const float_vec real = __builtin_convertvector((int_vec)sum, float_vec);
            store(to + v * (int64_t)SUMS,
                  is_scaled ? (sum_vec)(real * c.scales[v] + c.bias[v]) : sum);
        }
    }
}

/* Writes one panel of a tile, which starts at row `first` of the rows. */
static void finish_panel(const wf_byte_product *p, const wf_byte_rows *rows, int64_t first,
                         const columns *c, uint32_t *sums) {
    const int64_t count = wf_min(MOST_ROWS, rows->count - first);
    if (p->a_zero_stride || p->b.traits->has_zero_points)
        for (int64_t r = 0; r < count; r++)
            subtract_zero_points(&p->b, rows, first + r, c->first, sums + r * COLUMNS);
    const int64_t stride = rows->results_stride;
    uint32_t *to = c->results + first * stride;
    const bool is_whole = c->count == COLUMNS;
    write_rows(is_whole ? to : sums, is_whole ? stride : COLUMNS, sums, count, *c, p->b_scales);
    for (int64_t r = 0; !is_whole && r < count; r++)
        memcpy(to + r * stride, sums + r * COLUMNS, (size_t)c->count * sizeof *to);
}

/* `count` is 1 or MOST_PANELS. */
static void multiply_abreast(const wf_byte_product *p, const wf_byte_rows *rows, int64_t panel,
                             int64_t count, uint32_t *results) {
    const int64_t depth = p->b.depth, tiles = wf_divide_up(rows->count, MOST_ROWS);
    const bool has_next = panel + 2 * count <= p->b.panel_count;
    columns panels[MOST_PANELS];
    for (int64_t i = 0; i < count; i++) {
        read_columns(p, rows->zero_points[0], panel + i, &panels[i]);
        panels[i].results = results + i * COLUMNS;
    }
    tile t; /* with no initialiser, which would clear the sums */
    t.panels = count;
    t.depth = depth;
    t.b = p->b.panels + panel * depth * COLUMNS;
    t.is_widened = is_widened(&p->b);
    t.upcoming = has_next ? t.b + count * depth * COLUMNS : t.b;
    t.upcoming_step = (int64_t)WF_DEPTH_STEP * COLUMNS / tiles;
    for (int64_t first = 0; first < rows->count; first += MOST_ROWS) {
        t.rows = wf_min(MOST_ROWS, wf_round_up(rows->count - first, WF_TILE_ROWS));
        t.a = (const a_byte *)rows->bytes + first * depth;
        t.words = rows->words + first * depth;
        multiply_tile(&t);
        t.upcoming += t.upcoming_step * (depth / WF_DEPTH_STEP);
        if (TAKES_OUTLIERS)
            add_outliers(&p->b, panel, &t);
        for (int64_t i = 0; i < count; i++)
            finish_panel(p, rows, first, &panels[i], &t.sums[i][0][0]);
    }
}

static void multiply_panels(const wf_byte_product *p, const wf_byte_rows *rows, int64_t begin,
                            int64_t end) {
    for (int64_t panel = begin; panel < end;) {
        const int64_t count = end - panel < MOST_PANELS ? 1 : MOST_PANELS;
        multiply_abreast(p, rows, panel, count, rows->results + (panel - begin) * COLUMNS);
        panel += count;
    }
}

const wf_byte_kernels WF_FOR_THIS_ISA(wf_byte_kernels) = {MOST_ROWS, MOST_PANELS, TAKES_OUTLIERS,
                                                          read_rows, multiply_panels};
