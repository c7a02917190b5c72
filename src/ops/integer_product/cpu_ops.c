/* The ops of integer_product.h that only the CPU has. Plans build them from nodes that were
 * checked, and no file holds them. */
#include "ops/elementwise/cpu.h"
#include "ops/integer_product/cpu.h"
#include "ops/integer_product/integer_product.h"
#include "ops/matmul/parts.h"
#include "ops/quantize/quantize.h"
#include "ops/quantize/simd.h"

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

static const void *data_of(const weft_tensor *tensor) {
    return tensor ? tensor->data : NULL;
}

/* ---- integer_patches ---- */

/* Turns the shape of an image into that of its patches. A kernel with no axes leaves it as it is.
 */
static weft_status unfold_shape(const wf_patches_attributes *a, weft_shape *shape) {
    for (int64_t i = 0; i < a->kernel.count; i++) {
        int64_t *length = &shape->dims[1 + i];
        WF_TRY(wf_count_windows(&a->window, i, a->kernel.items[i], *length, false, length));
        shape->dims[shape->rank - 1] *= a->kernel.items[i];
    }
    return WEFT_OK;
}

static weft_status infer_patches(weft_infer_context *context) {
    weft_shape shape = *wf_shape_of(context->inputs[0]);
    WF_TRY(unfold_shape(context->attributes, &shape));
    return weft_infer_output(context, 0, wf_dtype_of(context->inputs[0]), shape);
}

/* For either op that reads patches. Both have the image as their first input. */
static wf_byte_images images_of(const weft_compute_context *context, const wf_patches_attributes *a,
                                const uint8_t *fill) {
    const weft_tensor *x = context->inputs[0], *y = context->outputs[0];
    return (wf_byte_images){wf_window_of(&a->window, a->kernel.items, &x->shape, &y->shape),
                            x->data, fill ? *fill : 0};
}

static void copy_patches(void *argument, int64_t begin, int64_t end, const wf_cpu *worker) {
    (void)worker;
    const weft_compute_context *context = argument;
    const weft_tensor *y = context->outputs[0];
    const int64_t size = y->shape.dims[y->shape.rank - 1];
    const wf_byte_images images =
        images_of(context, context->attributes, data_of(context->inputs[1]));
    wf_copy_patches((uint8_t *)y->data + begin * size, size, &images, begin, end);
}

static weft_status compute_patches(weft_compute_context *context) {
    enum { GRAIN_BYTES = 1 << 15 };
    const weft_shape *y = &context->outputs[0]->shape;
    const int64_t size = y->dims[y->rank - 1];
    wf_parallel_for(context->cpu, wf_count(y) / size, GRAIN_BYTES / size, copy_patches, context);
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
    const wf_packed_product_attributes *attributes = context->attributes;
    const weft_value *y_zero = context->inputs[WF_INTEGER_Y_ZERO];
    weft_shape a = *wf_shape_of(context->inputs[WF_INTEGER_A]), shape = {0};
    WF_TRY(unfold_shape(&attributes->patches, &a));
    WF_TRY(wf_integer_product_shape(&a, wf_shape_of(context->inputs[WF_INTEGER_B]), &shape));
    weft_infer_use(context, WF_INTEGER_B, WEFT_USE_SHAPE_ONLY);
    weft_infer_flops(context, 2 * (double)wf_count(&shape) * (double)a.dims[a.rank - 1]);
    if (y_zero)
        return weft_infer_output(context, 0, wf_dtype_of(y_zero), shape);
    if (!context->inputs[WF_INTEGER_A_SCALE])
        return weft_infer_output(context, 0, WEFT_I32, shape);
    WF_TRY(weft_infer_output(context, WF_FUSED_RESULT, WEFT_F32, shape));
    WF_TRY(weft_infer_output(context, WF_FUSED_PRODUCT, WEFT_F32, shape));
    weft_infer_skippable(context, WF_FUSED_PRODUCT);
    return WEFT_OK;
}

