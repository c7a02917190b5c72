/* Packing the second operand of a product of bytes. cpu.h describes the result. */
#include <stdlib.h>
#include <string.h>

#include "ops/integer_product/cpu.h"

/* An outlier costs as much as some 50 other weights, so with more than this share of them the
 * kernel for 16-bit operands is the faster one. */
enum { WEIGHTS_PER_OUTLIER = 128 };
enum { MOST_GROUP_SUM = 128, QUAD_BYTES = 4 * WF_PANEL_COLUMNS };

static wf_packed_integers sizes_of(int64_t k, int64_t n) {
    wf_packed_integers b = {.depth = wf_round_up(k, WF_DEPTH_STEP),
                            .panel_count = wf_divide_up(n, WF_PANEL_COLUMNS)};
    b.most_outliers = wf_min(k * n / WEIGHTS_PER_OUTLIER, INT32_MAX);
    return b;
}

int64_t wf_packed_integer_bytes(int64_t k, int64_t n) {
    const wf_packed_integers b = sizes_of(k, n);
    const int64_t columns = b.panel_count * WF_PANEL_COLUMNS;
    const int64_t words = 2 * columns + b.panel_count + 1 + b.most_outliers;
    return wf_round_up(columns * b.depth + 4 * words + (int64_t)sizeof *b.traits, 64);
}

wf_packed_integers wf_packed_integers_at(void *memory, int64_t k, int64_t n) {
    wf_packed_integers b = sizes_of(k, n);
    const int64_t columns = b.panel_count * WF_PANEL_COLUMNS;
    b.panels = memory;
    b.column_sums = (int32_t *)(b.panels + columns * b.depth);
    b.zero_points = b.column_sums + columns;
    b.first_outliers = b.zero_points + columns;
    b.outliers = (wf_outlier *)(b.first_outliers + b.panel_count + 1);
    b.traits = (wf_packed_traits *)(b.outliers + b.most_outliers);
    return b;
}

static int8_t *panel_of(const wf_packed_integers *b, int64_t panel) {
    return b->panels + panel * b->depth * WF_PANEL_COLUMNS;
}

static int8_t *weight_in(int8_t *panel, int64_t row, int64_t column) {
    return panel + (row >> 2) * QUAD_BYTES + column * 4 + (row & 3);
}

typedef struct job {
    wf_packed_integers packed;
    wf_matrix b;
    int64_t k, n;
} job;

static void fill_panels(void *argument, int64_t begin, int64_t end, const wf_cpu *worker) {
    (void)worker;
    const job j = *(const job *)argument;
    const uint8_t flip = j.b.dtype == WEFT_U8 ? 0x80 : 0;
    for (int64_t panel = begin; panel < end; panel++) {
        const int64_t first = panel * WF_PANEL_COLUMNS;
        const int64_t width = wf_min(WF_PANEL_COLUMNS, j.n - first);
        int8_t *to = panel_of(&j.packed, panel);
        int32_t sums[WF_PANEL_COLUMNS] = {0};
        memset(to, 0, (size_t)j.packed.depth * WF_PANEL_COLUMNS);
        for (int64_t row = 0; row < j.k; row++) {
            const uint8_t *from = (const uint8_t *)j.b.data + row * j.b.row_stride;
            for (int64_t column = 0; column < width; column++) {
                const int8_t weight = (int8_t)(from[(first + column) * j.b.column_stride] ^ flip);
                *weight_in(to, row, column) = weight;
                sums[column] += weight;
            }
        }
        memcpy(j.packed.column_sums + first, sums, sizeof sums);
    }
}

/* ---- Outliers ---- */

/* The rows of a group, counted from its first, which is row 0 or 2 of a step. */
static const int group_rows[] = {0, 1, 4, 5};

/* The row of the largest weight of the sign that breaks the group's bound, or -1. */
static int64_t find_outlier(int8_t *panel, int64_t first_row, int64_t column) {
    const int8_t *group = weight_in(panel, first_row, column);
    const int weights[] = {group[0], group[1], group[QUAD_BYTES], group[QUAD_BYTES + 1]};
    const int sum = weights[0] + weights[1] + weights[2] + weights[3];
    const int magnitudes = abs(weights[0]) + abs(weights[1]) + abs(weights[2]) + abs(weights[3]);
    if ((magnitudes + abs(sum)) / 2 <= MOST_GROUP_SUM)
        return -1;
    const int sign = sum < 0 ? -1 : 1;
    int largest = 0;
    for (int i = 1; i < 4; i++)
        largest = sign * weights[i] > sign * weights[largest] ? i : largest;
    return first_row + group_rows[largest];
}

/* Continues the list with the panel's outliers. False if it has no room for all. */
static bool take_outliers(const wf_packed_integers *b, int64_t panel) {
    int8_t *weights = panel_of(b, panel);
    int32_t *count = &b->first_outliers[panel + 1];
    *count = b->first_outliers[panel];
    for (int64_t group = 0; group < b->depth / 4; group++) {
        const int64_t first_row = group / 2 * WF_DEPTH_STEP + group % 2 * 2;
        for (int64_t column = 0; column < WF_PANEL_COLUMNS; column++) {
            for (int64_t row; (row = find_outlier(weights, first_row, column)) >= 0;) {
                if (*count == b->most_outliers)
                    return false;
                int8_t *weight = weight_in(weights, row, column);
                b->outliers[(*count)++] = (wf_outlier){(uint16_t)row, (uint8_t)column, *weight};
                *weight = 0;
            }
        }
    }
    return true;
}

/* Puts back the outliers of the first `count` panels, and empties the list. */
static void return_outliers(const wf_packed_integers *b, int64_t count) {
    for (int64_t panel = 0; panel < count; panel++) {
        for (int32_t i = b->first_outliers[panel]; i < b->first_outliers[panel + 1]; i++) {
            const wf_outlier each = b->outliers[i];
            *weight_in(panel_of(b, panel), each.row, each.column) = each.weight;
        }
    }
    memset(b->first_outliers, 0, (size_t)(b->panel_count + 1) * sizeof *b->first_outliers);
}

bool wf_make_groups_small(const wf_packed_integers *b) {
    for (int64_t panel = 0; panel < b->panel_count; panel++) {
        if (!take_outliers(b, panel)) {
            return_outliers(b, panel + 1);
            return false;
        }
    }
    return true;
}

void wf_pack_integers(const wf_cpu *cpu, void *memory, wf_matrix b, wf_matrix zero, int64_t k,
                      int64_t n) {
    enum { GRAIN_BYTES = 1 << 14 };
    const wf_packed_integers packed = wf_packed_integers_at(memory, k, n);
    const char *end = (char *)memory + wf_packed_integer_bytes(k, n);
    memset(packed.zero_points, 0, (size_t)(end - (char *)packed.zero_points));
    wf_parallel_for(cpu, packed.panel_count, GRAIN_BYTES / (packed.depth * WF_PANEL_COLUMNS),
                    fill_panels, &(job){packed, b, k, n});
    packed.traits->has_small_groups =
        wf_byte_kernels_for(cpu)->takes_outliers && wf_make_groups_small(&packed);
    const uint8_t *points = zero.data, flip = b.dtype == WEFT_U8 ? 0x80 : 0;
    for (int64_t column = 0; column < n; column++) {
        const uint8_t point = points ? points[column * zero.column_stride] : 0;
        packed.zero_points[column] = (point ^ flip ^ 0x80) - 128;
        packed.traits->has_zero_points |= packed.zero_points[column] != 0;
    }
}
