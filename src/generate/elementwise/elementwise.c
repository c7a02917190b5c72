/* Elementwise functions, their chains, and copies. Each becomes a nest of loops whose body is the
 * formulas of ops/elementwise/table.h, with the operands' names filled in:
 *
 *     for (long i = 0; i < 32; i++)
 *         for (long j = 0; j < 64; j++) {
 *             const float x0 = a[i * 64 + j];
 *             const float x1 = b[j];
 *             const float t0 = x0 + x1;
 *             const float t1 = t0 < 0 ? 0 : t0;
 *             y[i * 64 + j] = t1;
 *         }
 *
 * As on CUDA, integers and bool are computed as int64_t, and narrowed as they are stored. */
#include <inttypes.h>
#include <string.h>

#include "base/address_range.h"
#include "generate/generator.h"
#include "ops/elementwise/chain.h"
#include "ops/elementwise/formulas.h"

/* A function's name and its formulas, each terminated. An r or an i comes before a formula, to say
 * whether it is for reals or for integers. */
static const char *const formula_texts[WF_FUNCTION_COUNT] = {
#define FUNCTION(id, name, operands, parameters, traits, ...) #name "\0" __VA_ARGS__ "\0",
#define REAL(formula) "r" #formula "\0"
#define INTEGER(formula) "i" #formula "\0"
#include "ops/elementwise/table.h"
};

enum { RESULT, MOST_TENSORS = 1 + WF_CHAIN_INPUTS };

typedef struct nest {
    const wf_chain *chain;
    const weft_tensor *tensors[MOST_TENSORS]; /* the result, then the chain's inputs */
    int count, rank;
    int64_t dims[WEFT_MAX_RANK], strides[MOST_TENSORS][WEFT_MAX_RANK];
    weft_dtype
        dtype; /* of the data, which is the last input's, since only a condition comes first */
    wf_text text;
} nest;

/* ---- The loops ---- */

static int64_t stride_along(const weft_tensor *tensor, int64_t axis_from_end) {
    const int64_t axis = tensor->shape.rank - axis_from_end;
    return axis < 0 || tensor->shape.dims[axis] == 1 ? 0 : tensor->strides[axis];
}

/* Axes of length 1 are dropped, and neighbours become one loop where every tensor allows it. */
static void find_loops(nest *n) {
    const weft_shape *shape = &n->tensors[RESULT]->shape;
    for (int64_t from_end = shape->rank; from_end > 0; from_end--) {
        const int64_t length = shape->dims[shape->rank - from_end];
        if (length == 1)
            continue;
        bool merges = n->rank > 0;
        for (int i = 0; i < n->count && merges; i++)
            merges = n->strides[i][n->rank - 1] == length * stride_along(n->tensors[i], from_end);
        if (!merges)
            n->dims[n->rank++] = 1;
        n->dims[n->rank - 1] *= length;
        for (int i = 0; i < n->count; i++)
            n->strides[i][n->rank - 1] = stride_along(n->tensors[i], from_end);
    }
}

static char tensor_name(int index) {
    return (char)(index == RESULT ? 'y' : 'a' + index - 1);
}

static void print_element(wf_generator *out, nest *n, int index) {
    const char *separator = "";
    wf_print(out, &n->text, "%c[", tensor_name(index));
    for (int axis = 0; axis < n->rank; axis++) {
        const int64_t stride = n->strides[index][axis];
        if (stride == 0)
            continue;
        wf_print(out, &n->text, "%s%c", separator, 'i' + axis);
        if (stride != 1)
            wf_print(out, &n->text, " * %" PRId64, stride);
        separator = " + ";
    }
    wf_print(out, &n->text, *separator ? "]" : "0]");
}

static void start_line(wf_generator *out, nest *n) {
    wf_print(out, &n->text, "\n%*s", 4 * (n->rank + 1), "");
}

/* ---- The formulas ---- */

static const char *formula_text(const nest *n, wf_function function) {
    const char *text = formula_texts[function];
    do
        text += strlen(text) + 1;
    while (*text != (wf_is_float(n->dtype) ? 'r' : 'i'));
    return text + 1;
}

static const char *working_type(weft_dtype dtype) {
    return wf_is_float(dtype) ? "real" : "int64_t";
}

static void print_operand(wf_generator *out, nest *n, int operand) {
    const bool is_input = operand < WF_CHAIN_INPUTS;
    wf_print(out, &n->text, is_input ? "x%d" : "t%d",
             is_input ? operand : operand - WF_CHAIN_INPUTS);
}

