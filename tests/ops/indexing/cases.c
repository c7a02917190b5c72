#include "ops/coordinates.h"

/* ---- Gathering and scattering: input 1 has the indices, and the first int is the axis ---- */

static weft_value *build_embedding(op_build *b) {
    return weft_embedding(b->graph, b->in[0], b->in[1]);
}

static weft_value *build_index_select(op_build *b) {
    return weft_index_select(b->graph, b->in[0], b->row->ints[0], b->in[1]);
}

static weft_value *build_index_add(op_build *b) {
    return weft_index_add(b->graph, b->in[0], b->row->ints[0], b->in[1], b->in[2]);
}

static weft_value *build_gather(op_build *b) {
    return weft_gather(b->graph, b->in[0], b->row->ints[0], b->in[1]);
}

static weft_value *build_scatter(op_build *b) {
    return weft_scatter(b->graph, b->in[0], b->row->ints[0], b->in[1], b->in[2]);
}

static weft_value *build_scatter_add(op_build *b) {
    return weft_scatter_add(b->graph, b->in[0], b->row->ints[0], b->in[1], b->in[2]);
}

/* Where in x an item belongs, when indices name slices and when they name elements. */
static coordinates place_in_slice(const op_reference *r, coordinates item) {
    const int64_t axis = row_axis(r), index_rank = r->in[1].shape.rank;
    coordinates index = {{0}}, place = item;
    for (int64_t i = 0; i < index_rank; i++)
        index.at[i] = item.at[axis + i];
    place.at[axis] = (int64_t)element_at(&r->in[1], index);
    for (int64_t i = axis + 1; i < r->in[0].shape.rank; i++)
        place.at[i] = item.at[i - 1 + index_rank];
    return place;
}

static coordinates place_of_element(const op_reference *r, coordinates item) {
    item.at[row_axis(r)] = (int64_t)element_at(&r->in[1], item);
    return item;
}

static double selected(const op_reference *r, coordinates c) {
    return element_at(&r->in[0], place_in_slice(r, c));
}

static double gathered(const op_reference *r, coordinates c) {
    return element_at(&r->in[0], place_of_element(r, c));
}

static void index_select_reference(op_reference *r) {
    weft_shape shape = {0};
    for (int64_t axis = 0; axis < r->in[0].shape.rank; axis++) {
        if (axis != row_axis(r))
            shape.dims[shape.rank++] = r->in[0].shape.dims[axis];
        for (int64_t i = 0; axis == row_axis(r) && i < r->in[1].shape.rank; i++)
            shape.dims[shape.rank++] = r->in[1].shape.dims[i];
    }
    fill_output(r, 0, shape, selected);
}

static void gather_reference(op_reference *r) {
    fill_output(r, 0, r->in[1].shape, gathered);
}

static void write_reference(op_reference *r) {
    double *y = op_output(r, 0, r->in[0].shape);
    for (int64_t i = 0; i < r->in[0].count; i++)
        y[i] = r->in[0].data[i];
    for (int64_t i = 0; i < r->in[2].count; i++) {
        const coordinates item = coordinates_of(r->in[2].shape, i);
        const bool slices = r->row->build == build_index_add;
        double *place =
            y + index_of(r->in[0].shape, (slices ? place_in_slice : place_of_element)(r, item));
        *place = r->in[2].data[i] + (r->row->build == build_scatter ? 0 : *place);
    }
}

/* ---- Positions and masks ---- */

static weft_value *build_one_hot(op_build *b) {
    return weft_one_hot(b->graph, b->in[0], 5, b->dtype);
}

static double is_hot(const op_reference *r, coordinates c) {
    return element_at(&r->in[0], c) == (double)c.at[2];
}

static void one_hot_reference(op_reference *r) {
    fill_output(r, 0, WEFT_SHAPE(r->in[0].shape.dims[0], r->in[0].shape.dims[1], 5), is_hot);
}

static weft_value *build_positions(op_build *b) {
    b->out[1] = weft_arange(b->graph, b->dtype, 7, 0, -3);
    return weft_positions(b->graph, b->in[0], 0, b->dtype);
}

