#include "ops/coordinates.h"

/* ---- Reshaping: `params` is the expected shape ---- */

static weft_shape row_shape(const op_case *row) {
    weft_shape shape = {row->ints[0], {0}};
    for (int64_t axis = 0; axis < shape.rank; axis++)
        shape.dims[axis] = row->ints[1 + axis];
    return shape;
}

static weft_value *build_reshape(op_build *b) {
    return weft_reshape(b->graph, b->in[0], row_shape(b->row));
}

static weft_value *build_reshape_like(op_build *b) {
    return weft_reshape_like(b->graph, b->in[0], b->in[1]);
}

static weft_value *build_regroup(op_build *b) {
    weft_value *y = weft_unsqueeze(b->graph, weft_flatten(b->graph, b->in[0], 0, 1), -1);
    return weft_squeeze(b->graph, weft_unflatten(b->graph, y, 1, WEFT_SHAPE(1, WEFT_ANY, 2)), 1);
}

static void reshape_reference(op_reference *r) {
    double *y = op_output(r, 0, *(const weft_shape *)r->row->params);
    for (int64_t i = 0; i < r->in[0].count; i++)
        y[i] = r->in[0].data[i];
}

#define GIVES(...)                                                                                 \
    .params = &(const weft_shape) {                                                                \
        WEFT_COUNT_OF(int64_t, __VA_ARGS__), {                                                     \
            __VA_ARGS__                                                                            \
        }                                                                                          \
    }

/* ---- Permuting: the ints are the order ---- */

static weft_value *build_permute(op_build *b) {
    return weft_permute(b->graph, b->in[0], row_ints(b->row, 0, weft_value_shape(b->in[0]).rank));
}

static weft_value *build_transpose(op_build *b) {
    return weft_transpose(b->graph, b->in[0], -1, -2);
}

static double permuted(const op_reference *r, coordinates c) {
    coordinates from = c;
    for (int64_t axis = 0; axis < r->in[0].shape.rank; axis++)
        from.at[r->row->ints[axis]] = c.at[axis];
    return element_at(&r->in[0], from);
}

static void permute_reference(op_reference *r) {
    weft_shape shape = r->in[0].shape;
    for (int64_t axis = 0; axis < shape.rank; axis++)
        shape.dims[axis] = r->in[0].shape.dims[r->row->ints[axis]];
    fill_output(r, 0, shape, permuted);
}

/* ---- Broadcasting and tiling ---- */

static weft_value *build_expand(op_build *b) {
    return weft_expand(b->graph, b->in[0], row_shape(b->row));
}

static weft_value *build_expand_like(op_build *b) {
    return weft_expand_like(b->graph, b->in[0], b->in[1]);
}

static weft_value *build_tile(op_build *b) {
    return weft_tile(b->graph, b->in[0], row_ints(b->row, 1, b->row->ints[0]));
}

static double repeated(const op_reference *r, coordinates c) {
    const weft_shape from = r->in[0].shape;
    const int64_t added = ((const weft_shape *)r->row->params)->rank - from.rank;
    for (int64_t axis = 0; axis < from.rank; axis++)
        c.at[axis] = c.at[axis + added] % from.dims[axis];
    return element_at(&r->in[0], c);
}

static void repeat_reference(op_reference *r) {
    fill_output(r, 0, *(const weft_shape *)r->row->params, repeated);
}

/* ---- Picking along an axis: `params` lists the positions expected ---- */

static weft_value *build_slice(op_build *b) {
    const int64_t *ints = b->row->ints;
    return weft_slice(b->graph, b->in[0], ints[0], ints[1], ints[2], ints[3]);
}

static weft_value *build_flip(op_build *b) {
    return weft_flip(b->graph, b->in[0], b->row->ints[0]);
}

static weft_value *build_roll(op_build *b) {
    return weft_roll(b->graph, b->in[0], b->row->ints[0], b->row->ints[1]);
}

