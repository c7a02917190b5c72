#include "support/op_case.h"

static weft_value *build_matmul(op_build *b) {
    return weft_matmul(b->graph, b->in[0], b->in[1]);
}

static weft_value *build_of_transposes(op_build *b) {
    weft_graph *g = b->graph;
    weft_value *product =
        weft_matmul(g, weft_transpose(g, b->in[1], -1, -2), weft_transpose(g, b->in[0], -1, -2));
    return weft_transpose(g, product, -1, -2);
}

static weft_value *build_linear(op_build *b) {
    return weft_linear(b->graph, b->in[0], b->in[1], b->in[2]);
}

/* A dimension counted from the end, and 1 where the shape has run out. */
static int64_t dim_at(weft_shape shape, int64_t place) {
    return place <= shape.rank ? shape.dims[shape.rank - place] : 1;
}

static void matmul_reference(op_reference *r) {
    op_array a = r->in[0], b = r->in[1];
    const bool a_is_vector = a.shape.rank == 1, b_is_vector = b.shape.rank == 1;
    if (b_is_vector)
        b.shape = WEFT_SHAPE(b.count, 1);
    const int64_t m = dim_at(a.shape, 2), k = dim_at(a.shape, 1), n = dim_at(b.shape, 1);
    weft_shape shape = {0};
    int64_t batches = 1;
    for (int64_t place = WEFT_MAX_RANK; place > 2; place--) {
        if (place <= a.shape.rank || place <= b.shape.rank) {
            const int64_t dim = dim_at(dim_at(a.shape, place) == 1 ? b.shape : a.shape, place);
            shape.dims[shape.rank++] = dim;
            batches *= dim;
        }
    }
    weft_shape whole_a = shape, whole_b = shape;
    whole_a.dims[whole_a.rank++] = m;
    whole_a.dims[whole_a.rank++] = whole_b.dims[whole_b.rank++] = k;
    whole_b.dims[whole_b.rank++] = n;
    if (!a_is_vector)
        shape.dims[shape.rank++] = m;
    if (!b_is_vector)
        shape.dims[shape.rank++] = n;

    double *c = op_output(r, 0, shape);
    for (int64_t row = 0; row < batches * m; row++)
        for (int64_t j = 0; j < n; j++)
            for (int64_t p = 0; p < k; p++)
                c[row * n + j] += op_broadcast_at(&a, whole_a, row * k + p) *
                                  op_broadcast_at(&b, whole_b, (row / m * k + p) * n + j);
}

static void linear_reference(op_reference *r) {
    const int64_t out = r->in[1].shape.dims[0], in = r->in[1].shape.dims[1];
    weft_shape shape = r->in[0].shape;
    shape.dims[shape.rank - 1] = out;
    double *y = op_output(r, 0, shape);
    for (int64_t i = 0; i < weft_shape_count(shape); i++) {
        y[i] = r->in[2].data ? r->in[2].data[i % out] : 0;
        for (int64_t p = 0; p < in; p++)
            y[i] += r->in[0].data[i / out * in + p] * r->in[1].data[i % out * in + p];
    }
}

static const op_excuse excuses[] = {OP_PRODUCT_EXCUSES, {0}};

#define MATMUL build_matmul, .excuses = excuses, .reference = matmul_reference
#define LINEAR build_linear, .excuses = excuses, .reference = linear_reference
#define THOROUGH .dtypes = OP_FLOATS | OP_INTEGERS, .flags = OP_SECOND_DERIVATIVE

static const op_case rows[] = {
    {"matrices", MATMUL, {{DIMS(7, 5)}, {DIMS(5, 19)}}, THOROUGH},
    {"dot", MATMUL, {{DIMS(21)}, {DIMS(21)}}, THOROUGH},
    {"matrix_vector", MATMUL, {{DIMS(9, 18)}, {DIMS(18)}}, THOROUGH},
    {"vector_matrix", MATMUL, {{DIMS(9)}, {DIMS(9, 18)}}, THOROUGH},
    {"long_vector_matrix",
     MATMUL,
     {{DIMS(2, 301)}, {DIMS(301, 450)}},
     .dtypes = OP_TYPE(WEFT_F32),
     .flags = OP_NO_GRADIENT},
    {"vector_batch", MATMUL, {{DIMS(5)}, {DIMS(2, 5, 3)}}, THOROUGH},
    {"batch_vector", MATMUL, {{DIMS(2, 3, 5)}, {DIMS(5)}}, THOROUGH},
    {"batch_matrix", MATMUL, {{DIMS(2, 3, 5)}, {DIMS(5, 4)}}, THOROUGH},
    {"matrix_batch", MATMUL, {{DIMS(6, 5)}, {DIMS(3, 5, 4)}}, THOROUGH},
    {"batches", MATMUL, {{DIMS(3, 6, 5)}, {DIMS(3, 5, 4)}}, THOROUGH},
    {"broadcast_batches", MATMUL, {{DIMS(2, 1, 3, 5)}, {DIMS(3, 5, 2)}}, THOROUGH},
    {"transposes",
     build_of_transposes,
     matmul_reference,
     {{DIMS(2, 7, 5)}, {DIMS(2, 5, 6)}},
     .excuses = excuses},
    {"no_rows", MATMUL, {{DIMS(0, 5)}, {DIMS(5, 4)}}},
    {"no_depth", MATMUL, {{DIMS(6, 0)}, {DIMS(0, 4)}}},
    {"no_batches", MATMUL, {{DIMS(0, 3, 5)}, {DIMS(1, 5, 4)}}},
    {"linear", LINEAR, {{DIMS(7, 9)}, {DIMS(10, 9)}, {DIMS(10)}}, THOROUGH},
    {"linear_of_vector", LINEAR, {{DIMS(19)}, {DIMS(11, 19)}, {DIMS(11)}}, THOROUGH},
    {"linear_of_sequences", LINEAR, {{DIMS(2, 4, 5)}, {DIMS(17, 5)}}, THOROUGH},
    {"linear_to_one", LINEAR, {{DIMS(9, 5)}, {DIMS(1, 5)}, {DIMS(1)}}, THOROUGH},
    {"linear_of_long_batch",
     LINEAR,
     {{DIMS(3, 167, 50)}, {DIMS(47, 50)}},
     .dtypes = OP_TYPE(WEFT_F32)},
    {"linear_of_empty_batch", LINEAR, {{DIMS(0, 3, 5)}, {DIMS(4, 5)}, {DIMS(4)}}},
    {"linear_of_no_features", LINEAR, {{DIMS(6, 0)}, {DIMS(4, 0)}, {DIMS(4)}}},
};
OP_CASES(matmul, rows)