static double counted_up(const op_reference *r, coordinates c) {
    (void)r;
    return (double)c.at[0];
}

static void positions_reference(op_reference *r) {
    fill_output(r, 0, WEFT_SHAPE(r->in[0].shape.dims[0]), counted_up);
    memcpy(op_output(r, 1, WEFT_SHAPE(3)), (double[]){7, 4, 1}, 3 * sizeof(double));
}

static weft_value *build_tril(op_build *b) {
    return weft_tril(b->graph, b->in[0], b->row->ints[0]);
}

static weft_value *build_triu(op_build *b) {
    return weft_triu(b->graph, b->in[0], b->row->ints[0]);
}

static double masked(const op_reference *r, coordinates c) {
    const int64_t rank = r->in[0].shape.rank, diagonal = c.at[rank - 1] - c.at[rank - 2];
    const bool kept =
        r->row->build == build_tril ? diagonal <= r->row->ints[0] : diagonal >= r->row->ints[0];
    return kept ? element_at(&r->in[0], c) : 0;
}

static void triangle_reference(op_reference *r) {
    fill_output(r, 0, r->in[0].shape, masked);
}

/* ---- Resizing axes 1 and 2: the ints are their lengths, and the reals any scales ---- */

typedef struct resizing {
    weft_resize_options options;
    double rows[6], columns[6]; /* the source coordinates expected */
} resizing;

static weft_value *build_resize(op_build *b) {
    const weft_resize_options *options = &((const resizing *)b->row->params)->options;
    if (b->row->reals[0] > 0)
        return weft_resize_by(b->graph, b->in[0], b->row->reals, 2, options);
    return weft_resize(b->graph, b->in[0], row_ints(b->row, 0, 2), options);
}

static double tent(double distance) {
    return fmax(0, 1 - fabs(distance));
}

/* Keys's cubic with a = -0.75, in its factored form. */
static double keys(double distance) {
    const double d = fabs(distance);
    return d <= 1  ? (d - 1) * (1.25 * d * d - d - 1)
           : d < 2 ? -0.75 * (d - 1) * (d - 2) * (d - 2)
                   : 0;
}

static double sampled_cubically(const op_reference *r, coordinates c) {
    const resizing *expected = r->row->params;
    const double at[] = {expected->rows[c.at[1]], expected->columns[c.at[2]]};
    double sum = 0;
    for (int tap = 0; tap < 16; tap++) {
        double weight = 1;
        for (int i = 0; i < 2; i++) {
            const double place = floor(at[i]) - 1 + (i ? tap % 4 : tap / 4);
            weight *= keys(at[i] - place);
            c.at[1 + i] = (int64_t)fmin(fmax(place, 0), (double)r->in[0].shape.dims[1 + i] - 1);
        }
        sum += weight * element_at(&r->in[0], c);
    }
    return sum;
}

static double sampled(const op_reference *r, coordinates c) {
    const resizing *expected = r->row->params;
    const double row = expected->rows[c.at[1]], column = expected->columns[c.at[2]];
    double sum = 0;
    for (c.at[1] = 0; c.at[1] < r->in[0].shape.dims[1]; c.at[1]++)
        for (c.at[2] = 0; c.at[2] < r->in[0].shape.dims[2]; c.at[2]++)
            sum += tent(row - (double)c.at[1]) * tent(column - (double)c.at[2]) *
                   element_at(&r->in[0], c);
    return sum;
}

static void resize_reference(op_reference *r) {
    weft_shape shape = r->in[0].shape;
    shape.dims[1] = r->row->ints[0];
    shape.dims[2] = r->row->ints[1];
    const bool is_cubic = ((const resizing *)r->row->params)->options.mode == WEFT_RESIZE_CUBIC;
    fill_output(r, 0, shape, is_cubic ? sampled_cubically : sampled);
}

