/* How an op becomes C. A family's folder has two kinds of file.
 *
 * NAME.inc holds kernels as C99 text, which the build embeds in the library:
 *
 *     static void scale_rows(const real *x, const real *factors, real *y, long rows, long width) {
 *         for (long row = 0; row < rows; row++)
 *             for (long i = 0; i < width; i++)
 *                 y[row * width + i] = x[row * width + i] * factors[row];
 *     }
 *
 * NAME.c calls them for a step, and ends with an array wf_NAME_templates that the build finds:
 *
 *     static void emit_scale(wf_generator *out, const weft_compute_context *context) {
 *         const weft_tensor *x = context->inputs[0];
 *         WF_CALL(out, "scale_rows", x, context->inputs[1], context->outputs[0],
 *                 x->shape.dims[0], x->shape.dims[1]);
 *     }
 *
 *     const wf_template wf_scale_templates[] = {{"scale", emit_scale, NULL}, {0}};
 *
 * The generated file gets one copy of the kernel for each set of constants that it is called with.
 * Only tensors stay parameters. All other arguments, and absent tensors, become constants at the
 * top of its body, so a test of one costs nothing.
 *
 * The rules of the text:
 *
 * 1. It is cut into pieces at the blank lines outside braces. A piece is a function, a type, a
 *    table or some macros, with the comment above it. Only the pieces that a model needs are
 *    written out. All files share one set of names.
 * 2. `#include "ops/FAMILY/FILE.h"` makes that header's pieces available too, so that a formula has
 *    one source. Its own includes are not followed.
 * 3. `real`, `integer` and `item` stand for types. Each is the element type of the first tensor
 *    that is passed for it. A helper that uses them has those of its caller. A bool element is a
 *    uint8_t.
 * 4. In a piece that uses `real`, exp(x) and the rest of <math.h> are those for that type, as with
 *    <tgmath.h>. (sqrt)(x) is always the one for double. Write a constant as (real)0.5.
 * 5. A kernel is `static void`, or `static int` if it can find bad data, for which it returns 1. A
 *    helper is `static inline`, or WF_ALWAYS_INLINE if its speed depends on constant arguments.
 * 6. Sizes are `long`, since no tensor has 2^31 elements. Only <math.h>, <string.h> and <stdint.h>
 *    are there, but bool, true, false and the limits of <float.h> may be used.
 * 7. A kernel touches only the elements of the tensors that it is given. The generator adds
 *    `restrict` wherever that is true, so the text has none.
 * 8. Local arrays take a few hundred bytes at most. Anything larger is workspace. */
#ifndef WF_GENERATE_TEMPLATE_H
#define WF_GENERATE_TEMPLATE_H

#include "graph/op.h"
#include "ops/elementwise/functions.h"

/* Its first failure sticks, and later calls do nothing, so templates need no checks. */
typedef struct wf_generator wf_generator;

/* An op with no template is decomposed. One with the trait WF_OP_ANY_DEVICE needs none, since its
 * copies and additions are written out. A step with an f16 or bf16 tensor is refused earlier. */
typedef struct wf_template {
    const char *op; /* its name. NULL ends the array */
    /* The tensors have their shapes and strides. Their addresses are made up, as a GPU's would be:
     * they can be moved within the tensor, as wf_narrow() does, but not read. */
    void (*emit)(wf_generator *out, const weft_compute_context *context);
    /* Optional: false sends this node to its decomposition. */
    bool (*accepts)(const wf_node *node);
} wf_template;

/* ---- Calling a kernel ---- */

typedef struct wf_argument {
    enum { WF_A_TENSOR, WF_AN_INTEGER, WF_A_NUMBER, WF_A_LIST, WF_A_TEXT } kind;
    int count; /* of a list */
    union {
        const weft_tensor *tensor;
        int64_t integer;
        double number;
        const int64_t *list;
        const char *text;
    };
} wf_argument;

/* For a parameter such as `const long dims[]`. */
static inline wf_argument wf_list(const int64_t *items, int64_t count) {
    return (wf_argument){WF_A_LIST, (int)count, .list = items};
}

/* The same for a parameter that is a struct of integers. It lasts to the end of the block. */
#define WF_LIST_OF(...) wf_list((const int64_t[]){__VA_ARGS__}, WF_COUNT(__VA_ARGS__))

/* Calls a kernel with up to 24 arguments. Each is a pointer to a tensor, which may be NULL; an
 * integer; a double; a wf_list(); or a string with an initialiser in C, such as "{1, 2}". */
#define WF_CALL(out, kernel, ...)                                                                  \
    wf_call((out), (kernel), (const wf_argument[]){WF_EACH(WF_ARGUMENT, __VA_ARGS__)},             \
            WF_COUNT(__VA_ARGS__))

void wf_call(wf_generator *out, const char *kernel_name, const wf_argument *arguments, int count);

/* ---- Tensors that a template makes. They last as long as the generator. ---- */

/* `count` dense elements that only this step uses, with any contents at first. */
const weft_tensor *wf_workspace(wf_generator *out, weft_dtype dtype, int64_t count);

/* A dense const copy of a tensor in host memory, which may be strided. */
const weft_tensor *wf_table(wf_generator *out, const weft_tensor *elements);

/* Whether the tensor is const in the generated code. If so, `elements` views it in host memory. */
bool wf_is_known(const wf_generator *out, const weft_tensor *tensor, weft_tensor *elements);

/* Zeroed host memory. NULL after a failure. */
void *wf_generator_allocate(wf_generator *out, size_t count, size_t item_size);

/* Fails with WEFT_ERROR_UNSUPPORTED. The node's name is put in front. */
void wf_refuse_step(wf_generator *out, const char *format, ...) WF_PRINTF(2);

/* ---- Kernels that other families use ---- */

/* to = from, which is converted as by a cast. Both may be strided, and `from` may broadcast. */
void wf_emit_copy(wf_generator *out, const weft_tensor *to, const weft_tensor *from);

/* Sets every element of `to`, which may be strided. */
void wf_emit_fill(wf_generator *out, const weft_tensor *to, double number);

/* y = formula(a, b), where b is NULL for a function of one operand. All may be strided, the
 * operands may broadcast, and y may be one of them. */
void wf_emit_formula(wf_generator *out, wf_formula formula, const weft_tensor *y,
                     const weft_tensor *a, const weft_tensor *b);

/* c = bias + a b, for a [..., m, k], b [..., k, n] and c [..., m, n], where the leading axes of a
 * and b broadcast. All may be strided, but the last axis of c has the stride 1. The bias is NULL,
 * or broadcasts to [m, n]. */
void wf_emit_product(wf_generator *out, const weft_tensor *c, const weft_tensor *a,
                     const weft_tensor *b, const weft_tensor *bias);

#include "generate/arguments.h"

#endif
