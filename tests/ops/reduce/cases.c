#include "ops/coordinates.h"

/* A row's ints are keep_dims, the number of axes, and the axes. */
typedef struct reduction {
    weft_value *(*build)(weft_graph *graph, weft_value *x, const weft_reduce_options *options);
    double (*formula)(const double *line, int64_t length);
    weft_dtype dtype; /* of the result, if not the input's */
} reduction;

static weft_value *build_reduction(op_build *b) {
    weft_reduce_options options = WEFT_REDUCE_DEFAULTS;
    options.keep_dims = b->row->ints[0];
    options.axis_count = b->row->ints[1];
    for (int64_t i = 0; i < options.axis_count; i++)
        options.axes[i] = b->row->ints[2 + i];
    return ((const reduction *)b->row->params)->build(b->graph, b->in[0], &options);
}

static bool is_reduced(const op_reference *r, int64_t axis) {
    for (int64_t i = 0; i < r->row->ints[1]; i++)
        if (r->row->ints[2 + i] == axis || r->row->ints[2 + i] == axis - r->in[0].shape.rank)
            return true;
    return r->row->ints[1] == 0;
}

static void reduction_reference(op_reference *r) {
    const reduction *kind = r->row->params;
    weft_shape kept = r->in[0].shape, along = kept, dropped = {0};
    for (int64_t axis = 0; axis < kept.rank; axis++) {
        (is_reduced(r, axis) ? &kept : &along)->dims[axis] = 1;
        if (!is_reduced(r, axis))
            dropped.dims[dropped.rank++] = kept.dims[axis];
    }
    double *y = op_output(r, 0, r->row->ints[0] ? kept : dropped);
    const int64_t length = weft_shape_count(along), count = weft_shape_count(kept);
    double *line = test_allocate((size_t)length + 1, sizeof *line);
    for (int64_t i = 0; i < count; i++) {
        const int64_t start = index_of(r->in[0].shape, coordinates_of(kept, i));
        for (int64_t j = 0; j < length; j++)
            line[j] = r->in[0].data[start + index_of(r->in[0].shape, coordinates_of(along, j))];
        y[i] = kind->formula(line, length);
    }
    if (kind->dtype)
        r->out[0].dtype = kind->dtype;
}

static double sum_of(const double *line, int64_t length) {
    double sum = 0;
    for (int64_t i = 0; i < length; i++)
        sum += line[i];
    return sum;
}

static double mean_of(const double *line, int64_t length) {
    return sum_of(line, length) / (double)length;
}

static double prod_of(const double *line, int64_t length) {
    double product = 1;
    for (int64_t i = 0; i < length; i++)
        product *= line[i];
    return product;
}

static int64_t first_extreme(const double *line, int64_t length, double sign) {
    int64_t best = 0;
    for (int64_t i = 1; i < length && !isnan(line[best]); i++)
        if (isnan(line[i]) || sign * line[i] > sign * line[best])
            best = i;
    return best;
}

static double argmax_of(const double *line, int64_t length) {
    return (double)first_extreme(line, length, 1);
}

static double argmin_of(const double *line, int64_t length) {
    return (double)first_extreme(line, length, -1);
}

static double max_of(const double *line, int64_t length) {
    return line[first_extreme(line, length, 1)];
}

static double min_of(const double *line, int64_t length) {
    return line[first_extreme(line, length, -1)];
}

static double var_of(const double *line, int64_t length) {
    const double mean = mean_of(line, length);
    double squares = 0;
    for (int64_t i = 0; i < length; i++)
        squares += (line[i] - mean) * (line[i] - mean);
    return squares / (double)(length - 1);
}

static double std_of(const double *line, int64_t length) {
    return sqrt(var_of(line, length) * (double)(length - 1) / (double)length);
}

static double logsumexp_of(const double *line, int64_t length) {
    double sum = 0;
    for (int64_t i = 0; i < length; i++)
        sum += exp(line[i]);
    return log(sum);
}

static weft_value *sample_var(weft_graph *graph, weft_value *x, const weft_reduce_options *axes) {
    return weft_var(graph, x, 1, axes);
}

