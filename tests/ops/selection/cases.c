/* The references compare every pair, and share no method with the kernels. */
#include <math.h>

#include <weft/selection.h>

#include "support/op_case.h"

static double *integer_output(op_reference *r, int index, weft_shape shape) {
    double *y = op_output(r, index, shape);
    r->out[index].dtype = WEFT_I64;
    return y;
}

static int64_t product_of(const weft_shape *shape, int64_t first, int64_t end) {
    int64_t product = 1;
    for (int64_t axis = first; axis < end; axis++)
        product *= shape->dims[axis];
    return product;
}

/* An input as [outer, length, inner], where `length` stands for its axes [first, end). */
typedef struct slices {
    const op_array *x;
    int64_t first, end, outer, length, inner;
} slices;

static slices slices_of(const op_array *x, int64_t axis, int64_t axis_count) {
    const int64_t first = axis < 0 ? axis + x->shape.rank : axis, end = first + axis_count;
    return (slices){x,
                    first,
                    end,
                    product_of(&x->shape, 0, first),
                    product_of(&x->shape, first, end),
                    product_of(&x->shape, end, x->shape.rank)};
}

static double element_of(slices s, int64_t slice, int64_t i) {
    return s.x->data[(i / s.inner * s.length + slice) * s.inner + i % s.inner];
}

static void output_slices(op_reference *r, slices s, const double *positions, int64_t count) {
    weft_shape shape = {0};
    for (int64_t axis = 0; axis < s.x->shape.rank; axis++)
        if (axis <= s.first || axis >= s.end)
            shape.dims[shape.rank++] = axis == s.first ? count : s.x->shape.dims[axis];
    double *y = op_output(r, 0, shape);
    for (int64_t outer = 0; outer < s.outer; outer++)
        for (int64_t k = 0; k < count; k++)
            for (int64_t i = 0; i < s.inner; i++)
                *y++ = element_of(s, (int64_t)positions[k], outer * s.inner + i);
}

/* ---- Masks ---- */

static weft_value *build_nonzero(op_build *b) {
    return weft_nonzero(b->graph, b->in[0]);
}

static void nonzero_reference(op_reference *r) {
    const op_array *x = &r->in[0];
    int64_t count = 0;
    for (int64_t i = 0; i < x->count; i++)
        count += x->data[i] != 0;
    double *y = integer_output(r, 0, WEFT_SHAPE(count, x->shape.rank));
    for (int64_t i = 0; i < x->count; i++)
        for (int64_t axis = 0; x->data[i] != 0 && axis < x->shape.rank; axis++)
            *y++ =
                (double)(i / product_of(&x->shape, axis + 1, x->shape.rank) % x->shape.dims[axis]);
}

/* ints: the axis. */
static weft_value *build_masked(op_build *b) {
    return weft_masked_select(b->graph, b->in[0], b->row->ints[0], b->in[1]);
}

static void masked_reference(op_reference *r) {
    const slices s = slices_of(&r->in[0], r->row->ints[0], r->in[1].shape.rank);
    weft_shape covered = r->in[1].shape;
    for (int64_t axis = 0; axis < covered.rank; axis++)
        covered.dims[axis] = r->in[0].shape.dims[s.first + axis];
    double *positions = test_allocate((size_t)s.length + 1, sizeof *positions);
    int64_t count = 0;
    for (int64_t i = 0; i < s.length; i++)
        if (op_broadcast_at(&r->in[1], covered, i) != 0)
            positions[count++] = (double)i;
    output_slices(r, s, positions, count);
}

/* ---- Unique ---- */

/* ints: the axis. */
static weft_value *build_unique(op_build *b) {
    return weft_unique(b->graph, b->in[0], b->row->ints[0], &b->out[1], &b->out[2], &b->out[3]);
}

static bool comes_before(slices s, int64_t one, int64_t other) {
    for (int64_t i = 0; i < s.outer * s.inner; i++) {
        const double a = element_of(s, one, i), b = element_of(s, other, i);
        if (a != b && !(isnan(a) && isnan(b)))
            return a < b || isnan(b);
    }
    return false;
}

