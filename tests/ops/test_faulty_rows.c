/* The op table's checks, shown an op with each kind of fault that they are there to find. */
#include "cpu/cpu.h"
#include "graph/op.h"
#include "support/op_trial.h"

typedef enum fault {
    NONE,
    WRONG_ELEMENT,
    WRONG_GRADIENT,
    WRONG_GRADIENT_IN_F32,
    GRADIENT_HAS_NO_GRADIENT,
    OVERRUNS,
    SKIPS_AN_ELEMENT,
    DEPENDS_ON_THREADS,
    WRONG_IN_BASELINE,
    BREAKS_IN_PLACE,
    IGNORES_STRIDES,
    NEEDS_KNOWN_ROWS
} fault;

enum { ROWS = 20, COLUMNS = 15, VICTIM = 123 };

static fault fault_of(const wf_node *node) {
    return (fault)((const op_case *)node->op->user_data)->ints[0];
}

static weft_status infer_square(weft_infer_context *context) {
    const weft_value *x = context->inputs[0];
    if (fault_of(context->node) == NEEDS_KNOWN_ROWS && !wf_shape_is_known(wf_shape_of(x)))
        return weft_op_fail(WEFT_ERROR_SHAPE, "needs known rows");
    WF_TRY(weft_infer_output(context, 0, wf_dtype_of(x), *wf_shape_of(x)));
    weft_infer_in_place(context, 0, 0);
    if (fault_of(context->node) == IGNORES_STRIDES)
        weft_infer_use(context, 0, WEFT_USE_STRIDED);
    return WEFT_OK;
}

static weft_status compute_square(weft_compute_context *context) {
    const fault kind = fault_of(context->node);
    const weft_tensor *x = context->inputs[0], *y = context->outputs[0];
    const bool is_guarded = isnan(wf_load_double(y->data, y->dtype, 0));
    for (int64_t i = 0; i < wf_count(&x->shape); i++) {
        double square = pow(wf_load_double(x->data, x->dtype, i), 2);
        const bool is_wrong = kind == WRONG_ELEMENT ||
                              (kind == WRONG_IN_BASELINE && context->cpu->isa == WF_ISA_BASELINE);
        const bool is_rounded_up = (kind == DEPENDS_ON_THREADS && context->cpu->threads > 1) ||
                                   (kind == BREAKS_IN_PLACE && x->data == y->data);
        if (i == VICTIM)
            square *= is_wrong ? 1.001 : is_rounded_up ? 1 + 0x1p-22 : 1;
        if (i != VICTIM || kind != SKIPS_AN_ELEMENT || !is_guarded)
            wf_store_double(y->data, y->dtype, i, square);
    }
    if (kind == OVERRUNS && is_guarded)
        wf_store_double(y->data, y->dtype, wf_count(&x->shape), 1);
    return WEFT_OK;
}

static weft_status differentiate_square(weft_gradient_context *context) {
    weft_graph *g = context->graph;
    const fault kind = fault_of(context->node);
    weft_value *x = context->inputs[0];
    const weft_tensor twos = TENSOR_OF(wf_dtype_of(x), WEFT_SHAPE(ROWS, COLUMNS), 2);
    if (kind == WRONG_GRADIENT || (kind == WRONG_GRADIENT_IN_F32 && twos.dtype == WEFT_F32))
        wf_store_double(twos.data, twos.dtype, VICTIM, 2.02);
    if (kind == GRADIENT_HAS_NO_GRADIENT)
        x = weft_stop_gradient(g, x);
    weft_value *slope = weft_mul(g, x, weft_constant(g, twos));
    return weft_gradient_set(context, 0, weft_mul(g, slope, context->upstream[0]));
}

static weft_value *build_square(op_build *b) {
    const weft_op op = {sizeof op,
                        "faulty_square",
                        1,
                        1,
                        1,
                        .user_data = (void *)b->row,
                        .infer_shape = infer_square,
                        .gradient = differentiate_square,
                        .compute = compute_square};
    return weft_apply(b->graph, weft_register_op(b->graph, &op), WEFT_VALUES(b->in[0]), NULL, NULL);
}

