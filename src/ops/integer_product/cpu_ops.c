/* The ops of integer_product.h that only the CPU has. Plans build them from nodes that were
 * checked, and no file holds them. */
#include <string.h>

#include "ops/integer_product/cpu.h"
#include "ops/integer_product/integer_product.h"
#include "ops/matmul/parts.h"

/* The tensor without its last `axes`, for a loop over the others. An absent one is a scalar. */
static weft_tensor batch_of(const weft_tensor *tensor, int64_t axes) {
    weft_tensor batch = tensor ? *tensor : (weft_tensor){0};
    batch.shape.rank = wf_max(0, batch.shape.rank - axes);
    return batch;
}

/* Where item `index` of a loop lies in one of its operands. */
static int64_t offset_at(const wf_loop *loop, int64_t index, int operand) {
    return wf_first_run(loop, index, index + 1).offsets[operand];
}

/* ---- integer_pack ---- */

static weft_status infer_pack(weft_infer_context *context) {
    const weft_value *b = context->inputs[0];
    weft_shape shape = *wf_shape_of(b);
    shape.rank--;
    shape.dims[shape.rank - 1] = wf_packed_integer_bytes(wf_length_of(b, -2), wf_length_of(b, -1));
    weft_infer_use(context, 0, WEFT_USE_STRIDED);
    return weft_infer_output(context, 0, WEFT_U8, shape);
}

static weft_status compute_pack(weft_compute_context *context) {
    const weft_tensor *b = context->inputs[0], *zero = context->inputs[1];
    const int64_t rows = b->shape.rank - 2, k = b->shape.dims[rows], n = b->shape.dims[rows + 1];
    const bool has_zero_per_column =
        zero && zero->shape.rank > 0 && zero->shape.dims[zero->shape.rank - 1] > 1;
    const weft_tensor matrices = batch_of(b, 2), points = batch_of(zero, 2);
    const wf_loop loop =
        wf_loop_over(&matrices.shape, (const weft_tensor *[]){&matrices, &points}, 2);
    for (int64_t i = 0; i < loop.count; i++)
        wf_pack_integers(
            context->cpu, (char *)context->outputs[0]->data + i * wf_packed_integer_bytes(k, n),
            (wf_matrix){(const char *)b->data + offset_at(&loop, i, 0), b->dtype, b->strides[rows],
                        b->strides[rows + 1]},
            (wf_matrix){zero ? (const char *)zero->data + offset_at(&loop, i, 1) : NULL, b->dtype,
                        0, has_zero_per_column},
            k, n);
    return WEFT_OK;
}

const weft_op wf_integer_pack_op = {.name = "integer_pack",
                                    .min_inputs = 1,
                                    .max_inputs = 2,
                                    .output_count = 1,
                                    .flags = WF_OP_PACKS,
                                    .infer_shape = infer_pack,
                                    .compute = compute_pack};

/* ---- packed_integer_matmul ---- */

static weft_status infer_product(weft_infer_context *context) {
    const weft_value *a = context->inputs[WF_INTEGER_A];
    weft_shape shape = {0};
    WF_TRY(wf_integer_product_shape(wf_shape_of(a), wf_shape_of(context->inputs[WF_INTEGER_B]),
                                    &shape));
    weft_infer_use(context, WF_INTEGER_B, WEFT_USE_SHAPE_ONLY);
    weft_infer_flops(context, 2 * (double)wf_count(&shape) * (double)wf_length_of(a, -1));
    if (!context->inputs[WF_INTEGER_A_SCALE])
        return weft_infer_output(context, 0, WEFT_I32, shape);
    WF_TRY(weft_infer_output(context, WF_FUSED_RESULT, WEFT_F32, shape));
    WF_TRY(weft_infer_output(context, WF_FUSED_PRODUCT, WEFT_F32, shape));
    weft_infer_skippable(context, WF_FUSED_PRODUCT);
    return WEFT_OK;
}