static weft_value *whole_std(weft_graph *graph, weft_value *x, const weft_reduce_options *axes) {
    return weft_std(graph, x, 0, axes);
}

static const reduction sum = {weft_sum, sum_of, 0}, mean = {weft_mean, mean_of, 0};
static const reduction prod = {weft_prod, prod_of, 0}, var = {sample_var, var_of, 0};
static const reduction max = {weft_max, max_of, 0}, min = {weft_min, min_of, 0};
static const reduction std = {whole_std, std_of, 0};
static const reduction logsumexp = {weft_logsumexp, logsumexp_of, 0};
static const reduction argmax = {weft_argmax, argmax_of, WEFT_I64};
static const reduction argmin = {weft_argmin, argmin_of, WEFT_I64};

static weft_value *build_sum_like(op_build *b) {
    return weft_sum_like(b->graph, b->in[0], b->in[1]);
}

static void sum_like_reference(op_reference *r) {
    const weft_shape from = r->in[0].shape, to = r->in[1].shape;
    double *y = op_output(r, 0, to);
    for (int64_t i = 0; i < r->in[0].count; i++) {
        coordinates c = coordinates_of(from, i);
        for (int64_t axis = 0; axis < to.rank; axis++)
            c.at[axis] = c.at[axis + from.rank - to.rank] % to.dims[axis];
        y[index_of(to, c)] += r->in[0].data[i];
    }
}

static weft_value *build_count(op_build *b) {
    return weft_count(b->graph, b->in[0], b->dtype, WEFT_AXES(0, -1));
}

static void count_reference(op_reference *r) {
    *op_output(r, 0, WEFT_SCALAR_SHAPE) = (double)(r->in[0].shape.dims[0] * r->in[0].shape.dims[2]);
}

static weft_value *build_cumsum(op_build *b) {
    return weft_cumsum(b->graph, b->in[0], b->row->ints[0]);
}

static double sum_so_far(const op_reference *r, coordinates c) {
    double total = 0;
    for (int64_t *at = &c.at[row_axis(r)]; *at >= 0; --*at)
        total += element_at(&r->in[0], c);
    return total;
}

static void cumsum_reference(op_reference *r) {
    fill_output(r, 0, r->in[0].shape, sum_so_far);
}

/* The ints are the axis, k and `smallest`. */
static weft_value *build_topk(op_build *b) {
    const weft_topk_options options = {sizeof options, b->row->ints[0], b->row->ints[2]};
    return weft_topk(b->graph, b->in[0], b->row->ints[1], &b->out[1], &options);
}

static bool is_above(double a, double b) {
    return a > b || (isnan(a) && !isnan(b));
}

/* The position whose element has exactly as many before it as the coordinate says. */
static double ranked_position(const op_reference *r, coordinates c) {
    const int64_t axis = row_axis(r), place = c.at[axis], length = r->in[0].shape.dims[axis];
    for (c.at[axis] = 0; c.at[axis] < length; c.at[axis]++) {
        int64_t ahead = 0;
        coordinates rival = c;
        for (rival.at[axis] = 0; rival.at[axis] < length; rival.at[axis]++) {
            const double own = element_at(&r->in[0], c), other = element_at(&r->in[0], rival);
            const bool above = is_above(other, own), below = is_above(own, other);
            ahead += above == below ? rival.at[axis] < c.at[axis] : r->row->ints[2] ? below : above;
        }
        if (ahead == place)
            break;
    }
    return (double)c.at[axis];
}

static double ranked_element(const op_reference *r, coordinates c) {
    c.at[row_axis(r)] = (int64_t)ranked_position(r, c);
    return element_at(&r->in[0], c);
}

static void topk_reference(op_reference *r) {
    weft_shape shape = r->in[0].shape;
    if (r->row->ints[1] != WEFT_ANY)
        shape.dims[row_axis(r)] = r->row->ints[1];
    fill_output(r, 0, shape, ranked_element);
    fill_output(r, 1, shape, ranked_position);
    r->out[1].dtype = WEFT_I64;
}

static const op_excuse prod_excuses[] = {
    {"Second derivatives are made from the first ones, which underflow.", OP_AT_TINY,
     OP_SECOND_DERIVATIVES, .dtypes = OP_RANGE_OF_F32},
    {0}};

