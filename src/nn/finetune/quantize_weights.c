/* weft_quantize_weights(). Each weight gets a scale for each of its channels: the slices that give
 * one result of a product or a convolution, or the rows that a lookup reads. The weight's readers
 * tell which axis that is, so a pass goes backwards from them through views and copies. */
#include <math.h>
#include <string.h>

#include <weft/executor.h>
#include <weft/quantize.h>

#include "graph/leaf.h"
#include "graph/node.h"
#include "graph/permute.h"
#include "graph/structural.h"
#include "nn/rebuild.h"
#include "ops/conv/conv.h"
#include "ops/fusion.h"
#include "ops/indexing/support.h"
#include "ops/loop/loop.h"
#include "ops/matmul/matmul.h"
#include "ops/quantize/quantize.h"

/* Below these sizes the scales and the extra nodes would take back much of what is saved. */
enum { FEWEST_ELEMENTS = 256, FEWEST_IN_A_CHANNEL = 16 };

/* -128 is left unused, so that the range is symmetric. */
enum { HIGHEST_LEVEL = 127 };

static const char bytes_suffix[] = "_quantized", scale_suffix[] = "_scale";

typedef struct finding {
    bool has_channels, stays_float;
    int64_t axis;
} finding;

typedef struct survey {
    const wf_subgraph *part;
    finding *findings; /* by the values' numbers in `part` */
} survey;

static finding *finding_of(const survey *s, const weft_value *value) {
    return &s->findings[wf_value_number(s->part, value)];
}

/* ---- Finding the channels ---- */

static void note_channels(const survey *s, const weft_value *value, int64_t axis) {
    if (value && axis >= 0 && wf_shape_is_known(wf_shape_of(value))) {
        finding_of(s, value)->has_channels = true;
        finding_of(s, value)->axis = axis;
    }
}

/* The axis of `input` that becomes `axis` of the node's result. After a reshape or a slice, it is
 * the one with as many elements behind it. Failing that, the axes line up from the end. */
static int64_t axis_before(const weft_value *result, int64_t axis, const weft_value *input) {
    const weft_shape *from = wf_shape_of(input), *to = wf_shape_of(result);
    if (result->node->op == &wf_permute_op) {
        const int64_t source = ((const weft_ints *)result->node->attributes)->items[axis];
        return source < 0 ? source + from->rank : source;
    }
    const int64_t behind = wf_count_between(to, axis + 1, to->rank);
    for (int64_t i = 0; i < from->rank && wf_shape_is_known(from); i++)
        if (from->dims[i] > 1 && wf_count_between(from, i + 1, from->rank) == behind)
            return i;
    return axis + from->rank - to->rank;
}

static void note_moved(const survey *s, const weft_value *result) {
    const wf_node *node = result->node;
    const finding found = *finding_of(s, result);
    const bool is_looped = node->op == &wf_loop_capture_op || node->op == &wf_loop_slice_op;
    const bool passes_on = wf_only_moves_elements(node->op) || is_looped ||
                           node->op == &wf_identity_op || node->op == &wf_stop_gradient_op ||
                           wf_applies(node, WF_FN_CAST);
    for (int i = 0; found.has_channels && passes_on && i < node->input_count; i++)
        if (wf_reads_input(node, i))
            note_channels(s, node->inputs[i], axis_before(result, found.axis, node->inputs[i]));
}

static void note_operands(const survey *s, const wf_node *node) {
    weft_value *const *in = node->inputs;
    if (node->op == &wf_matmul_op) {
        const int64_t form = wf_form_of(node->attributes);
        const bool turns_a = form == WF_A_TRANSPOSED_B || form == WF_OUTER_SUM;
        note_channels(s, in[WF_MATMUL_A], wf_rank_of(in[WF_MATMUL_A]) - (turns_a ? 1 : 2));
        note_channels(s, in[WF_MATMUL_B],
                      wf_rank_of(in[WF_MATMUL_B]) - (form == WF_A_B_TRANSPOSED ? 2 : 1));
    } else if (node->op == &wf_conv_op || node->op == &wf_conv_transpose_op) {
        note_channels(s, in[WF_CONV_WEIGHT], node->op == &wf_conv_op ? 0 : 1);
    } else if (node->op == &wf_index_select_op) {
        note_channels(s, in[0], wf_axis_of(node));
    }
}

