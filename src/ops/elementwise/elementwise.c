#include "ops/elementwise/elementwise.h"

#include <inttypes.h>
#include <math.h>

#include <weft/elementwise.h>
#include <weft/layout.h>

#include "graph/batching/rules.h"
#include "graph/permute.h"
#include "graph/structural.h"
#include "ops/elementwise/cpu.h"
#include "ops/fusion.h"

/* ---- Types and shapes ---- */

static weft_status check_dtype(const wf_function_row *row, weft_dtype dtype) {
    static const char *const kinds[] = {[WF_ON_FLOATS] = "floats",
                                        [WF_ON_INTEGERS] = "integers",
                                        [WF_ON_NUMBERS] = "floats or integers",
                                        [WF_ON_BITS] = "integers or bool"};
    const int kind = wf_is_float(dtype)   ? WF_ON_FLOATS
                     : dtype == WEFT_BOOL ? WF_ON_BOOL
                                          : WF_ON_INTEGERS;
    if (row->traits & kind)
        return WEFT_OK;
    return wf_fail(WEFT_ERROR_DTYPE, "takes %s, not %s", kinds[row->traits & WF_ON_ANY],
                   weft_dtype_name(dtype));
}

/* The type that the operands share, a condition aside. */
static weft_status infer_operand_dtype(const weft_infer_context *context, weft_dtype *dtype) {
    const wf_function_row *row = wf_function_row_of(context->node);
    const int first = row->function == WF_FN_WHERE ? 1 : 0;
    if (first == 1 && wf_dtype_of(context->inputs[0]) != WEFT_BOOL)
        return wf_fail(WEFT_ERROR_DTYPE, "the condition must be bool, not %s",
                       weft_dtype_name(wf_dtype_of(context->inputs[0])));
    *dtype = wf_dtype_of(context->inputs[first]);
    const weft_dtype other = wf_dtype_of(context->inputs[row->operands - 1]);
    if (other != *dtype)
        return wf_fail(WEFT_ERROR_DTYPE, "the operands are %s and %s; cast one with weft_cast()",
                       weft_dtype_name(*dtype), weft_dtype_name(other));
    return check_dtype(row, *dtype);
}

static weft_status check_integer_parameter(double number, weft_dtype dtype) {
    const double limit = ldexp(dtype == WEFT_U8 ? 1 : 0.5, 8 * (int)wf_dtype_bytes(dtype));
    if (number == floor(number) && number >= (dtype == WEFT_U8 ? 0 : -limit) && number < limit)
        return WEFT_OK;
    return wf_fail(WEFT_ERROR_ARGUMENT, "%.17g is not a value of %s", number,
                   weft_dtype_name(dtype));
}

/* For integers a bound must be a value of the type. The exceptions are a whole lower bound that is
 * below the type, and a whole upper bound above it, since these never take effect. */
static weft_status check_bounds(double low, double high, weft_dtype dtype) {
    if (isnan(low) || isnan(high))
        return wf_fail(WEFT_ERROR_ARGUMENT, "a bound is NaN; use an infinity for no bound");
    if (wf_is_float(dtype))
        return WEFT_OK;
    if (low > 0 || low != floor(low))
        WF_TRY(check_integer_parameter(low, dtype));
    return high < 0 || high != floor(high) ? check_integer_parameter(high, dtype) : WEFT_OK;
}

static weft_status check_parameters(const wf_node *node, weft_dtype dtype) {
    const wf_formula formula = wf_formula_of(node);
    if (formula.function == WF_FN_CLAMP)
        return check_bounds(formula.alpha, formula.beta, dtype);
    if (formula.function == WF_FN_CELU && formula.alpha == 0)
        return wf_fail(WEFT_ERROR_ARGUMENT, "alpha must not be 0");
    if (wf_function_row_of(node)->parameters > 0 && !wf_is_float(dtype))
        return check_integer_parameter(formula.alpha, dtype);
    return WEFT_OK;
}

static weft_status infer_result_dtype(const weft_infer_context *context, weft_dtype *dtype) {
    const wf_function_row *row = wf_function_row_of(context->node);
    WF_TRY(infer_operand_dtype(context, dtype));
    WF_TRY(check_parameters(context->node, *dtype));
    if (row->traits & WF_GIVES_BOOL)
        *dtype = WEFT_BOOL;
    if (row->function == WF_FN_CAST) {
        const int64_t wanted = ((const wf_cast_attributes *)context->attributes)->dtype;
        if (wanted != (int32_t)wanted || wf_dtype_bytes((weft_dtype)wanted) == 0)
            return wf_fail(WEFT_ERROR_DTYPE, "%" PRId64 " is not a dtype", wanted);
        *dtype = (weft_dtype)wanted;
    }
    return WEFT_OK;
}