static void declare_parameter(wf_generator *out, nest *n, const char *name, int link,
                              double number) {
    start_line(out, n);
    wf_print(out, &n->text, "const %s %s%d = ", working_type(n->dtype), name, link);
    if (wf_is_float(n->dtype))
        wf_print_number(out, &n->text, n->dtype, number);
    else
        wf_print_integer(out, &n->text, wf_integer_parameter(number));
    wf_print(out, &n->text, ";");
}

static void print_link(wf_generator *out, nest *n, int index) {
    const wf_link *link = &n->chain->links[index];
    const wf_function_row *row = &wf_function_rows[link->formula.function];
    const char *formula = formula_text(n, link->formula.function);
    if (row->parameters > 0)
        declare_parameter(out, n, "alpha", index, link->formula.alpha);
    if (row->parameters > 1)
        declare_parameter(out, n, "beta", index, link->formula.beta);
    start_line(out, n);
    if ((row->traits & WF_DIVIDES) && !wf_is_float(n->dtype)) {
        wf_print(out, &n->text, "if (x1 == 0) return 1;");
        start_line(out, n);
    }
    if (strlen(formula) == 1 && *formula != 'a') /* a constant, such as isnan of an integer */
        wf_print(out, &n->text, "(void)x0; ");
    wf_print(out, &n->text, "const %s t%d = ", working_type(n->dtype), index);
    for (wf_span token = wf_token_at(formula); *token.begin; token = wf_token_at(token.end)) {
        const int length = (int)(token.end - token.begin);
        if (length == 1 && strchr("abc", *token.begin))
            print_operand(out, n, link->operands[*token.begin - 'a']);
        else if (wf_spells(token, "alpha") || wf_spells(token, "beta"))
            wf_print(out, &n->text, "%.*s%d", length, token.begin, index);
        else
            wf_append(out, &n->text, token.begin, (size_t)length);
    }
    wf_print(out, &n->text, ";");
}

/* A float becomes the nearest value that an integer type has, and NaN becomes 0. */
static void print_store(wf_generator *out, nest *n, const char *value) {
    const weft_dtype to = n->tensors[RESULT]->dtype;
    const char *low = to == WEFT_I64   ? "INT64_MIN"
                      : to == WEFT_I32 ? "INT32_MIN"
                      : to == WEFT_I8  ? "-128"
                                       : "0";
    const char *high = to == WEFT_I64   ? "INT64_MAX"
                       : to == WEFT_I32 ? "INT32_MAX"
                       : to == WEFT_I8  ? "127"
                                        : "255";
    start_line(out, n);
    print_element(out, n, RESULT);
    if (to == WEFT_BOOL)
        wf_print(out, &n->text, " = %s != 0;", value);
    else if (wf_is_float(n->dtype) && !wf_is_float(to))
        wf_print(out, &n->text, " = isnan(%s) ? 0 : %s >= (real)%s ? %s : %s <= %s ? %s : (%s)%s;",
                 value, value, high, high, value, low, low, wf_c_type(to), value);
    else if (wf_is_float(to) && to == n->dtype)
        wf_print(out, &n->text, " = %s;", value);
    else
        wf_print(out, &n->text, " = (%s)%s;", wf_c_type(to), value);
}

static void print_body(wf_generator *out, nest *n) {
    for (int i = 1; i < n->count; i++) {
        const weft_dtype dtype = n->tensors[i]->dtype;
        start_line(out, n);
        wf_print(out, &n->text, "const %s x%d = ",
                 dtype == WEFT_BOOL && wf_is_float(n->dtype) ? "int" : working_type(dtype), i - 1);
        print_element(out, n, i);
        wf_print(out, &n->text, dtype == WEFT_BOOL ? " != 0;" : ";");
    }
    const bool only_converts = n->chain->links[0].formula.function == WF_FN_CAST;
    for (int i = 0; i < n->chain->link_count && !only_converts; i++)
        print_link(out, n, i);
    print_store(out, n, only_converts ? "x0" : wf_format(out, "t%d", n->chain->link_count - 1));
}

/* ---- The kernel ---- */