static void square_reference(op_reference *r) {
    double *y = op_output(r, 0, r->in[0].shape);
    for (int64_t i = 0; i < r->in[0].count; i++)
        y[i] = r->in[0].data[i] * r->in[0].data[i];
}

static const char *const findings[] = {
    [NONE] = "",
    [WRONG_ELEMENT] = "output 0, element 123",
    [WRONG_GRADIENT] = "finite differences",
    [WRONG_GRADIENT_IN_F32] = "the gradient of input 0, element 123",
    [GRADIENT_HAS_NO_GRADIENT] = "the second derivative of input 0",
    [OVERRUNS] = "guard bytes: ",
    [SKIPS_AN_ELEMENT] = "element 123 of [20, 15], is ",
    [DEPENDS_ON_THREADS] = "three threads",
    [WRONG_IN_BASELINE] = "output 0, element 123",
    [BREAKS_IN_PLACE] = "buffer reuse",
    [IGNORES_STRIDES] = "transposed inputs",
    [NEEDS_KNOWN_ROWS] = "WEFT_ANY",
};

REPEATED_TEST(each_kind_of_fault_is_found, WF_LENGTH(findings)) {
    if (!test_device_is_cpu())
        return; /* the op has only a CPU kernel */
    const op_case row = {"square",         build_square,
                         square_reference, {{DIMS(ROWS, COLUMNS), .low = 1, .high = 2}},
                         .ints = {_i},     .flags = OP_SECOND_DERIVATIVE};
    const char *found = op_find_fault(&row);
    ck_assert_msg(_i == NONE ? !*found : strstr(found, findings[_i]) != NULL, "found \"%s\"",
                  found);
}

/* ---- Faults that only the edge sweeps can find. Each is right on ordinary numbers. ---- */

typedef struct edge_fault {
    weft_value *(*build)(weft_graph *g, weft_value *x);
    double (*reference)(double x);
    unsigned edge;
    op_order order;
    const char *finding;
} edge_fault;

static weft_value *constant(weft_graph *g, weft_value *x, double number) {
    return weft_scalar(g, weft_value_dtype(x), number);
}

static double identity(double x) {
    return x;
}

static double softplus(double x) {
    return x > 40 ? x : log1p(exp(x));
}

static double log_above_half(double x) {
    return x > 0.5 ? log(x) : 0;
}

static double at_most_3(double x) {
    return fmin(x, 3);
}

static double to_the_fourth(double x) {
    return pow(x, 4);
}

/* The branch that is not taken has an infinite slope at 0. */
static weft_value *log_then_mask(weft_graph *g, weft_value *x) {
    return weft_where(g, weft_greater(g, x, constant(g, x, 0.5)), weft_log(g, x),
                      constant(g, x, 0));
}

static weft_value *mask_by_product(weft_graph *g, weft_value *x) {
    weft_value *mask = weft_cast(g, weft_less(g, x, constant(g, x, 3)), weft_value_dtype(x));
    return weft_add(g, weft_mul(g, mask, x), weft_mul_scalar(g, weft_add_scalar(g, mask, -1), -3));
}

static weft_value *root_of_square(weft_graph *g, weft_value *x) {
    return weft_sqrt(g, weft_square(g, x));
}

static weft_value *mean_with_itself(weft_graph *g, weft_value *x) {
    return weft_mul_scalar(g, weft_add(g, x, x), 0.5);
}

