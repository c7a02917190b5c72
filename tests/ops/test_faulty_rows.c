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
