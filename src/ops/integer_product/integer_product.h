/* Products of 8-bit integers.
 *
 * "integer_matmul" gives the exact i32 sums. On the CPU it becomes "integer_pack" and
 * "packed_integer_matmul". Any other device runs its decomposition, a product of i32.
 *
 * A quantised layer has no op of its own. It is a float product or convolution of two results of
 * "dequantize", which gives it gradients and a form on every device. A plan for the CPU rewrites
 * that to the same two ops, and the second then scales its sums and gives floats. It also does the
 * work of an "integer_patches" before it and of a "quantize" after it, so that a convolution goes
 * from bytes to bytes with nothing larger in memory.
 *
 *     integer_product.c   "integer_matmul" and its builder
 *     rewrites.c          finding the quantised layers
 *     cpu_ops.c           the ops that only the CPU has
 *     cpu_patches.c       reading the patches of an image
 *     cpu.h               its kernels, and why they cannot saturate */
#ifndef WF_OPS_INTEGER_PRODUCT_INTEGER_PRODUCT_H
#define WF_OPS_INTEGER_PRODUCT_INTEGER_PRODUCT_H

#include "ops/matmul/fused.h"
#include "ops/window/window.h"

/* The longest sum that always fits in i32, since each term is at most 255 * 255. */
enum { WF_MOST_EXACT_DEPTH = INT32_MAX / (255 * 255) };

/* The inputs of "integer_matmul". The zero points may be absent. */
enum { WF_INTEGER_A, WF_INTEGER_B, WF_INTEGER_A_ZERO, WF_INTEGER_B_ZERO };

/* "packed_integer_matmul" has the first three of those, and these. It reads b for its shape alone,
 * and a's zero point has one element or one for each row of a. With the scales, which are a scalar
 * and a vector, it has the outputs of "fused_matmul". Without them it gives i32. With y's scale and
 * zero point, which are scalars, it has no operand, and its one output is quantised. */
enum {
    WF_INTEGER_PACKED = WF_INTEGER_B_ZERO, /* from "integer_pack" of b and its zero point */
    WF_INTEGER_A_SCALE,
    WF_INTEGER_B_SCALES,
    WF_INTEGER_BIAS,
    WF_INTEGER_OPERAND,
    WF_INTEGER_Y_SCALE,
    WF_INTEGER_Y_ZERO,
    WF_INTEGER_INPUTS
};

/* "integer_patches" takes an image of bytes with its channels last, and a byte to pad it with. Each
 * pixel of its result holds all that is under one window, with the channels innermost. */
typedef struct wf_patches_attributes {
    wf_window_attributes window;
    weft_ints kernel;
} wf_patches_attributes;

/* Of "packed_integer_matmul". If the kernel has axes, a is an image, and stands for its patches. */
typedef struct wf_packed_product_attributes {
    wf_patches_attributes patches;
    wf_fused_matmul_attributes fused;
} wf_packed_product_attributes;

extern const weft_op wf_integer_matmul_op, wf_integer_pack_op, wf_packed_integer_matmul_op,
    wf_integer_patches_op;

/* The shape of a product of a and b, whose ranks are at least 2. */
weft_status wf_integer_product_shape(const weft_shape *a, const weft_shape *b, weft_shape *c);

/* For a node that is being bound or rewritten: whether its device has the CPU's ops. */
bool wf_device_multiplies_bytes(const wf_node *node);

/* Replaces a product of f32 if its operands are dequantised. `inputs` and `attributes` describe it
 * as a "fused_matmul". */
void wf_multiply_as_bytes(weft_rewrite_context *context, weft_value *const *inputs,
                          const wf_fused_matmul_attributes *attributes);

/* The `fuse` of "quantize". It hands the work to a product of bytes that only this node reads. */
weft_status wf_quantize_in_product(weft_rewrite_context *context);

/* The `fuse` of "conv". It unfolds one whose operands are dequantised into such a product. */
weft_status wf_unfold_quantized_conv(weft_rewrite_context *context);

#endif