static void unique_reference(op_reference *r) {
    const slices s = slices_of(&r->in[0], r->row->ints[0], 1);
    bool *is_repeat = test_allocate((size_t)s.length + 1, sizeof *is_repeat);
    int64_t count = 0;
    for (int64_t i = 0; i < s.length; i++) {
        for (int64_t k = 0; k < i && !is_repeat[i]; k++)
            is_repeat[i] = !comes_before(s, i, k) && !comes_before(s, k, i);
        count += !is_repeat[i];
    }
    double *firsts = integer_output(r, 1, WEFT_SHAPE(count));
    double *inverse = integer_output(r, 2, WEFT_SHAPE(s.length));
    double *counts = integer_output(r, 3, WEFT_SHAPE(count));
    for (int64_t i = 0; i < s.length; i++) {
        int64_t place = 0;
        for (int64_t k = 0; k < s.length; k++)
            place += !is_repeat[k] && comes_before(s, k, i);
        inverse[i] = (double)place;
        counts[place]++;
        if (!is_repeat[i])
            firsts[place] = (double)i;
    }
    output_slices(r, s, firsts, count);
}

/* The inverse alone has a fixed shape, so it also generates as C. */
static weft_value *build_inverse(op_build *b) {
    weft_value *inverse;
    weft_unique(b->graph, b->in[0], b->row->ints[0], NULL, &inverse, NULL);
    return inverse;
}

static void inverse_reference(op_reference *r) {
    op_reference all = *r;
    unique_reference(&all);
    r->out[0] = all.out[2];
}

/* ---- Non-maximum suppression ---- */

/* reals: the thresholds of overlap and of score. ints: the most for each class. */
static weft_value *build_suppression(op_build *b) {
    return weft_non_max_suppression(b->graph, b->in[0], b->in[1], b->row->reals[0],
                                    b->row->reals[1], b->row->ints[0]);
}

static double intersection_over_union(const double *a, const double *b) {
    double shared = 1;
    for (int i = 0; i < 2; i++)
        shared *= fmax(0, fmin(fmax(a[i], a[i + 2]), fmax(b[i], b[i + 2])) -
                              fmax(fmin(a[i], a[i + 2]), fmin(b[i], b[i + 2])));
    const double areas = fabs((a[2] - a[0]) * (a[3] - a[1])) + fabs((b[2] - b[0]) * (b[3] - b[1]));
    return shared / (areas - shared);
}

/* Lists the kept boxes of one sample and class, and returns their count. */
static int64_t keep_boxes(const op_case *row, const double *boxes, const double *scores, int64_t n,
                          int64_t *kept) {
    bool *is_gone = test_allocate((size_t)n + 1, sizeof *is_gone);
    int64_t count = 0;
    while (count < row->ints[0]) {
        int64_t best = -1;
        for (int64_t i = 0; i < n; i++)
            if (!is_gone[i] && (float)scores[i] > (float)row->reals[1] &&
                (best < 0 || (float)scores[i] > (float)scores[best]))
                best = i;
        if (best < 0)
            break;
        kept[count++] = best;
        for (int64_t i = 0; i < n; i++)
            is_gone[i] |= i == best ||
                          intersection_over_union(boxes + 4 * i, boxes + 4 * best) > row->reals[0];
    }
    return count;
}

static void suppression_reference(op_reference *r) {
    const int64_t *dims = r->in[1].shape.dims, classes = dims[1], n = dims[2];
    int64_t *kept = test_allocate((size_t)r->in[1].count + 1, sizeof *kept), count = 0;
    int64_t *lines = test_allocate((size_t)r->in[1].count + 1, sizeof *lines);
    for (int64_t line = 0; line < dims[0] * classes; line++) {
        const int64_t end = count + keep_boxes(r->row, r->in[0].data + line / classes * n * 4,
                                               r->in[1].data + line * n, n, kept + count);
        while (count < end)
            lines[count++] = line;
    }
    double *y = integer_output(r, 0, WEFT_SHAPE(count, 3));
    for (int64_t i = 0; i < count; i++) {
        const int64_t sample = lines[i] / classes;
        *y++ = (double)sample;
        *y++ = (double)(lines[i] % classes);
        *y++ = (double)kept[i];
    }
}

