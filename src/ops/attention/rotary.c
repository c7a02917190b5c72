/* Rotary embeddings. The tables of cosines and sines are ordinary nodes, so layers share them and a
 * plan with no fed position can fold them; only the turning itself is an op. */
#include <weft/elementwise.h>
#include <weft/indexing.h>

#include "base/options.h"
#include "graph/op.h"
#include "ops/attention/attention.h"
#include "ops/attention/cpu.h"
#include "ops/batching.h"
#include "ops/layout/layout.h"

/* The builder gets these right, but a model file may not. */
static weft_status check_tables(const weft_value *x, const weft_value *cosines,
                                const weft_value *sines) {
    const weft_shape *shape = wf_shape_of(x);
    const weft_dtype dtype = wf_compute_dtype(wf_dtype_of(x));
    if (shape->rank >= 3 && wf_shape_of(cosines)->rank == 3 && wf_dtype_of(cosines) == dtype &&
        wf_dtype_of(sines) == dtype) {
        const weft_shape table =
            WEFT_SHAPE(shape->dims[shape->rank - 3], 1, wf_length_of(cosines, -1));
        if (wf_shapes_match(wf_shape_of(cosines), &table) &&
            wf_shapes_match(wf_shape_of(sines), &table))
            return WEFT_OK;
    }
    return wf_fail(WEFT_ERROR_ARGUMENT,
                   "takes [..., sequence, heads, width] and two %s tables [sequence, 1, pairs]",
                   weft_dtype_name(dtype));
}

static weft_status infer_rotation(weft_infer_context *context) {
    const weft_value *x = context->inputs[WF_ROTATE_X];
    const weft_shape *shape = wf_shape_of(x);
    if (!wf_is_float(wf_dtype_of(x)))
        return wf_fail(WEFT_ERROR_DTYPE, "takes floats, not %s", weft_dtype_name(wf_dtype_of(x)));
    WF_TRY(check_tables(x, context->inputs[WF_ROTATE_COSINES], context->inputs[WF_ROTATE_SINES]));
    const int64_t pairs = wf_length_of(context->inputs[WF_ROTATE_COSINES], -1);
    if (wf_length_of(x, -1) != WEFT_ANY && 2 * pairs > wf_length_of(x, -1))
        return wf_fail(WEFT_ERROR_SHAPE, "%lld pairs do not fit in a width of %lld",
                       (long long)pairs, (long long)wf_length_of(x, -1));
    if (!context->bound || x->tensor.strides[shape->rank - 1] == 1)
        weft_infer_use(context, WF_ROTATE_X, WEFT_USE_STRIDED);
    return weft_infer_output(context, 0, wf_dtype_of(x), *shape);
}

/* The tables come from integers and constants, so x alone has a gradient: the opposite turn. */
static weft_status differentiate_rotation(weft_gradient_context *context) {
    weft_graph *graph = context->graph;
    weft_value *sines = weft_neg(graph, context->inputs[WF_ROTATE_SINES]);
    context->gradients[WF_ROTATE_X] =
        wf_apply(graph, &wf_rotate_pairs_op,
                 WEFT_VALUES(context->upstream[0], context->inputs[WF_ROTATE_COSINES], sines),
                 context->attributes, NULL);
    return weft_graph_status(graph);
}

static weft_status decompose_rotation(weft_rewrite_context *context) {
    weft_graph *graph = context->graph;
    const bool interleaved = ((const wf_rotate_attributes *)context->attributes)->interleaved;
    weft_value *cosines = context->inputs[WF_ROTATE_COSINES];
    weft_value *sines = context->inputs[WF_ROTATE_SINES];
    weft_value *x = weft_cast(graph, context->inputs[WF_ROTATE_X], wf_dtype_of(cosines));
    const int64_t pairs = wf_length_of(cosines, -1), step = interleaved ? 2 : 1;
    weft_value *a = weft_slice(graph, x, -1, 0, step * pairs, step);
    weft_value *b = weft_slice(graph, x, -1, interleaved ? 1 : pairs, 2 * pairs, step);
    weft_value *turned[2];
    turned[0] = weft_sub(graph, weft_mul(graph, a, cosines), weft_mul(graph, b, sines));
    turned[1] = weft_add(graph, weft_mul(graph, b, cosines), weft_mul(graph, a, sines));
    weft_value *stacked = weft_stack(graph, (weft_values){turned, 2}, interleaved ? -1 : -2);
    weft_value *rest = weft_slice(graph, x, -1, 2 * pairs, WEFT_END, 1);
    weft_value *y = weft_concat(graph, WEFT_VALUES(weft_flatten(graph, stacked, -2, -1), rest), -1);
    return wf_replace_with(context, weft_cast(graph, y, wf_dtype_of(context->inputs[WF_ROTATE_X])));
}