static wf_cpu_memory product_memory(const wf_node *node) {
    const int64_t k = wf_length_of(node->inputs[WF_INTEGER_A], -1);
    return (wf_cpu_memory){.scratch_bytes = wf_byte_product_scratch_bytes(k)};
}

static const void *data_of(const weft_tensor *tensor) {
    return tensor ? tensor->data : NULL;
}

/* The first product, if b is a batch of matrices. Otherwise all of a's rows make one product. */
static wf_byte_product describe(const weft_compute_context *context) {
    const weft_tensor *const *in = context->inputs;
    const weft_tensor *a = in[WF_INTEGER_A], *a_zero = in[WF_INTEGER_A_ZERO];
    const weft_shape *b = &in[WF_INTEGER_B]->shape;
    const weft_tensor *kept = context->outputs[WF_FUSED_PRODUCT];
    const float *a_scale = data_of(in[WF_INTEGER_A_SCALE]);
    const int64_t k = b->dims[b->rank - 2], n = b->dims[b->rank - 1];
    return (wf_byte_product){.m = b->rank == 2 ? wf_count(&a->shape) / k
                                               : a->shape.dims[a->shape.rank - 2],
                             .n = n,
                             .k = k,
                             .a = a->data,
                             .a_is_signed = a->dtype == WEFT_I8,
                             .a_zero = data_of(a_zero),
                             .a_zero_stride = a_zero && wf_count(&a_zero->shape) > 1,
                             .b = wf_packed_integers_at(in[WF_INTEGER_PACKED]->data, k, n),
                             .a_scale = a_scale ? *a_scale : 1,
                             .b_scales = data_of(in[WF_INTEGER_B_SCALES]),
                             .bias = data_of(in[WF_INTEGER_BIAS]),
                             .c = (kept ? kept : context->outputs[WF_FUSED_RESULT])->data};
}

typedef struct batches {
    wf_byte_product first;
    wf_loop loop; /* over a and the packed b */
} batches;

static void multiply_batches(void *argument, int64_t begin, int64_t end, const wf_cpu *worker) {
    const batches *all = argument;
    for (int64_t i = begin; i < end; i++) {
        wf_byte_product p = all->first;
        const int64_t offset = offset_at(&all->loop, i, 0);
        p.a += offset;
        p.a_zero = p.a_zero_stride ? p.a_zero + offset / p.k : p.a_zero;
        p.b = wf_packed_integers_at(p.b.panels + offset_at(&all->loop, i, 1), p.k, p.n);
        p.c = (int32_t *)p.c + i * p.m * p.n;
        wf_multiply_bytes(worker, &p);
    }
}

static void compute_batches(const weft_compute_context *context, const wf_byte_product *first) {
    enum { GRAIN_PRODUCTS = 1 << 18 };
    const weft_tensor a = batch_of(context->inputs[WF_INTEGER_A], 2);
    const weft_tensor b = batch_of(context->inputs[WF_INTEGER_PACKED], 1);
    const weft_tensor c = batch_of(context->outputs[0], 2);
    batches all = {*first, wf_loop_over(&c.shape, (const weft_tensor *[]){&a, &b}, 2)};
    if (all.loop.count < context->cpu->threads)
        multiply_batches(&all, 0, all.loop.count, context->cpu);
    else
        wf_parallel_for(context->cpu, all.loop.count,
                        GRAIN_PRODUCTS / first->k / (first->m * first->n), multiply_batches, &all);
}

static weft_status compute_product(weft_compute_context *context) {
    const wf_fused_matmul_attributes *attributes = context->attributes;
    wf_byte_product product = describe(context);
    wf_product_epilogue epilogue = {wf_formula_of_product(attributes),
                                    WEFT_F32,
                                    product.c,
                                    data_of(context->inputs[WF_INTEGER_OPERAND]),
                                    context->outputs[WF_FUSED_RESULT]->data,
                                    product.n};
    product.epilogue = attributes->function == WF_NO_FUNCTION ? NULL : wf_apply_product_epilogue;
    product.epilogue_argument = &epilogue;
    if (context->inputs[WF_INTEGER_B]->shape.rank > 2)
        compute_batches(context, &product);
    else
        wf_multiply_bytes(context->cpu, &product);
    return WEFT_OK;
}