static const op_excuse sum_like_excuses[] = {
    {"It sums in several passes, and what lies between them must fit in f32.", OP_AT_LARGEST,
     .dtypes = OP_RANGE_OF_F32},
    {0}};

/* clang-format off */
#define REDUCTION(name, kind) name, build_reduction, reduction_reference, .params = &kind, .inputs =
#define NUMBERS .dtypes = (OP_FLOATS | OP_INTEGERS)
#define TWICE .flags = OP_SECOND_DERIVATIVE
#define FORWARD_EXACTLY .flags = (OP_EXACT | OP_NO_GRADIENT)
#define WITH_NAN ELEMENTS(1, -INFINITY, 3, 3, -2, -2, 0, 1, 2, 1, 0, NAN, 2, NAN, 1, 0, 1, 2, 3)

static const op_case rows[] = {
    {REDUCTION("sum_all", sum) {{DIMS(3, 5, 7)}}, NUMBERS, TWICE},
    {REDUCTION("sum_rows", sum) {{DIMS(3, 83)}}, .ints = {1, 1, -1}, NUMBERS},
    {REDUCTION("sum_columns", sum) {{DIMS(2, 11, 21)}}, .ints = {0, 1, 1}, NUMBERS, TWICE},
    {REDUCTION("sum_apart", sum) {{DIMS(3, 2, 1, 4, 2, 5)}}, .ints = {0, 3, 5, 0, 3}, NUMBERS},
    {REDUCTION("sum_of_one", sum) {{DIMS(3, 1)}}, .ints = {0, 1, 1}},
    {REDUCTION("sum_of_scalar", sum) {{NO_DIMS}}},
    {REDUCTION("sum_of_nothing", sum) {{DIMS(0, 3, 2)}}, .ints = {0, 2, 0, 2}, NUMBERS},
    {REDUCTION("sum_long_rows", sum) {{DIMS(2, 70001)}}, .ints = {0, 1, 1}, LARGE_F32},
    {REDUCTION("sum_long_columns", sum) {{DIMS(2, 139, 531)}}, .ints = {0, 1, 1}, LARGE_F32},
    {REDUCTION("sum_many_rows", sum) {{DIMS(22001, 3)}}, .ints = {0, 1, 1}, LARGE_F32},
    {REDUCTION("sum_narrow_columns", sum) {{DIMS(2, 203, 3)}}, .ints = {0, 1, 1},
     .flags = OP_NO_GRADIENT},
    {REDUCTION("mean", mean) {{DIMS(4, 3, 19)}}, .ints = {0, 2, 0, 2}, TWICE},
    {REDUCTION("mean_kept", mean) {{DIMS(5, 18)}}, .ints = {1, 1, 0}},
    {REDUCTION("mean_long", mean) {{DIMS(2100, 33), .low = 1, .high = 3}}, .ints = {0, 1, 0},
     .dtypes = OP_TYPE(WEFT_BF16), .flags = OP_NO_GRADIENT},
    {REDUCTION("prod_rows", prod) {{DIMS(4, 3)}}, .ints = {0, 1, 1}, NUMBERS, TWICE,
     .excuses = prod_excuses},
    {REDUCTION("prod_columns", prod) {{DIMS(9, 17), .low = 0.5, .high = 1.5}}, .ints = {0, 1, 0}},
    {REDUCTION("prod_with_zeros", prod) {{DIMS(4, 3), ELEMENTS(2, 0, 3, 0, 5, 0, 0, 0, 0, 1, 2, 3)}},
     .ints = {0, 1, 1}, TWICE, .excuses = prod_excuses},
    {REDUCTION("max_rows", max) {{DIMS(2, 67), .flags = IN_DISTINCT}}, .ints = {0, 1, 1}, MOVES},
    {REDUCTION("max_apart", max) {{DIMS(3, 4, 5), .flags = IN_DISTINCT}}, .ints = {1, 2, 0, 2},
     MOVES},
    {REDUCTION("min_columns", min) {{DIMS(9, 17), .flags = IN_DISTINCT}}, .ints = {0, 1, 0}, MOVES},
    {REDUCTION("max_bytes", max) {{DIMS(9, 3)}}, .ints = {0, 1, 1}, .dtypes = OP_BYTES},
    {REDUCTION("min_bytes", min) {{DIMS(3, 9)}}, .ints = {0, 1, 0}, .dtypes = OP_BYTES},
    {REDUCTION("sum_bytes", sum) {{DIMS(9, 3)}}, .ints = {0, 1, 1}, .dtypes = OP_BYTES},
    {REDUCTION("max_nan_rows", max) {{DIMS(9, 7), WITH_NAN}}, .ints = {0, 1, 1}, FORWARD_EXACTLY},
    {REDUCTION("min_nan_columns", min) {{DIMS(9, 19), WITH_NAN}}, .ints = {0, 1, 0},
     FORWARD_EXACTLY},
    {REDUCTION("var", var) {{DIMS(3, 4, 6)}}, .ints = {0, 2, 0, 2}, TWICE},
    {REDUCTION("std", std) {{DIMS(3, 18)}}, .ints = {1, 1, 1}, TWICE},
    {REDUCTION("logsumexp", logsumexp) {{DIMS(3, 5, 4)}}, .ints = {0, 1, 1}, TWICE},
    {REDUCTION("argmax_rows", argmax) {{DIMS(5, 37)}}, .ints = {0, 1, 1}, .dtypes = OP_ALL_TYPES,
     FORWARD_EXACTLY},
    {REDUCTION("argmax_all", argmax) {{DIMS(3, 5)}}, .ints = {1}, FORWARD_EXACTLY},
    {REDUCTION("argmax_scalar", argmax) {{NO_DIMS}}, FORWARD_EXACTLY},
    {REDUCTION("argmin_apart", argmin) {{DIMS(2, 3, 4, 5, 2)}}, .ints = {0, 2, 1, 3},
     .dtypes = OP_ALL_TYPES, FORWARD_EXACTLY},
    {REDUCTION("argmin_nan_rows", argmin) {{DIMS(19, 6), WITH_NAN}}, .ints = {0, 1, 1},
     FORWARD_EXACTLY},
    {REDUCTION("argmax_nan_columns", argmax) {{DIMS(4, 20), WITH_NAN}}, .ints = {1, 1, 0},
     FORWARD_EXACTLY},

    {"sum_like", build_sum_like, sum_like_reference, {{DIMS(2, 3, 4, 5)}, {DIMS(3, 1, 5)}}, TWICE,
     .excuses = sum_like_excuses},
    {"sum_like_itself", build_sum_like, sum_like_reference, {{DIMS(2, 3)}, {DIMS(2, 3)}}},
    {"count", build_count, count_reference, {{DIMS(3, 4, 5)}}, NUMBERS, FORWARD_EXACTLY},
    {"cumsum_rows", build_cumsum, cumsum_reference, {{DIMS(3, 9)}}, .ints = {-1}, NUMBERS, TWICE},
    {"cumsum_columns", build_cumsum, cumsum_reference, {{DIMS(2, 5, 7)}}, .ints = {1}, NUMBERS},
    {"cumsum_wide", build_cumsum, cumsum_reference, {{DIMS(3, 4, 4501)}}, .ints = {1}, LARGE_F32},
    {"topk", build_topk, topk_reference, {{DIMS(2, 11), .flags = IN_DISTINCT}}, .ints = {-1, 4},
     MOVES},
    {"topk_sorts", build_topk, topk_reference, {{DIMS(9, 3)}}, .ints = {0, 9, 1},
     .dtypes = OP_ALL_TYPES, FORWARD_EXACTLY},
    {"topk_of_all", build_topk, topk_reference, {{DIMS(6, 2)}}, .ints = {0, WEFT_ANY},
     .dtypes = OP_TYPE(WEFT_F32), FORWARD_EXACTLY},
    {"topk_nan", build_topk, topk_reference, {{DIMS(2, 19), WITH_NAN}}, .ints = {1, 6},
     FORWARD_EXACTLY},
    {"topk_smallest_nan", build_topk, topk_reference, {{DIMS(2, 19), WITH_NAN}}, .ints = {1, 1, 1},
     FORWARD_EXACTLY},
};
/* clang-format on */
OP_CASES(reduce, rows)