static wf_cpu_memory product_memory(const wf_node *node) {
    const int64_t k = wf_length_of(node->inputs[WF_INTEGER_B], -2);
    const bool quantizes = node->inputs[WF_INTEGER_Y_ZERO] != NULL;
    return (wf_cpu_memory){.scratch_bytes = wf_byte_product_scratch_bytes(k, quantizes)};
}

/* The first product, if b is a batch of matrices. Otherwise all of a's rows make one product. */
static wf_byte_product describe(const weft_compute_context *context) {
    const weft_tensor *const *in = context->inputs;
    const weft_tensor *a = in[WF_INTEGER_A], *a_zero = in[WF_INTEGER_A_ZERO];
    const weft_shape *b = &in[WF_INTEGER_B]->shape;
    const weft_tensor *kept = context->outputs[WF_FUSED_PRODUCT];
    const float *a_scale = data_of(in[WF_INTEGER_A_SCALE]);
    const int64_t k = b->dims[b->rank - 2], n = b->dims[b->rank - 1];
    return (wf_byte_product){.m = b->rank == 2 ? wf_count(&context->outputs[0]->shape) / n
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

/* y = quantize(function(results)), for one block. */
static void quantize_block(const void *argument, wf_block block, float *results,
                           const wf_cpu *worker) {
    const weft_compute_context *context = argument;
    const wf_packed_product_attributes *attributes = context->attributes;
    const weft_tensor *y = context->outputs[0];
    const int64_t width = y->shape.dims[y->shape.rank - 1];
    const int64_t rows_at_once = block.columns == width ? block.rows : 1;
    const wf_formula formula = wf_formula_of_product(&attributes->fused);
    if (attributes->fused.function != WF_NO_FUNCTION)
        wf_cpu_apply_block_as(worker, WEFT_F32, &formula, results, results, NULL, NULL,
                              block.rows * block.columns);
    wf_scaled_run run = {.scales = context->inputs[WF_INTEGER_Y_SCALE]->data,
                         .zero_points = context->inputs[WF_INTEGER_Y_ZERO]->data,
                         .count = rows_at_once * block.columns,
                         .least = wf_least_byte(y->dtype),
                         .shares_scale = true};
    for (int64_t row = 0; row < block.rows; row += rows_at_once) {
        run.from = results + row * block.columns;
        run.to = (uint8_t *)y->data + (block.row + row) * width + block.column;
        WF_F64_KERNELS(worker, wf_quantize_kernels)->quantize(&run);
    }
}

static weft_status compute_product(weft_compute_context *context) {
    const wf_packed_product_attributes *attributes = context->attributes;
    wf_byte_product product = describe(context);
    wf_byte_images images;
    if (attributes->patches.kernel.count > 0) {
        images = images_of(context, &attributes->patches, product.a_zero);
        product.images = &images;
    }
    wf_product_epilogue epilogue = {wf_formula_of_product(&attributes->fused),
                                    WEFT_F32,
                                    product.c,
                                    data_of(context->inputs[WF_INTEGER_OPERAND]),
                                    context->outputs[WF_FUSED_RESULT]->data,
                                    product.n};
    if (context->inputs[WF_INTEGER_Y_ZERO]) {
        product.take_block = quantize_block;
        product.argument = context;
    } else if (attributes->fused.function != WF_NO_FUNCTION) {
        product.epilogue = wf_apply_product_epilogue;
        product.argument = &epilogue;
    }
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
    .attributes =
        (const weft_attribute[]){WF_WINDOW_ATTRIBUTES,
                                 WF_FIELDS(wf_packed_product_attributes, patches.kernel, fused.form,
                                           fused.function, fused.alpha, fused.beta),
                                 {0}},
    .infer_shape = infer_product,
    .compute = compute_product,
    .internals = WF_INTERNALS(.cpu_memory = product_memory)};