/* It is named after its first function and its last. */
static void print_kernel(wf_generator *out, nest *n) {
    const wf_function first = n->chain->links[0].formula.function;
    const bool can_fail = (wf_function_rows[first].traits & WF_DIVIDES) && !wf_is_float(n->dtype);
    const bool copies = first == WF_FN_CAST && n->dtype == n->tensors[RESULT]->dtype;
    wf_print(out, &n->text, "static %s %s", can_fail ? "int" : "void",
             copies ? "copy" : formula_texts[first]);
    if (n->chain->link_count > 1)
        wf_print(out, &n->text, "_%s",
                 formula_texts[n->chain->links[n->chain->link_count - 1].formula.function]);
    for (int i = 0; i < n->count; i++) {
        const weft_dtype dtype = n->tensors[i]->dtype;
        wf_print(out, &n->text, "%s%s *%c", i == RESULT ? "(" : ", const ",
                 dtype == n->dtype && wf_is_float(dtype) ? "real" : wf_c_type(dtype),
                 tensor_name(i));
    }
    wf_print(out, &n->text, ") {");
    for (int axis = 0; axis < n->rank; axis++)
        wf_print(out, &n->text, "\n%*sfor (long %c = 0; %c < %" PRId64 "; %c++)%s", 4 * (axis + 1),
                 "", 'i' + axis, 'i' + axis, n->dims[axis], 'i' + axis,
                 axis == n->rank - 1 ? " {" : "");
    print_body(out, n);
    if (n->rank > 0)
        wf_print(out, &n->text, "\n%*s}", 4 * n->rank, "");
    wf_print(out, &n->text, "%s\n}", can_fail ? "\n    return 0;" : "");
}

static void emit_chain(wf_generator *out, const wf_chain *chain, const weft_tensor *result,
                       const weft_tensor *const *inputs) {
    if (out->status || wf_count(&result->shape) == 0)
        return;
    nest n = {
        chain, {result}, 1 + chain->input_count, .dtype = inputs[chain->input_count - 1]->dtype};
    wf_argument arguments[MOST_TENSORS] = {wf_tensor_argument(result)};
    for (int i = 0; i < chain->input_count; i++)
        arguments[1 + i] = wf_tensor_argument(n.tensors[1 + i] = inputs[i]);
    find_loops(&n);
    print_kernel(out, &n);
    if (!out->status)
        wf_call_text(out, (wf_span){n.text.items, n.text.items + n.text.count}, arguments, n.count);
    wf_release_text(out, &n.text);
}

void wf_emit_formula(wf_generator *out, wf_formula formula, const weft_tensor *y,
                     const weft_tensor *a, const weft_tensor *b) {
    const wf_chain chain = {b ? 2 : 1, 1, {{formula, {0, b ? 1 : 0}}}};
    emit_chain(out, &chain, y, (const weft_tensor *[]){a, b});
}

static bool is_known_zero(const wf_generator *out, const weft_tensor *tensor) {
    static const char zeros[sizeof(int64_t)] = {0};
    weft_tensor elements;
    return wf_byte_span_of(tensor).bytes == wf_dtype_bytes(tensor->dtype) &&
           wf_is_known(out, tensor, &elements) &&
           memcmp(elements.data, zeros, (size_t)wf_dtype_bytes(tensor->dtype)) == 0;
}

void wf_emit_copy(wf_generator *out, const weft_tensor *to, const weft_tensor *from) {
    const int64_t count = wf_count(&to->shape);
    const bool is_alike = to->dtype == from->dtype && wf_count(&from->shape) == count;
    const bool clears = is_known_zero(out, from);
    if (count == 0 || (is_alike && to->data == from->data && wf_layouts_equal(to, from)))
        return;
    if (!wf_is_dense(to) || !(clears || (is_alike && wf_is_dense(from)))) {
        wf_emit_formula(out, (wf_formula){.function = WF_FN_CAST}, to, from, NULL);
        return;
    }
    /* GCC warns if memset is given an array and a count of bytes that happens to be its length. */
    wf_start_line(out, clears ? "memset(&(" : "memcpy(");
    wf_print_address(out, to);
    wf_print(out, &out->body, clears ? ")[0], 0" : ", ");
    if (!clears)
        wf_print_address(out, from);
    wf_print(out, &out->body, ", %" PRId64 ");\n", wf_tensor_bytes(to));
}

void wf_emit_fill(wf_generator *out, const weft_tensor *to, double number) {
    void *element = wf_generator_allocate(out, 1, sizeof(int64_t));
    if (!element)
        return;
    wf_store_double(element, to->dtype, 0, number);
    const weft_tensor scalar = weft_tensor_view(element, to->dtype, WEFT_SCALAR_SHAPE, 0);
    wf_emit_copy(out, to, wf_table(out, &scalar));
}

/* This serves every single function too. */
static void emit_elementwise(wf_generator *out, const weft_compute_context *context) {
    const wf_chain chain = wf_chain_of(context->node);
    emit_chain(out, &chain, context->outputs[0], context->inputs);
}

const wf_template wf_elementwise_templates[] = {{"elementwise_chain", emit_elementwise, NULL}, {0}};