static void find_channels(const survey *s) {
    for (size_t at = s->part->node_count; at-- > 0;) {
        const wf_node *node = s->part->nodes[at];
        note_operands(s, node);
        for (int i = 0; i < node->op->output_count; i++)
            if (node->outputs[i])
                note_moved(s, node->outputs[i]);
        for (int i = 0; i < node->input_count; i++)
            if (node->uses[i] & WEFT_USE_UPDATE)
                finding_of(s, node->inputs[i])->stays_float = true;
    }
}

/* An earlier call's model goes on reading the buffers that this call overwrites. So a weight that
 * has been quantised before keeps its axis, whichever one its present readers would choose. */
static weft_status keep_earlier_axes(const wf_rebuild *r, const survey *s) {
    for (size_t at = 0; at < r->graph->nodes.count; at++) {
        const wf_node *node = r->graph->nodes.items[at];
        const weft_value *q = node->op == &wf_dequantize_op ? node->inputs[WF_QUANTIZE_X] : NULL;
        if (!q || weft_value_role(q) != WEFT_BUFFER)
            continue;
        const int stem = (int)strlen(q->name) - (int)strlen(bytes_suffix);
        if (stem <= 0 || strcmp(q->name + stem, bytes_suffix) != 0)
            continue;
        const char *name = wf_region_format(r->scratch, "%.*s", stem, q->name);
        if (!name)
            return WEFT_ERROR_MEMORY;
        const weft_value *weight = weft_find(r->graph, name);
        if (weight && wf_rebuilt(r, weight) && wf_axis_of(node) < wf_rank_of(weight))
            finding_of(s, weight)->axis = wf_axis_of(node);
    }
    return WEFT_OK;
}

static bool is_worth_quantizing(const weft_value *value, finding found) {
    const weft_role role = weft_value_role(value);
    if ((role != WEFT_PARAMETER && role != WEFT_BUFFER) || !wf_is_float(wf_dtype_of(value)) ||
        !found.has_channels || found.stays_float)
        return false;
    const int64_t count = wf_count(wf_shape_of(value));
    return count >= FEWEST_ELEMENTS &&
           count / wf_length_of(value, found.axis) >= FEWEST_IN_A_CHANNEL;
}

/* ---- Rounding ---- */

/* Dense host tensors. The floats are [outer, channels, inner]. */
typedef struct rounding {
    weft_tensor floats, bytes, scales;
    int64_t outer, channels, inner;
} rounding;

/* scale = max(|x|) / 127, and byte = round(x / scale). False if an element is not finite. */
static bool round_channel(const rounding *r, int64_t channel) {
    const weft_dtype dtype = r->floats.dtype;
    const int64_t period = r->channels * r->inner, end = r->outer * period;
    double largest = 0;
    for (int64_t run = channel * r->inner; run < end; run += period)
        for (int64_t i = run; i < run + r->inner; i++) {
            const double size = fabs(wf_load_double(r->floats.data, dtype, i));
            if (!isfinite(size))
                return false;
            largest = size > largest ? size : largest;
        }
    /* The type may round the scale, even to 0, which ONNX does not allow. */
    wf_store_double(r->scales.data, dtype, channel, largest / HIGHEST_LEVEL);
    if (wf_load_double(r->scales.data, dtype, channel) == 0)
        wf_store_double(r->scales.data, dtype, channel, largest > 0 ? largest : 1);
    const double scale = wf_load_double(r->scales.data, dtype, channel);
    for (int64_t run = channel * r->inner; run < end; run += period)
        for (int64_t i = run; i < run + r->inner; i++) {
            const int64_t level = llrint(wf_load_double(r->floats.data, dtype, i) / scale);
            ((int8_t *)r->bytes.data)[i] =
                (int8_t)wf_max(-HIGHEST_LEVEL, wf_min(level, HIGHEST_LEVEL));
        }
    return true;
}

/* A buffer with these elements. One that an earlier call has made is used again. Any other value
 * of that name is an error, since overwriting it would change the user's model. */
static weft_value *store(const wf_rebuild *r, weft_executor *executor, const weft_value *weight,
                         const char *suffix, weft_tensor elements) {
    const char *name = wf_region_format(r->scratch, "%s%s", weight->name, suffix);
    weft_value *buffer = name ? weft_find(r->graph, name) : NULL;
    const bool is_reusable = weft_value_role(buffer) == WEFT_BUFFER &&
                             !wf_has_first_value(buffer) && !wf_rebuilt(r, buffer);
    if (name && !is_reusable)
        buffer = wf_variable_to_load(r->graph, name, WEFT_BUFFER, elements.dtype, elements.shape,
                                     (weft_initializer){.kind = WEFT_INIT_COPY});
    return buffer && weft_write_variable(executor, buffer, elements) == WEFT_OK
               ? buffer
               : wf_graph_failed(r->graph);
}