static weft_value *build_select(op_build *b) {
    const int64_t axis = b->row->ints[0];
    return weft_unsqueeze(b->graph, weft_select(b->graph, b->in[0], axis, b->row->ints[1]), axis);
}

static weft_value *build_pad_from_within(op_build *b) {
    weft_pad_options options = WEFT_PAD_DEFAULTS;
    options.mode = (weft_pad_mode)b->row->ints[3];
    weft_ints before = {-b->row->ints[0], {b->row->ints[1]}};
    weft_ints after = {-b->row->ints[0], {b->row->ints[2]}};
    return weft_pad(b->graph, b->in[0], before, after, &options);
}

static double picked(const op_reference *r, coordinates c) {
    c.at[row_axis(r)] = ((const weft_ints *)r->row->params)->items[c.at[row_axis(r)]];
    return element_at(&r->in[0], c);
}

static void pick_reference(op_reference *r) {
    weft_shape shape = r->in[0].shape;
    shape.dims[row_axis(r)] = ((const weft_ints *)r->row->params)->count;
    fill_output(r, 0, shape, picked);
}

#define PICKS(...)                                                                                 \
    .params = &(const weft_ints) {                                                                 \
        WEFT_COUNT_OF(int64_t, __VA_ARGS__), {                                                     \
            __VA_ARGS__                                                                            \
        }                                                                                          \
    }

/* ---- Splitting: the ints are the axis, the count and any lengths ---- */

enum { MOST_PARTS = 70 };

/* Gives the first, second and last parts, so that most get no gradient. */
static weft_value *build_split(op_build *b) {
    const int64_t *ints = b->row->ints;
    weft_value *parts[MOST_PARTS];
    weft_split(b->graph, b->in[0], ints[0], (size_t)ints[1], ints[2] ? ints + 2 : NULL, parts);
    b->out[1] = parts[1];
    b->out[2] = parts[ints[1] - 1];
    return parts[0];
}

/* `params` has the start and length of each of those three. */
static void split_reference(op_reference *r) {
    const int64_t *ranges = ((const weft_ints *)r->row->params)->items, axis = row_axis(r);
    for (int part = 0; part < 3; part++) {
        weft_shape shape = r->in[0].shape;
        shape.dims[axis] = ranges[2 * part + 1];
        double *y = op_output(r, part, shape);
        for (int64_t i = 0; i < weft_shape_count(shape); i++) {
            coordinates c = coordinates_of(shape, i);
            c.at[axis] += ranges[2 * part];
            y[i] = element_at(&r->in[0], c);
        }
    }
}

/* ---- Joining: the ints are the axis and the count ---- */

static weft_value *build_concat(op_build *b) {
    return weft_concat(b->graph, (weft_values){b->in, (size_t)b->row->ints[1]}, b->row->ints[0]);
}

static double joined(const op_reference *r, coordinates c) {
    const int64_t axis = row_axis(r);
    const op_array *part = r->in;
    for (; c.at[axis] >= part->shape.dims[axis]; part++)
        c.at[axis] -= part->shape.dims[axis];
    return element_at(part, c);
}

static void concat_reference(op_reference *r) {
    weft_shape shape = r->in[0].shape;
    for (int64_t i = 1; i < r->row->ints[1]; i++)
        shape.dims[row_axis(r)] += r->in[i].shape.dims[row_axis(r)];
    fill_output(r, 0, shape, joined);
}

static weft_value *build_stack(op_build *b) {
    return weft_stack(b->graph, WEFT_VALUES(b->in[0], b->in[1], b->in[0]), -1);
}

static double stacked(const op_reference *r, coordinates c) {
    return element_at(&r->in[c.at[2] % 2], c);
}

static void stack_reference(op_reference *r) {
    fill_output(r, 0, WEFT_SHAPE(r->in[0].shape.dims[0], r->in[0].shape.dims[1], 3), stacked);
}

/* ---- Padding the last two of three axes: two ints before, and two after ---- */

