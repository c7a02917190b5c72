/* Custom gradients, and rows whose plans hold what the rewrites for Hessians make. */
#include "support/op_case.h"

/* The Hessian of y = c tanh(a x), for x [n], a [k, n] and c [outputs, k]. */
static weft_value *build_hessian(op_build *b) {
    weft_graph *g = b->graph;
    weft_value *hidden = weft_tanh(g, weft_linear(g, b->in[0], b->in[1], NULL));
    return weft_hessian(g, weft_linear(g, hidden, b->in[2], NULL), b->in[0]);
}

static void hessian_reference(op_reference *r) {
    const int64_t n = r->in[0].count, depth = r->in[1].shape.dims[0];
    const int64_t outputs = r->in[2].shape.dims[0];
    double *hessian = op_output(r, 0, WEFT_SHAPE(outputs, n, n));
    for (int64_t k = 0; k < depth; k++) {
        const double *a = r->in[1].data + k * n;
        double sum = 0;
        for (int64_t i = 0; i < n; i++)
            sum += a[i] * r->in[0].data[i];
        const double curvature = -2 * tanh(sum) / (cosh(sum) * cosh(sum));
        for (int64_t at = 0; at < outputs * n * n; at++)
            hessian[at] +=
                r->in[2].data[at / (n * n) * depth + k] * curvature * a[at / n % n] * a[at % n];
    }
}

static const op_excuse hessian_excuses[] = {
    {"A term is a curvature that underflows times factors that overflow, in an order that the plan "
     "chooses.",
     OP_AT_INFINITIES | OP_AT_HUGE | OP_AT_LARGEST},
    {0}};

#define HESSIAN_ROW(name, n, depth, outputs)                                                       \
    {                                                                                              \
        name, build_hessian, hessian_reference,                                                    \
            {{DIMS(n)}, {DIMS(depth, n), .low = -0.5, .high = 0.5}, {DIMS(outputs, depth)}},       \
            .dtypes = OP_TYPE(WEFT_F32) | OP_TYPE(WEFT_F64), .excuses = hessian_excuses            \
    }

/* The surrogate is a constant away, so finite differences agree with its derivatives. */
static weft_value *build_surrogate(op_build *b) {
    weft_graph *g = b->graph;
    return weft_with_gradient_of(g, weft_stop_gradient(g, b->in[0]),
                                 weft_add_scalar(g, b->in[0], 3));
}

static void same_reference(op_reference *r) {
    memcpy(op_output(r, 0, r->in[0].shape), r->in[0].data, (size_t)r->in[0].count * sizeof(double));
}

static const op_case rows[] = {
    {"surrogate", build_surrogate, same_reference, {{DIMS(2, 3)}}, .flags = OP_EXACT},
    HESSIAN_ROW("hessian", 7, 37, 3),
    HESSIAN_ROW("hessian_of_one_output", 2, 16, 1)};
OP_CASES(derivatives, rows)