static const op_excuse area_excuses[] = {
    {"Areas are computed in f32, as in ONNX Runtime, and leave its range.",
     OP_AT_TINY | OP_AT_HUGE | OP_AT_LARGEST, .inputs = OP_INPUT(0)},
    {0}};

static const op_excuse tie_excuses[] = {
    {"Ties shorten the result, but the upstream gradient has a fixed length.", OP_AT_ZEROS}, {0}};

#define F32_AND_I64 (OP_TYPE(WEFT_F32) | OP_TYPE(WEFT_I64))
#define COMPARES .flags = OP_EXACT | OP_NO_GRADIENT
#define MOVES .flags = OP_EXACT | OP_SECOND_DERIVATIVE
#define SUPPRESSES COMPARES, .excuses = area_excuses
#define MASK .dtype = WEFT_BOOL
#define EIGHT_ZEROS 0, 0, 0, 0, 0, 0, 0, 0

/* clang-format off */
static const op_case rows[] = {
    {"nonzero", build_nonzero, nonzero_reference, {{DIMS(3, 5, 7), ELEMENTS(0, 1, 0, 0, 2, 3, 0, 1)}},
     .dtypes = OP_ALL_TYPES, COMPARES},
    {"nonzero_of_odd_floats", build_nonzero, nonzero_reference,
     {{DIMS(5), ELEMENTS(-0.0, NAN, 0.25, 0, -INFINITY)}}, COMPARES},
    /* Some whole chunks of the mask are false. */
    {"nonzero_of_few", build_nonzero, nonzero_reference,
     {{DIMS(301), ELEMENTS(EIGHT_ZEROS, EIGHT_ZEROS, EIGHT_ZEROS, EIGHT_ZEROS, EIGHT_ZEROS,
                           EIGHT_ZEROS, EIGHT_ZEROS, EIGHT_ZEROS, EIGHT_ZEROS, 1, 0, 1)}},
     .dtypes = OP_TYPE(WEFT_BOOL), COMPARES},
    {"nonzero_of_zeros", build_nonzero, nonzero_reference, {{DIMS(9, 8), ELEMENTS(0)}},
     .dtypes = F32_AND_I64, COMPARES},
    {"nonzero_of_nothing", build_nonzero, nonzero_reference, {{DIMS(2, 0)}},
     .dtypes = F32_AND_I64, COMPARES},
    {"nonzero_of_scalar", build_nonzero, nonzero_reference, {{NO_DIMS, ELEMENTS(3)}},
     .dtypes = F32_AND_I64, COMPARES},

    {"masked_elements", build_masked, masked_reference, {{DIMS(9, 11)}, {DIMS(9, 11), MASK}},
     .dtypes = OP_ALL_TYPES, MOVES},
    {"masked_columns", build_masked, masked_reference, {{DIMS(2, 70)}, {DIMS(70), MASK}},
     .ints = {-1}, .dtypes = F32_AND_I64, MOVES},
    {"masked_by_broadcast", build_masked, masked_reference,
     {{DIMS(2, 3, 4, 5)}, {DIMS(3, 1), MASK, ELEMENTS(1, 0, 1)}},
     .ints = {1}, .dtypes = F32_AND_I64, MOVES},
    {"masked_by_constant", build_masked, masked_reference,
     {{DIMS(3, 4)}, {DIMS(4), MASK, ELEMENTS(0, 1, 1, 0), .flags = IN_CONSTANT}},
     .ints = {1}, .dtypes = F32_AND_I64, MOVES},
    {"masked_to_nothing", build_masked, masked_reference,
     {{DIMS(70, 2)}, {DIMS(70), MASK, ELEMENTS(0)}}, .dtypes = F32_AND_I64, MOVES},

    {"unique", build_unique, unique_reference, {{DIMS(71), ELEMENTS(4, 1, 0, 4, 9, 1, 1, 7, 3)}},
     .dtypes = OP_ALL_TYPES, COMPARES},
    {"unique_of_odd_floats", build_unique, unique_reference,
     {{DIMS(9), ELEMENTS(NAN, 0, INFINITY, -0.0, -NAN, -1, -INFINITY, INFINITY, NAN)}}, COMPARES},
    {"unique_of_distinct", build_unique, unique_reference, {{DIMS(2, 7), .flags = IN_DISTINCT}},
     .ints = {1}, MOVES, .excuses = tie_excuses},
    {"unique_rows", build_unique, unique_reference, {{DIMS(40, 5), .low = -1, .high = 1}},
     .dtypes = OP_INTEGERS, COMPARES},
    {"unique_rows_with_nan", build_unique, unique_reference,
     {{DIMS(5, 2), ELEMENTS(NAN, 2, 1, NAN, NAN, 1, 1, 3, NAN, 2)}},
     .dtypes = OP_TYPE(WEFT_F32), COMPARES},
    {"unique_planes", build_unique, unique_reference, {{DIMS(2, 2, 23, 1)}},
     .ints = {-2}, .dtypes = OP_TYPE(WEFT_BOOL), COMPARES},
    {"unique_of_nothing", build_unique, unique_reference, {{DIMS(0, 2)}},
     .dtypes = F32_AND_I64, COMPARES},
    {"unique_empty_rows", build_unique, unique_reference, {{DIMS(3, 0)}},
     .dtypes = F32_AND_I64, COMPARES},
    {"unique_inverse", build_inverse, inverse_reference, {{DIMS(12, 3), ELEMENTS(2, 1, 2, 2)}},
     .dtypes = F32_AND_I64, COMPARES},

    {"suppression", build_suppression, suppression_reference, {{DIMS(2, 45, 4)}, {DIMS(2, 3, 45)}},
     .reals = {0.3, -1.5}, .ints = {INT64_MAX}, SUPPRESSES},
    /* There are more lines than the CPU has teams, and more boxes than a GPU's block has threads. */
    {"suppression_of_many", build_suppression, suppression_reference,
     {{DIMS(1, 300, 4)}, {DIMS(1, 17, 300)}}, .reals = {0.1, 1.9}, .ints = {3},
     .dtypes = OP_TYPE(WEFT_F32), SUPPRESSES},
    /* Boxes 0 and 1 overlap by just the threshold, 2 is 0 mirrored, and 3 has no area. */
    {"suppression_of_ties", build_suppression, suppression_reference,
     {{DIMS(1, 5, 4), ELEMENTS(0, 0, 2, 2, 0, 0, 2, 1, 2, 2, 0, 0, 1, 1, 1, 1, 5, 5, 6, 6)},
      {DIMS(1, 2, 5), ELEMENTS(1, 1, 1, 1, -1, -0.0, NAN, 0, 2, 3)}},
     .reals = {0.5, -1}, .ints = {9}, .dtypes = OP_TYPE(WEFT_F32), SUPPRESSES},
    {"suppression_to_nothing", build_suppression, suppression_reference,
     {{DIMS(1, 20, 4)}, {DIMS(1, 1, 20)}}, .reals = {0.5, -9}, .ints = {0},
     .dtypes = OP_TYPE(WEFT_F32), SUPPRESSES},
    {"suppression_of_nothing", build_suppression, suppression_reference,
     {{DIMS(2, 0, 4)}, {DIMS(2, 3, 0)}}, .reals = {0.5, 0}, .ints = {9},
     .dtypes = OP_TYPE(WEFT_F32), SUPPRESSES},
};
/* clang-format on */
OP_CASES(selection, rows)