/* The value and the slope are right at any x, but the curvature is s - s^2 for a sigmoid s. */
static weft_value *softplus_that_cancels(weft_graph *g, weft_value *x) {
    weft_value *held = weft_stop_gradient(g, x), *s = weft_sigmoid(g, held);
    weft_value *step = weft_where(g, weft_isinf(g, x), constant(g, x, 0), weft_sub(g, x, held));
    weft_value *curvature = weft_sub(g, s, weft_square(g, s));
    weft_value *slope = weft_add(g, s, weft_mul(g, weft_mul_scalar(g, step, 0.5), curvature));
    return weft_add(g, weft_softplus(g, held), weft_mul(g, step, slope));
}

/* The gradient of x^1.5 is 0 at 0, and its curvature infinite. */
static weft_value *power_in_two_steps(weft_graph *g, weft_value *x) {
    return weft_pow_scalar(g, weft_pow_scalar(g, x, 1.5), 4 / 1.5);
}

static const edge_fault edge_faults[] = {
    {log_then_mask, log_above_half, OP_AT_ZEROS, OP_FIRST_DERIVATIVES, "all zeros"},
    {power_in_two_steps, to_the_fourth, OP_AT_ZEROS, OP_SECOND_DERIVATIVES, "all zeros"},
    {mask_by_product, at_most_3, OP_AT_INFINITIES, OP_VALUES, "some infinities"},
    {root_of_square, identity, OP_AT_TINY, OP_VALUES, "squares underflow"},
    {root_of_square, identity, OP_AT_HUGE, OP_VALUES, "squares overflow"},
    {mean_with_itself, identity, OP_AT_LARGEST, OP_VALUES, "near the largest"},
    {softplus_that_cancels, softplus, OP_AT_TAILS, OP_SECOND_DERIVATIVES, "raised by 18"},
};

static weft_value *build_edge_fault(op_build *b) {
    return ((const edge_fault *)b->row->params)->build(b->graph, b->in[0]);
}

static void edge_fault_reference(op_reference *r) {
    double *y = op_output(r, 0, r->in[0].shape);
    for (int64_t i = 0; i < r->in[0].count; i++)
        y[i] = ((const edge_fault *)r->row->params)->reference(r->in[0].data[i]);
}

static const char *find_edge_fault(const edge_fault *planted, const op_excuse *excuses) {
    const op_case row = {"planted",
                         build_edge_fault,
                         edge_fault_reference,
                         {{DIMS(3, 7), .low = 1, .high = 2}},
                         .params = planted,
                         .dtypes = OP_TYPE(WEFT_F32),
                         .flags = OP_SECOND_DERIVATIVE,
                         .excuses = excuses};
    return op_find_fault(&row);
}

REPEATED_TEST(each_sweep_finds_its_fault_unless_excused, WF_LENGTH(edge_faults)) {
    static const char *const orders[] = {": output", ": the gradient", ": the second derivative"};
    const edge_fault *planted = &edge_faults[_i];
    op_excuse excuses[3] = {{"One edge is tried at a time.", OP_AT_EVERY_EDGE & ~planted->edge}};
    const char *found = find_edge_fault(planted, excuses);
    ck_assert_msg(strstr(found, planted->finding) && strstr(found, orders[planted->order]),
                  "found \"%s\"", found);
    excuses[1] = (op_excuse){"It is planted.", planted->edge, planted->order};
    ck_assert_str_eq(find_edge_fault(planted, excuses), "");
}

TEST(an_excuse_covers_only_what_it_names) {
    const edge_fault *overflows = &(edge_fault){mean_with_itself, identity};
    const op_excuse narrow[] = {{"Another order.", OP_AT_LARGEST, OP_FIRST_DERIVATIVES},
                                {"Another input.", OP_AT_LARGEST, .inputs = OP_INPUT(1)},
                                {"Another type.", OP_AT_LARGEST, .dtypes = OP_TYPE(WEFT_F16)},
                                {0}};
    ck_assert_ptr_nonnull(strstr(find_edge_fault(overflows, narrow), "near the largest"));
    const op_excuse silent[] = {{.edges = OP_AT_LARGEST}, {0}};
    ck_assert_ptr_nonnull(strstr(find_edge_fault(overflows, silent), "has no reason"));
}