static weft_status compute_rotation(weft_compute_context *context) {
    const weft_tensor *cosines = context->inputs[WF_ROTATE_COSINES];
    const wf_rotation rotation = {
        .x = context->inputs[WF_ROTATE_X],
        .y = context->outputs[0],
        .cosines = cosines->data,
        .sines = context->inputs[WF_ROTATE_SINES]->data,
        .pairs = cosines->shape.dims[2],
        .interleaved = ((const wf_rotate_attributes *)context->attributes)->interleaved};
    wf_rotate_pairs(context->cpu, &rotation);
    return WEFT_OK;
}

const weft_op wf_rotate_pairs_op = {.name = "rotate_pairs",
                                    WF_ONE_OUTPUT_FROM(3),
                                    .attributes = WF_ATTRIBUTES(wf_rotate_attributes, interleaved),
                                    .infer_shape = infer_rotation,
                                    .batch = wf_vmap_rotation,
                                    .gradient = differentiate_rotation,
                                    .compute = compute_rotation,
                                    .decompose = decompose_rotation,
                                    .specialize = wf_decompose_f64};

static weft_status settle_options(weft_rotary_options *options, int64_t width) {
    if (options->pairs == 0 && width != WEFT_ANY && width % 2 == 0)
        options->pairs = width / 2;
    else if (options->pairs == 0)
        return wf_fail(WEFT_ERROR_SHAPE, "needs `pairs` when the width is odd or unknown");
    if (options->pairs < 0 || (width != WEFT_ANY && options->pairs > width / 2))
        return wf_fail(WEFT_ERROR_SHAPE, "%lld pairs do not fit in a width of %lld",
                       (long long)options->pairs, (long long)width);
    if (!options->frequencies && !(options->base > 0 && isfinite(options->base)))
        return wf_fail(WEFT_ERROR_ARGUMENT, "the base must be finite and positive, not %g",
                       options->base);
    return wf_check_position(options->position);
}

static weft_value *frequencies_of(weft_graph *graph, const weft_rotary_options *options) {
    if (options->frequencies)
        return weft_constant(graph, WEFT_TENSOR(options->frequencies, options->pairs));
    weft_value *numbers = weft_arange(graph, WEFT_F64, 0, (double)options->pairs, 1);
    const double step = -log(options->base) / (double)wf_max(options->pairs, 1);
    return weft_exp(graph, weft_mul_scalar(graph, numbers, step));
}

weft_value *weft_rotary(weft_graph *graph, weft_value *x, const weft_rotary_options *options) {
    weft_rotary_options chosen = WEFT_ROTARY_DEFAULTS;
    if (!wf_graph_accepts(graph, x, "x of rotary"))
        return NULL;
    if (WF_READ_OPTIONS(&chosen, options))
        return wf_graph_failed(graph);
    weft_value *rows = wf_sequence_first(graph, x, chosen.layout);
    if (!rows)
        return NULL;
    if (settle_options(&chosen, wf_length_of(rows, -1)))
        return wf_builder_failed(graph, "rotary");
    weft_value *positions =
        weft_cast(graph, wf_row_positions(graph, rows, chosen.position), WEFT_F64);
    positions = weft_reshape(graph, positions, WEFT_SHAPE(WEFT_KEEP, 1, 1));
    weft_value *angles = weft_mul(graph, positions, frequencies_of(graph, &chosen));
    const weft_dtype dtype = wf_compute_dtype(wf_dtype_of(x));
    weft_value *cosines = weft_cast(graph, weft_cos(graph, angles), dtype);
    weft_value *sines = weft_cast(graph, weft_sin(graph, angles), dtype);
    weft_value *y = wf_apply(graph, &wf_rotate_pairs_op, WEFT_VALUES(rows, cosines, sines),
                             &(wf_rotate_attributes){chosen.interleaved != 0}, NULL);
    return wf_in_head_layout(graph, y, chosen.layout, wf_shape_of(x)->rank);
}