const weft_op wf_packed_integer_matmul_op = {
    .name = "packed_integer_matmul",
    .min_inputs = 2,
    .max_inputs = WF_INTEGER_INPUTS,
    .output_count = WF_FUSED_OUTPUTS,
    .attributes = WF_ATTRIBUTES(wf_fused_matmul_attributes, form, function, alpha, beta),
    .infer_shape = infer_product,
    .compute = compute_product,
    .internals = WF_INTERNALS(.cpu_memory = product_memory)};

/* ---- integer_patches ---- */

static weft_status infer_patches(weft_infer_context *context) {
    const wf_patches_attributes *a = context->attributes;
    weft_shape shape = *wf_shape_of(context->inputs[0]);
    for (int64_t i = 0; i < a->kernel.count; i++) {
        int64_t *length = &shape.dims[1 + i];
        WF_TRY(wf_count_windows(&a->window, i, a->kernel.items[i], *length, false, length));
        shape.dims[shape.rank - 1] *= a->kernel.items[i];
    }
    return weft_infer_output(context, 0, wf_dtype_of(context->inputs[0]), shape);
}

/* to[t, c] = line[position of tap t, c] for the taps of one row of a window. */
static void copy_taps(uint8_t *to, const uint8_t *line, const wf_window *w, int64_t column) {
    const wf_span taps = wf_taps_inside(&w->columns, column);
    const int64_t at_once = w->columns.dilation == 1 ? taps.end - taps.begin : 1;
    for (int64_t t = taps.begin; t < taps.end; t += at_once)
        memcpy(to + t * w->channels,
               line + wf_window_position(&w->columns, column, t) * w->channels,
               (size_t)(at_once * w->channels));
}

/* The range counts the rows of all the result's images. */
static void gather_patches(void *argument, int64_t begin, int64_t end, const wf_cpu *worker) {
    (void)worker;
    const weft_compute_context *context = argument;
    const wf_patches_attributes *a = context->attributes;
    const weft_tensor *x = context->inputs[0], *y = context->outputs[0];
    const wf_window w = wf_window_of(&a->window, a->kernel.items, &x->shape, &y->shape);
    const uint8_t *fill = data_of(context->inputs[1]);
    const int64_t run = w.columns.kernel * w.channels, patch = w.rows.kernel * run;
    for (int64_t i = begin; i < end; i++) {
        uint8_t *to = (uint8_t *)y->data + i * w.columns.output * patch;
        memset(to, fill ? *fill : 0, (size_t)(w.columns.output * patch));
        const int64_t image = i / w.rows.output, row = i % w.rows.output;
        const wf_span taps = wf_taps_inside(&w.rows, row);
        for (int64_t t = taps.begin; t < taps.end; t++) {
            const int64_t line = image * w.rows.input + wf_window_position(&w.rows, row, t);
            const uint8_t *from = (const uint8_t *)x->data + line * w.columns.input * w.channels;
            for (int64_t column = 0; column < w.columns.output; column++)
                copy_taps(to + column * patch + t * run, from, &w, column);
        }
    }
}

static weft_status compute_patches(weft_compute_context *context) {
    enum { GRAIN_BYTES = 1 << 15 };
    const weft_shape *y = &context->outputs[0]->shape;
    const int64_t rows = wf_count_between(y, 0, y->rank - 2);
    wf_parallel_for(context->cpu, rows, GRAIN_BYTES / (wf_count(y) / rows), gather_patches,
                    context);
    return WEFT_OK;
}

const weft_op wf_integer_patches_op = {
    .name = "integer_patches",
    .min_inputs = 1,
    .max_inputs = 2,
    .output_count = 1,
    .attributes = (const weft_attribute[]){WF_WINDOW_ATTRIBUTES,
                                           WF_FIELDS(wf_patches_attributes, kernel),
                                           {0}},
    .infer_shape = infer_patches,
    .compute = compute_patches};