static weft_value *build_pad(op_build *b) {
    weft_pad_options options = WEFT_PAD_DEFAULTS;
    options.value = 1;
    return weft_pad(b->graph, b->in[0], row_ints(b->row, 0, 2), row_ints(b->row, 2, 2), &options);
}

static double padded(const op_reference *r, coordinates c) {
    for (int axis = 1; axis < 3; axis++) {
        c.at[axis] -= r->row->ints[axis - 1];
        if (c.at[axis] < 0 || c.at[axis] >= r->in[0].shape.dims[axis])
            return 1;
    }
    return element_at(&r->in[0], c);
}

static void pad_reference(op_reference *r) {
    weft_shape shape = r->in[0].shape;
    for (int axis = 1; axis < 3; axis++)
        shape.dims[axis] += r->row->ints[axis - 1] + r->row->ints[axis + 1];
    fill_output(r, 0, shape, padded);
}

/* clang-format off */
static const op_case rows[] = {
    {"reshape", build_reshape, reshape_reference, {{DIMS(2, 3, 4)}}, .ints = {2, WEFT_ANY, 6},
     GIVES(4, 6), MOVES},
    {"reshape_keep", build_reshape, reshape_reference, {{DIMS(2, 3, 4)}},
     .ints = {4, WEFT_KEEP, WEFT_KEEP, WEFT_ANY, 2}, GIVES(2, 3, 2, 2), MOVES_F32},
    {"reshape_empty", build_reshape, reshape_reference, {{DIMS(0, 3, 4)}},
     .ints = {2, WEFT_KEEP, WEFT_ANY}, GIVES(0, 12), MOVES_F32},
    {"reshape_scalar", build_reshape, reshape_reference, {{NO_DIMS}}, .ints = {2, 1, 1},
     GIVES(1, 1), MOVES_F32},
    {"reshape_like", build_reshape_like, reshape_reference, {{DIMS(2, 6)}, {DIMS(3, 2, 2)}},
     GIVES(3, 2, 2), MOVES_F32},
    {"regroup", build_regroup, reshape_reference, {{DIMS(2, 3, 4)}}, GIVES(6, 2, 2, 1), MOVES_F32},

    {"permute", build_permute, permute_reference, {{DIMS(2, 3, 4, 5)}}, .ints = {2, 0, 3, 1},
     MOVES},
    {"transpose", build_transpose, permute_reference, {{DIMS(2, 37, 9)}}, .ints = {0, 2, 1},
     MOVES_F32},

    {"expand", build_expand, repeat_reference, {{DIMS(3, 1)}}, .ints = {3, 2, WEFT_KEEP, 9},
     GIVES(2, 3, 9), MOVES},
    {"expand_to_nothing", build_expand, repeat_reference, {{DIMS(3, 1)}},
     .ints = {2, WEFT_KEEP, 0}, GIVES(3, 0), MOVES_F32},
    {"expand_like", build_expand_like, repeat_reference, {{DIMS(1, 4)}, {DIMS(2, 3, 4)}},
     GIVES(2, 3, 4), MOVES_F32},
    {"tile", build_tile, repeat_reference, {{DIMS(2, 3)}}, .ints = {3, 2, 1, 3}, GIVES(2, 2, 9),
     MOVES},

    {"slice", build_slice, pick_reference, {{DIMS(3, 7, 2)}}, .ints = {1, 1, -1, 2},
     PICKS(1, 3, 5), MOVES},
    {"slice_backwards", build_slice, pick_reference, {{DIMS(8, 3)}}, .ints = {0, 100, 1, -3},
     PICKS(7, 4), MOVES_F32},
    {"slice_clamped", build_slice, pick_reference, {{DIMS(2, 3)}}, .ints = {-1, -9, WEFT_END, 1},
     PICKS(0, 1, 2), MOVES_F32},
    {"slice_huge_step", build_slice, pick_reference, {{DIMS(2, 3)}},
     .ints = {1, -1, WEFT_BEFORE_START, INT64_MIN}, PICKS(2), MOVES_F32},
    {"slice_empty", build_slice, pick_reference, {{DIMS(2, 5)}}, .ints = {1, 3, 2, 1},
     .params = &(const weft_ints){0}, MOVES_F32},
    {"flip", build_flip, pick_reference, {{DIMS(2, 4)}}, .ints = {1}, PICKS(3, 2, 1, 0), MOVES_F32},
    {"select", build_select, pick_reference, {{DIMS(2, 4, 3)}}, .ints = {1, 2}, PICKS(2), MOVES_F32},
    {"select_last", build_select, pick_reference, {{DIMS(4, 3)}}, .ints = {0, -1}, PICKS(3),
     MOVES_F32},
    {"roll", build_roll, pick_reference, {{DIMS(2, 5)}}, .ints = {1, 2}, PICKS(3, 4, 0, 1, 2),
     MOVES},
    {"roll_back", build_roll, pick_reference, {{DIMS(3, 2)}}, .ints = {0, -7}, PICKS(1, 2, 0),
     MOVES_F32},

    {"split", build_split, split_reference, {{DIMS(3, 12)}}, .ints = {1, 3},
     PICKS(0, 4, 4, 4, 8, 4), MOVES},
    {"split_unevenly", build_split, split_reference, {{DIMS(9, 2)}}, .ints = {0, 3, 2, WEFT_ANY, 3},
     PICKS(0, 2, 2, 4, 6, 3), MOVES_F32},
    {"split_ten", build_split, split_reference, {{DIMS(14, 2)}},
     .ints = {0, 10, 2, 1, 1, 0, 1, 1, WEFT_ANY, 1, 1, 3}, PICKS(0, 2, 2, 1, 11, 3), MOVES_F32},
    {"split_many", build_split, split_reference, {{DIMS(140)}}, .ints = {0, MOST_PARTS},
     PICKS(0, 2, 2, 2, 138, 2), MOVES_F32},

    {"concat", build_concat, concat_reference, {{DIMS(2, 3, 4)}, {DIMS(2, 0, 4)}, {DIMS(2, 5, 4)}},
     .ints = {-2, 3}, MOVES},
    {"concat_one", build_concat, concat_reference, {{DIMS(2, 3)}}, .ints = {1, 1}, MOVES_F32},
    {"concat_ten", build_concat, concat_reference,
     {{DIMS(2)}, {DIMS(1)}, {DIMS(2)}, {DIMS(3)}, {DIMS(2)}, {DIMS(1)}, {DIMS(1)}, {DIMS(2)},
      {DIMS(4)}, {DIMS(2)}}, .ints = {0, 10}, MOVES_F32},
    {"stack", build_stack, stack_reference, {{DIMS(2, 4)}, {DIMS(2, 4)}}, MOVES_F32},

    {"pad", build_pad, pad_reference, {{DIMS(2, 3, 4)}}, .ints = {1, 2, 0, 9}, MOVES},
    {"pad_and_crop", build_pad, pad_reference, {{DIMS(2, 3, 4)}}, .ints = {-1, 2, 2, -3}, MOVES_F32},
    {"pad_crops_all", build_pad, pad_reference, {{DIMS(2, 3, 4)}}, .ints = {-4, 6, 3, -5},
     MOVES_F32},
    {"pad_empty", build_pad, pad_reference, {{DIMS(2, 0, 4)}}, .ints = {1, 0, 1, 1}, MOVES_F32},
    {"pad_reflect", build_pad_from_within, pick_reference, {{DIMS(2, 3)}},
     .ints = {-1, 2, 4, WEFT_PAD_REFLECT}, PICKS(2, 1, 0, 1, 2, 1, 0, 1, 2), MOVES},
    {"pad_edge", build_pad_from_within, pick_reference, {{DIMS(3, 2)}},
     .ints = {-2, 2, -1, WEFT_PAD_EDGE}, PICKS(0, 0, 0, 1), MOVES_F32},
    {"pad_crop_then_wrap", build_pad_from_within, pick_reference, {{DIMS(2, 5)}},
     .ints = {-1, -1, 2, WEFT_PAD_WRAP}, PICKS(1, 2, 3, 4, 1, 2), MOVES_F32},
    {"pad_wrap_after_cropping_the_end", build_pad_from_within, pick_reference, {{DIMS(5, 2)}},
     .ints = {-2, 3, -3, WEFT_PAD_WRAP}, PICKS(1, 0, 1, 0, 1), MOVES_F32},
    {"pad_wrap_the_one_that_is_left", build_pad_from_within, pick_reference, {{DIMS(2, 5)}},
     .ints = {-1, -4, 2, WEFT_PAD_WRAP}, PICKS(4, 4, 4), MOVES_F32},
    {"pad_crop_and_reflect", build_pad_from_within, pick_reference, {{DIMS(2, 5)}},
     .ints = {-1, -3, 2, WEFT_PAD_REFLECT}, PICKS(3, 4, 3, 2), MOVES_F32},
    {"pad_wrap", build_pad_from_within, pick_reference, {{DIMS(2, 3)}},
     .ints = {-1, 4, 1, WEFT_PAD_WRAP}, PICKS(2, 0, 1, 2, 0, 1, 2, 0), MOVES_F32},
};
/* clang-format on */
OP_CASES(layout, rows)