/* Requests the weight's replacement, unless it has an element that is not finite. */
static weft_status quantize(const wf_rebuild *rebuild, weft_executor *executor,
                            const weft_value *weight, int64_t axis, wf_region *scratch) {
    const weft_shape shape = *wf_shape_of(weight);
    const weft_dtype dtype = wf_dtype_of(weight);
    const size_t count = (size_t)wf_count(&shape), size = weft_dtype_size(dtype);
    rounding r = {.outer = wf_count_between(&shape, 0, axis),
                  .channels = shape.dims[axis],
                  .inner = wf_count_between(&shape, axis + 1, shape.rank)};
    void *floats = wf_region_allocate(scratch, count, size);
    void *bytes = wf_region_allocate(scratch, count, 1);
    void *scales = wf_region_allocate(scratch, (size_t)r.channels, size);
    if (!floats || !bytes || !scales)
        return WEFT_ERROR_MEMORY;
    r.floats = weft_tensor_view(floats, dtype, shape, 0);
    r.bytes = weft_tensor_view(bytes, WEFT_I8, shape, 0);
    r.scales = weft_tensor_view(scales, dtype, WEFT_SHAPE(r.channels), 0);
    WF_TRY(weft_read_variable(executor, weight, r.floats));
    for (int64_t channel = 0; channel < r.channels; channel++)
        if (!round_channel(&r, channel))
            return WEFT_OK;
    weft_value *q = store(rebuild, executor, weight, bytes_suffix, r.bytes);
    weft_value *scale = q ? store(rebuild, executor, weight, scale_suffix, r.scales) : NULL;
    wf_rebuilt(rebuild, weight)->request = weft_dequantize(rebuild->graph, q, scale, NULL, axis);
    return weft_graph_status(rebuild->graph);
}

/* ---- The model ---- */

static weft_status request_replacements(const wf_rebuild *r, weft_executor *executor,
                                        const survey *s) {
    for (size_t at = 0; at < s->part->node_count; at++) {
        const weft_value *value = s->part->nodes[at]->outputs[0];
        if (!value || !is_worth_quantizing(value, *finding_of(s, value)))
            continue;
        wf_region scratch = {.allocator = r->scratch->allocator};
        const weft_status status =
            quantize(r, executor, value, finding_of(s, value)->axis, &scratch);
        wf_region_release(&scratch);
        WF_TRY(status);
    }
    return WEFT_OK;
}

static weft_status quantize_model(wf_rebuild *r, weft_executor *executor, const weft_model *given,
                                  weft_values kept, const weft_model **result) {
    if (!executor)
        return wf_fail(WEFT_ERROR_ARGUMENT, "the executor is NULL");
    weft_model model;
    WF_TRY(wf_begin_model_rebuild(r, given, &model));
    const survey s = {&r->original,
                      wf_region_allocate(r->scratch, r->original.value_count, sizeof(finding))};
    if (!s.findings)
        return WEFT_ERROR_MEMORY;
    for (size_t i = 0; i < kept.count; i++) {
        const weft_value *weight = kept.items ? kept.items[i] : NULL;
        if (!wf_graph_accepts(r->graph, weight, "a weight to keep"))
            return weft_graph_status(r->graph);
        if (wf_rebuilt(r, weight))
            finding_of(&s, weight)->stays_float = true;
    }
    find_channels(&s);
    WF_TRY(keep_earlier_axes(r, &s));
    WF_TRY(request_replacements(r, executor, &s));
    return wf_finish_model_rebuild(r, &model, result);
}

/* A weight's name is a full one, so the buffers are made outside the caller's scope. */
const weft_model *weft_quantize_weights(weft_graph *graph, weft_executor *executor,
                                        const weft_model *model, weft_values kept) {
    if (weft_graph_status(graph))
        return NULL;
    wf_region scratch = {.allocator = &graph->allocator};
    wf_rebuild r = {.graph = graph, .scratch = &scratch};
    wf_scope *callers_scope = graph->scope;
    const weft_model *result = NULL;
    graph->scope = &graph->outermost;
    if (quantize_model(&r, executor, model, kept, &result))
        wf_graph_failed(graph);
    graph->scope = callers_scope;
    wf_region_release(&scratch);
    return result;
}