static const op_excuse cubic_excuses[] = {
    {"Weights of 0 and of both signs turn an infinity into NaN, as they do in PyTorch.",
     OP_AT_INFINITIES},
    {"A cubic overshoots, so the first axis may overflow before the second brings it back.",
     OP_AT_LARGEST, .dtypes = OP_RANGE_OF_F32},
    {0}};

static const op_excuse short_sum_excuses[] = {
    {"Short sums are kept in f32, and overflow before they cancel.", OP_AT_LARGEST,
     .dtypes = OP_RANGE_OF_F32},
    {0}};

/* clang-format off */
#define RESIZING(mode, coordinates, rounding, channels_last, ...)                                  \
    .params = &(const resizing){{sizeof(weft_resize_options), WEFT_RESIZE_##mode,                  \
        WEFT_COORDINATES_##coordinates, WEFT_ROUND_##rounding, channels_last}, __VA_ARGS__}
#define BELOW(limit) .dtype = WEFT_I32, .high = (limit)
#define WIDE_BELOW(limit) .dtype = WEFT_I64, .high = (limit)
#define ADDS .dtypes = (OP_FLOATS | OP_INTEGERS), .flags = OP_SECOND_DERIVATIVE

static const op_case rows[] = {
    {"embedding", build_embedding, index_select_reference, {{DIMS(5, 9)}, {DIMS(2, 4), BELOW(5)}},
     MOVES},
    {"embedding_of_nothing", build_embedding, index_select_reference,
     {{DIMS(5, 3)}, {DIMS(0, 4), BELOW(5)}}, MOVES_F32},
    {"index_select_last", build_index_select, index_select_reference,
     {{DIMS(3, 4)}, {DIMS(6), WIDE_BELOW(4)}}, .ints = {-1}, MOVES},
    {"index_select_scalar", build_index_select, index_select_reference,
     {{DIMS(2, 4, 3)}, {NO_DIMS, BELOW(4)}}, .ints = {1}, MOVES_F32},
    {"index_select_large", build_index_select, index_select_reference,
     {{DIMS(2, 7, 131)}, {DIMS(257), BELOW(7)}}, .ints = {1}, LARGE_F32},
    {"index_add", build_index_add, write_reference,
     {{DIMS(2, 3, 6)}, {DIMS(5), WIDE_BELOW(3)}, {DIMS(2, 5, 6)}}, .ints = {1}, ADDS},
    {"index_add_large", build_index_add, write_reference,
     {{DIMS(7, 259)}, {DIMS(401), BELOW(7)}, {DIMS(401, 259)}}, LARGE_F32},
    {"gather", build_gather, gather_reference, {{DIMS(3, 4, 2)}, {DIMS(3, 6, 2), WIDE_BELOW(4)}},
     .ints = {1}, MOVES},
    {"gather_narrower", build_gather, gather_reference, {{DIMS(3, 4, 5)}, {DIMS(2, 3, 2), BELOW(5)}},
     .ints = {2}, MOVES_F32},
    {"scatter", build_scatter, write_reference, {{DIMS(3, 4)}, {DIMS(3, 6), BELOW(4)}, {DIMS(3, 6)}},
     .ints = {1}, MOVES},
    {"scatter_narrower", build_scatter, write_reference,
     {{DIMS(3, 4)}, {DIMS(5, 2), BELOW(3)}, {DIMS(5, 2)}}, MOVES_F32},
    {"scatter_add", build_scatter_add, .excuses = short_sum_excuses, .reference = write_reference,
     {{DIMS(3, 4)}, {DIMS(6, 4), WIDE_BELOW(3)}, {DIMS(6, 4)}}, ADDS},
    {"scatter_add_large", build_scatter_add, write_reference,
     {{DIMS(301, 9)}, {DIMS(301, 230), BELOW(9)}, {DIMS(301, 230)}}, .ints = {1}, LARGE_F32},

    {"one_hot", build_one_hot, one_hot_reference, {{DIMS(2, 3), WIDE_BELOW(5)}},
     .dtypes = OP_ALL_TYPES, .flags = OP_EXACT | OP_NO_GRADIENT},
    {"positions", build_positions, positions_reference, {{DIMS(6, 2)}},
     .dtypes = OP_FLOATS | OP_INTEGERS, .flags = OP_EXACT | OP_NO_GRADIENT},
    {"tril", build_tril, triangle_reference, {{DIMS(2, 4, 5)}}, .ints = {-1}, MOVES},
    {"triu", build_triu, triangle_reference, {{DIMS(5, 4)}}, .ints = {1}, MOVES_F32},

    {"nearest", build_resize, resize_reference, {{DIMS(2, 3, 5)}}, .ints = {5, 2},
     RESIZING(NEAREST, DEFAULT, DOWN, 0, {0, 0, 1, 1, 2}, {0, 2}), MOVES},
    {"nearest_exact", build_resize, resize_reference, {{DIMS(2, 3, 5)}}, .ints = {5, 2},
     RESIZING(NEAREST, HALF_PIXEL, HALF_UP, 0, {0, 0, 1, 2, 2}, {1, 3}), MOVES_F32},
    {"nearest_half_down", build_resize, resize_reference, {{DIMS(1, 2, 4)}}, .ints = {4, 2},
     RESIZING(NEAREST, ASYMMETRIC, HALF_DOWN, 0, {0, 0, 1, 1}, {0, 2}), MOVES_F32},
    {"nearest_up", build_resize, resize_reference, {{DIMS(1, 2, 5)}}, .ints = {4, 2},
     RESIZING(NEAREST, ASYMMETRIC, UP, 0, {0, 1, 1, 1}, {0, 3}), MOVES_F32},
    {"nearest_by_scale", build_resize, resize_reference, {{DIMS(1, 3, 4)}}, .ints = {6, 4},
     .reals = {2.3, 1.1}, RESIZING(NEAREST, DEFAULT, DOWN, 0, {0, 0, 1, 1, 2, 2}, {0, 1, 2, 3}),
     MOVES_F32},
    {"bilinear", build_resize, resize_reference, {{DIMS(2, 2, 5)}}, .ints = {4, 2},
     RESIZING(LINEAR, DEFAULT, DOWN, 0, {0, 0.25, 0.75, 1}, {0.75, 3.25}),
     .flags = OP_SECOND_DERIVATIVE},
    {"bicubic", build_resize, resize_reference, {{DIMS(2, 2, 5)}}, .ints = {4, 2},
     RESIZING(CUBIC, DEFAULT, DOWN, 0, {-0.25, 0.25, 0.75, 1.25}, {0.75, 3.25}),
     .flags = OP_SECOND_DERIVATIVE, .excuses = cubic_excuses},
    {"bicubic_corners", build_resize, resize_reference, {{DIMS(2, 3, 4, 3)}}, .ints = {5, 3},
     RESIZING(CUBIC, ALIGN_CORNERS, DOWN, 1, {0, 0.5, 1, 1.5, 2}, {0, 1.5, 3}),
     .excuses = cubic_excuses},
    {"bicubic_by_scale", build_resize, resize_reference, {{DIMS(1, 3, 5)}}, .ints = {3, 2},
     .reals = {1.25, 0.5}, RESIZING(CUBIC, DEFAULT, DOWN, 0, {-0.1, 0.7, 1.5}, {0.5, 2.5}),
     .excuses = cubic_excuses},
    {"bilinear_corners", build_resize, resize_reference, {{DIMS(2, 3, 4, 3)}}, .ints = {5, 1},
     RESIZING(LINEAR, ALIGN_CORNERS, DOWN, 1, {0, 0.5, 1, 1.5, 2}, {0})},
    {"bilinear_by_scale", build_resize, resize_reference, {{DIMS(1, 3, 5)}}, .ints = {4, 2},
     .reals = {1.6, 0.5}, RESIZING(LINEAR, DEFAULT, DOWN, 0, {0, 0.4375, 1.0625, 1.6875}, {0.5, 2.5})},
};
/* clang-format on */
OP_CASES(indexing, rows)