/* ---- Sliding windows: the ints are the axis, the size and the step ---- */

static weft_value *build_unfold(op_build *b) {
    return weft_unfold(b->graph, b->in[0], b->row->ints[0], b->row->ints[1], b->row->ints[2]);
}

static double unfolded(const op_reference *r, coordinates c) {
    c.at[row_axis(r)] = c.at[row_axis(r)] * r->row->ints[2] + c.at[r->in[0].shape.rank];
    return element_at(&r->in[0], c);
}

static void unfold_reference(op_reference *r) {
    weft_shape shape = r->in[0].shape;
    shape.dims[row_axis(r)] = (shape.dims[row_axis(r)] - r->row->ints[1]) / r->row->ints[2] + 1;
    shape.dims[shape.rank++] = r->row->ints[1];
    fill_output(r, 0, shape, unfolded);
}

#define UNFOLD(name, ...)                                                                          \
    { name, build_unfold, unfold_reference, __VA_ARGS__ }

/* The variant with WEFT_ANY leaves axis 0 open, so the rows that unfold it test an unknown length.
 */
/* clang-format off */
static const op_case unfold_rows[] = {
    UNFOLD("unfold", {{DIMS(3, 23)}}, .ints = {-1, 9, 2}, MOVES),
    UNFOLD("unfold_first_axis", {{DIMS(8, 3)}}, .ints = {0, 3, 1}, MOVES),
    UNFOLD("unfold_middle_axis", {{DIMS(2, 8, 3, 2)}}, .ints = {1, 3, 2}, MOVES_F32),
    UNFOLD("unfold_with_gaps", {{DIMS(12, 2)}}, .ints = {0, 2, 4}, MOVES_F32),
    UNFOLD("unfold_end_to_end", {{DIMS(2, 6)}}, .ints = {1, 3, 3}, MOVES_F32),
    UNFOLD("unfold_huge_step", {{DIMS(5, 3)}}, .ints = {0, 4, INT64_MAX}, MOVES_F32),
    UNFOLD("unfold_empty_windows", {{DIMS(2, 4)}}, .ints = {1, 0, 2}, MOVES_F32),
    UNFOLD("unfold_empty", {{DIMS(4, 0)}}, .ints = {0, 2, 1}, MOVES_F32),
    UNFOLD("unfold_threaded", {{DIMS(2, 12401)}}, .ints = {1, 7, 5}, .dtypes = OP_TYPE(WEFT_F32)),
};
/* clang-format on */
OP_CASES(layout, unfold_rows)