/* Each element must be read before its place is written, which x + transpose(x) would break. */
static bool can_overwrite(const weft_infer_context *context, const weft_value *input) {
    const weft_value *result = context->node->outputs[0];
    for (int i = 0; i < context->input_count; i++)
        if (context->inputs[i] != input && wf_root_of(context->inputs[i]) == wf_root_of(input))
            return false;
    return wf_dtype_of(input) == wf_dtype_of(result) && wf_is_dense(&input->tensor) &&
           wf_count(wf_shape_of(input)) == wf_count(wf_shape_of(result));
}

static weft_status infer_shape(weft_infer_context *context) {
    const wf_function_row *row = wf_function_row_of(context->node);
    weft_dtype dtype = WEFT_NO_DTYPE;
    WF_TRY(infer_result_dtype(context, &dtype));
    weft_shape shape = *wf_shape_of(context->inputs[0]);
    for (int i = 1; i < row->operands; i++)
        WF_TRY(wf_broadcast_shapes(&shape, wf_shape_of(context->inputs[i]), &shape));
    WF_TRY(weft_infer_output(context, 0, dtype, shape));

    for (int i = 0; i < row->operands; i++) {
        const bool is_flat = row->traits & WF_STEPWISE || (row->traits & WF_B_SELECTS && i == 1);
        weft_infer_use(context, i, WEFT_USE_STRIDED | (is_flat ? WEFT_USE_NO_GRADIENT : 0));
        if (context->bound && can_overwrite(context, context->inputs[i]))
            weft_infer_in_place(context, 0, i);
    }
    return WEFT_OK;
}

/* ---- Running ---- */

static weft_status compute(weft_compute_context *context) {
    const weft_tensor *result = context->outputs[0];
    if ((wf_function_row_of(context->node)->traits & WF_DIVIDES) && !wf_is_float(result->dtype)) {
        const int64_t position = wf_cpu_find_zero(context->inputs[1]);
        if (position >= 0)
            return wf_report_fault(context, WF_ZERO_DIVISOR, position, 0, 0);
    }
    const wf_formula formula = wf_formula_of(context->node);
    wf_cpu_elementwise(context->cpu, &formula, result, context->inputs);
    return WEFT_OK;
}

/* The exponents 1, 2 and -1 have much cheaper forms. */
static weft_status specialize_power(weft_rewrite_context *context) {
    weft_value *x = context->inputs[0];
    const double exponent = wf_formula_of(context->node).alpha;
    const wf_formula cheaper = {.function = exponent == 2 ? WF_FN_SQUARE : WF_FN_RECIPROCAL};
    if (exponent == 1)
        context->outputs[0] = x;
    else if ((exponent == 2 || exponent == -1) && wf_is_float(wf_dtype_of(x)))
        context->outputs[0] = wf_apply_formula(context->graph, cheaper, WEFT_VALUES(x));
    return weft_graph_status(context->graph);
}

/* Gives an operand the rank of the result, and permutes its axes to `order`. If that leaves a dense
 * operand strided, it is copied, because the copy transposes faster than a strided read. */
static weft_value *operand_in_order(const weft_rewrite_context *context, weft_value *operand,
                                    const weft_ints *order) {
    weft_graph *graph = context->graph;
    if (wf_shape_of(operand)->rank == 0)
        return operand;
    const bool was_dense = wf_is_dense(&operand->tensor);
    while (operand && wf_shape_of(operand)->rank < order->count)
        operand = weft_unsqueeze(graph, operand, 0);
    operand = wf_permute(graph, operand, order);
    return operand && was_dense && !wf_is_dense(&operand->tensor) ? wf_copy(graph, operand)
                                                                  : operand;
}

/* Where the operands are permuted views, such as images stored with their channels last, this
 * computes in their order in memory and returns a view of the result. */
static weft_status specialize(weft_rewrite_context *context) {
    if (wf_function_row_of(context->node)->function == WF_FN_POW_SCALAR)
        WF_TRY(specialize_power(context));
    weft_ints order;
    /* A division by zero is reported by its position, which must be the one that the user knows. */
    const weft_tensor *result = &context->node->outputs[0]->tensor;
    if (context->outputs[0] ||
        ((wf_function_row_of(context->node)->traits & WF_DIVIDES) && !wf_is_float(result->dtype)) ||
        !wf_choose_order(context, result->shape.rank, &order))
        return WEFT_OK;
    weft_value *operands[WF_MAX_OPERANDS];
    for (int i = 0; i < context->input_count; i++)
        operands[i] = operand_in_order(context, context->inputs[i], &order);
    weft_value *permuted = wf_apply_as_is(context->graph, context->node->op,
                                          (weft_values){operands, (size_t)context->input_count},
                                          context->attributes, NULL);
    context->outputs[0] = wf_unpermute(context->graph, permuted, &order);
    return WEFT_OK;
}

/* ---- The ops ---- */

