/* Rows for weft_einsum(). The reference visits every combination of the labels' positions. */
#include "ops/coordinates.h"

typedef struct equation {
    const char *given;
    /* The same with no ellipsis: the labels of the result, and then of each operand. */
    const char *terms[4];
} equation;

static weft_value *build(op_build *b) {
    const equation *e = b->row->params;
    return weft_einsum(b->graph, e->given,
                       (weft_values){b->in, e->terms[3]   ? 3
                                            : e->terms[2] ? 2
                                                          : 1});
}

/* Label 'a' is axis 0 of `all`, and so on. An axis of length 1 broadcasts. */
static coordinates place_in(const char *labels, weft_shape shape, coordinates all) {
    coordinates c = {{0}};
    for (int64_t axis = 0; axis < shape.rank; axis++)
        c.at[axis] = shape.dims[axis] == 1 ? 0 : all.at[labels[axis] - 'a'];
    return c;
}

static void reference(op_reference *r) {
    const char *const *terms = ((const equation *)r->row->params)->terms;
    weft_shape all = WEFT_SHAPE(1, 1, 1, 1, 1, 1), shape = {(int64_t)strlen(terms[0]), {0}};
    for (int i = 0; r->in[i].data; i++)
        for (int64_t axis = 0; axis < r->in[i].shape.rank; axis++)
            if (r->in[i].shape.dims[axis] != 1)
                all.dims[terms[i + 1][axis] - 'a'] = r->in[i].shape.dims[axis];
    for (int64_t axis = 0; axis < shape.rank; axis++)
        shape.dims[axis] = all.dims[terms[0][axis] - 'a'];
    double *y = op_output(r, 0, shape);
    for (int64_t index = 0; index < weft_shape_count(all); index++) {
        const coordinates at = coordinates_of(all, index);
        double product = 1;
        for (int i = 0; r->in[i].data; i++)
            product *= element_at(&r->in[i], place_in(terms[i + 1], r->in[i].shape, at));
        y[index_of(shape, place_in(terms[0], shape, at))] += product;
    }
}

static const op_excuse excuses[] = {OP_PRODUCT_EXCUSES, {0}};
static const op_excuse staged_excuses[] = {
    {"Each sum and product is rounded to the type, and may overflow before a later one cancels it.",
     OP_AT_INFINITIES | OP_AT_HUGE | OP_AT_LARGEST},
    {0}};

#define EINSUM(text, ...)                                                                          \
    .params = &(const equation){text, {__VA_ARGS__}}, .flags = OP_SECOND_DERIVATIVE
#define WIDE (OP_TYPE(WEFT_F32) | OP_TYPE(WEFT_F64))

/* clang-format off */
static const op_case rows[] = {
    {"einsum_scores", build, reference, {{DIMS(2, 3, 4, 5)}, {DIMS(2, 3, 2, 5)}},
     EINSUM("bhqd,bhkd->bhqk", "abcd", "abce", "abde"), .excuses = excuses},
    {"einsum_implied_with_ellipsis", build, reference, {{DIMS(2, 1, 3, 4)}, {DIMS(3, 2, 4)}},
     EINSUM("...jk, ...ik", "abcd", "abde", "bce"), .excuses = excuses},
    {"einsum_outer", build, reference, {{DIMS(3)}, {DIMS(2, 4)}},
     EINSUM("i,jk->kij", "cab", "a", "bc"), .excuses = excuses},
    {"einsum_diagonal", build, reference, {{DIMS(3, 2, 3)}}, EINSUM("iji->ji", "ba", "aba"),
     .dtypes = OP_FLOATS | OP_TYPE(WEFT_I64)},
    {"einsum_broadcast_inner", build, reference, {{DIMS(2, 1, 4)}, {DIMS(3, 4, 2)}},
     EINSUM("ijk,jkl->il", "ad", "abc", "bcd"), .dtypes = WIDE, .excuses = staged_excuses},
    {"einsum_three", build, reference, {{DIMS(2, 3, 2)}, {DIMS(3, 4)}, {DIMS(2, 4)}},
     EINSUM("biz,ij,bj->b", "a", "abd", "bc", "ac"), .dtypes = WIDE, .excuses = staged_excuses},
};
/* clang-format on */
OP_CASES(matmul, rows)
