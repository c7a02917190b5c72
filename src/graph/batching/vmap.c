/* weft_vmap(): its checks, and moving the batch's axis to the front and back again. */
#include <inttypes.h>

#include <weft/control.h>
#include <weft/indexing.h>
#include <weft/layout.h>

#include "base/options.h"
#include "graph/batching/sweep.h"
#include "graph/permute.h"
#include "graph/structural.h"

static weft_status check_values(weft_graph *graph, weft_values values, const char *what) {
    for (size_t i = 0; i < values.count; i++) {
        const weft_value *value = values.items ? values.items[i] : NULL;
        if (!wf_graph_accepts(graph, value, what) || !value)
            return graph->status;
        if (value->is_update)
            return wf_fail(WEFT_ERROR_UNSUPPORTED,
                           "%s, %s, is an update: combine the samples' values, and update once",
                           what, wf_node_label(value->node).text);
        if (wf_body_of(value) && wf_body_of(value)->end)
            return wf_check_outside_loops(value, what);
    }
    return WEFT_OK;
}

static weft_status check_arguments(weft_graph *graph, weft_values outputs, weft_values samples,
                                   weft_values batches, weft_value *const *results) {
    WF_TRY(check_values(graph, outputs, "an output of vmap"));
    WF_TRY(check_values(graph, samples, "a sample of vmap"));
    WF_TRY(check_values(graph, batches, "a batch of vmap"));
    if (samples.count == 0 || samples.count != batches.count)
        return wf_fail(WEFT_ERROR_ARGUMENT,
                       "vmap needs one sample or more, and a batch for each, not %zu and %zu",
                       samples.count, batches.count);
    if (outputs.count && !results)
        return wf_fail(WEFT_ERROR_ARGUMENT, "vmap: the array for the results is NULL");
    return WEFT_OK;
}

/* Checks a batch against its sample and the batches before it, and resolves its axis. */
static weft_status check_batch(const weft_value *batch, const weft_value *sample, int64_t *axis,
                               int64_t *length) {
    weft_shape shape = *wf_shape_of(batch);
    WF_TRY(wf_resolve_axis(*axis, shape.rank, axis));
    const int64_t own_length = shape.dims[*axis];
    shape.rank--;
    for (int64_t i = *axis; i < shape.rank; i++)
        shape.dims[i] = shape.dims[i + 1];
    const bool same_dtype = wf_dtype_of(batch) == wf_dtype_of(sample);
    if (!same_dtype || !wf_shapes_match(&shape, wf_shape_of(sample)))
        return wf_fail(same_dtype ? WEFT_ERROR_SHAPE : WEFT_ERROR_DTYPE,
                       "it holds samples of %s %s, but its sample is %s %s",
                       weft_dtype_name(wf_dtype_of(batch)), WF_SHAPE_TEXT(&shape),
                       weft_dtype_name(wf_dtype_of(sample)), WF_SHAPE_TEXT(wf_shape_of(sample)));
    if (!wf_dims_match(own_length, *length))
        return wf_fail(WEFT_ERROR_SHAPE, "it has %" PRId64 " samples, but another has %" PRId64,
                       own_length, *length);
    *length = wf_max(*length, own_length);
    return WEFT_OK;
}

/* Has a plan check the lengths that are still unknown. Otherwise a batch of 1 would be broadcast
 * against the others. */
static weft_value *checked_in_plan(const wf_batch *batch, weft_value *x, const weft_value *sample) {
    weft_graph *graph = batch->graph;
    if (!x || wf_shape_is_known(wf_shape_of(x)))
        return x;
    weft_value *like =
        wf_shape_is_known(wf_shape_of(sample))
            ? weft_expand(graph, weft_scalar(graph, wf_dtype_of(x), 0), *wf_shape_of(sample))
            : wf_sample_like(graph, x);
    return wf_identity(graph, x, wf_repeat_for_batch(batch, like));
}

/* Fills in `batch`, and gives each of the batches with its axis first. */
static weft_status open_batch(wf_batch *batch, weft_values samples, weft_values batches,
                              const int64_t *axes, weft_value **moved) {
    weft_graph *graph = batch->graph;
    for (size_t i = 0; i < batches.count; i++) {
        int64_t axis = axes ? axes[i] : 0;
        if (check_batch(batches.items[i], samples.items[i], &axis, &batch->length))
            return wf_fail_within("vmap: batch %zu, %s", i,
                                  wf_node_label(batches.items[i]->node).text);
        moved[i] = wf_move_axis(graph, batches.items[i], axis, 0);
    }
    WF_TRY(weft_scope_begin(graph, "batch of vmap")); /* which messages then name */
    batch->positions = weft_positions(graph, moved[0], 0, WEFT_I64);
    for (size_t i = 0; i < batches.count; i++)
        moved[i] = checked_in_plan(batch, moved[i], samples.items[i]);
    return weft_scope_end(graph);
}

static weft_status build(weft_graph *graph, weft_values outputs, weft_values samples,
                         weft_values batches, weft_value **results,
                         const weft_vmap_options *given) {
    weft_vmap_options options = WEFT_VMAP_DEFAULTS;
    WF_TRY(WF_READ_OPTIONS(&options, given));
    WF_TRY(check_arguments(graph, outputs, samples, batches, results));
    weft_value **moved =
        wf_region_allocate(&graph->region, batches.count + outputs.count, sizeof(weft_value *));
    if (!moved)
        return WEFT_ERROR_MEMORY;
    weft_value **built = moved + batches.count; /* `results` may be the array of the outputs */
    wf_batch batch = {graph, WEFT_ANY, NULL};
    WF_TRY(open_batch(&batch, samples, batches, options.batch_axes, moved));
    WF_TRY(wf_batch_values(&batch, outputs, samples, moved, 0, built));
    for (size_t i = 0; i < outputs.count; i++) {
        int64_t axis = options.result_axes ? options.result_axes[i] : 0;
        if (wf_resolve_axis(axis, wf_rank_of(outputs.items[i]) + 1, &axis))
            return wf_fail_within("vmap: result %zu", i);
        if (wf_rank_of(built[i]) == wf_rank_of(outputs.items[i]))
            built[i] = wf_repeat_for_batch(&batch, built[i]);
        results[i] = wf_move_axis(graph, built[i], 0, axis);
    }
    return weft_graph_status(graph);
}

weft_status weft_vmap(weft_graph *graph, weft_values outputs, weft_values samples,
                      weft_values batches, weft_value **results, const weft_vmap_options *options) {
    if (weft_graph_status(graph) == WEFT_OK) {
        /* Under mixed precision, the nodes of one sample have their casts already. */
        void (*convert_inputs)(wf_node *) = graph->convert_inputs;
        weft_loop *open_loop = graph->open_loop;
        graph->convert_inputs = NULL;
        if (build(graph, outputs, samples, batches, results, options))
            wf_graph_failed(graph);
        graph->convert_inputs = convert_inputs;
        graph->open_loop = open_loop; /* a failure may have left others open */
    }
    const weft_status status = weft_graph_status(graph);
    for (size_t i = 0; status && results && i < outputs.count; i++)
        results[i] = NULL;
    return status;
}