static const weft_attribute cast_attributes[] = {WEFT_ATTRIBUTE(wf_cast_attributes, dtype), {0}};
static const weft_attribute one_number[] = {{"alpha", WEFT_ATTRIBUTE_FLOAT, 0}, {0}};
static const weft_attribute two_bounds[] = {
    {"low", WEFT_ATTRIBUTE_FLOAT, 0}, {"high", WEFT_ATTRIBUTE_FLOAT, sizeof(double)}, {0}};

#define PARAMETER_FIELDS(count) ((count) == 2 ? two_bounds : (count) == 1 ? one_number : NULL)

const wf_function_row wf_function_rows[WF_FUNCTION_COUNT] = {
#define FUNCTION(id, name, operands, parameters, traits, ...)                                      \
    {WF_FN_##id, operands, parameters, traits},
#include "ops/elementwise/table.h"
};

static const weft_op ops[WF_FUNCTION_COUNT] = {
#define FUNCTION(id, text, operands, parameters, traits, ...)                                      \
    {.name = #text,                                                                                \
     WF_ONE_OUTPUT_FROM(operands),                                                                 \
     .flags = WF_OP_STORED | (WF_NEEDS_F32 & (traits) ? WF_OP_NEEDS_F32 : WF_OP_ONE_FLOAT_TYPE),   \
     .attributes = WF_FN_##id == WF_FN_CAST ? cast_attributes : PARAMETER_FIELDS(parameters),      \
     .user_data = (void *)&wf_function_rows[WF_FN_##id],                                           \
     .infer_shape = infer_shape,                                                                   \
     .gradient = wf_elementwise_gradient,                                                          \
     .batch = wf_vmap_elementwise,                                                                 \
     .tangent = wf_elementwise_tangent,                                                            \
     .compute = compute,                                                                           \
     .specialize = specialize,                                                                     \
     .internals = WF_INTERNALS(.fuse = wf_fuse_elementwise, .recognise = wf_recognise)},
#include "ops/elementwise/table.h"
};

const weft_op *const wf_elementwise_ops[] = {
#define FUNCTION(id, ...) &ops[WF_FN_##id],
#include "ops/elementwise/table.h"
    &wf_elementwise_chain_op, NULL};

bool wf_is_elementwise(const wf_node *node) {
    return node->op->compute == compute;
}

/* ---- Builders ---- */

weft_value *wf_apply_formula(weft_graph *graph, wf_formula formula, weft_values operands) {
    const weft_op *op = &ops[formula.function];
    const double parameters[] = {formula.alpha, formula.beta};
    return wf_apply(graph, op, operands, op->attributes ? parameters : NULL, NULL);
}

static weft_value *apply(weft_graph *graph, wf_function function, weft_values operands) {
    return wf_apply_formula(graph, (wf_formula){.function = function}, operands);
}

weft_value *weft_cast(weft_graph *graph, weft_value *x, weft_dtype dtype) {
    if (!wf_graph_accepts(graph, x, "x of cast"))
        return NULL;
    if (wf_dtype_of(x) == dtype)
        return x;
    return wf_apply(graph, &ops[WF_FN_CAST], WEFT_VALUES(x), &(wf_cast_attributes){dtype}, NULL);
}

weft_value *weft_where(weft_graph *graph, weft_value *condition, weft_value *if_true,
                       weft_value *if_false) {
    return apply(graph, WF_FN_WHERE, WEFT_VALUES(condition, if_true, if_false));
}

weft_value *weft_clamp(weft_graph *graph, weft_value *x, double low, double high) {
    return wf_apply_formula(graph, (wf_formula){WF_FN_CLAMP, low, high}, WEFT_VALUES(x));
}

weft_value *weft_bitwise_not(weft_graph *graph, weft_value *x) {
    const bool is_bool = weft_value_dtype(x) == WEFT_BOOL;
    return apply(graph, is_bool ? WF_FN_LOGICAL_NOT : WF_FN_BITWISE_NOT, WEFT_VALUES(x));
}

/* The other builders. */
#define FUNCTION(...)
#define UNARY(id, name, ...)                                                                       \
    weft_value *weft_##name(weft_graph *graph, weft_value *a) {                                    \
        return apply(graph, WF_FN_##id, WEFT_VALUES(a));                                           \
    }
#define BINARY(id, name, ...)                                                                      \
    weft_value *weft_##name(weft_graph *graph, weft_value *a, weft_value *b) {                     \
        return apply(graph, WF_FN_##id, WEFT_VALUES(a, b));                                        \
    }
#define WITH_NUMBER(id, name, ...)                                                                 \
    weft_value *weft_##name(weft_graph *graph, weft_value *a, double alpha) {                      \
        return wf_apply_formula(graph, (wf_formula){WF_FN_##id, alpha, 0}, WEFT_VALUES(a));        \
    }
#include "ops/elementwise/table.h"
