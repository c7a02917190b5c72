/* Saved statistics: what a norm without running statistics last measured. The executor keeps them
 * as a variable that only a plan's private graph declares. */
#include <stdio.h>

#include "graph/bind.h"
#include "graph/leaf.h"
#include "ops/norm/parts.h"

/* Checkpoints hold this name, and it is the same in every plan. The usual case, a layer's first
 * norm, is "norm1.saved_statistics". For any other, what sets it apart comes last, where no scope's
 * name can imitate it. */
static const char *statistics_name(const weft_rewrite_context *context) {
    wf_region *region = &context->graph->region;
    wf_binding *binding = context->graph->binding;
    const wf_node *source = binding->source, *owner = source->owner;
    const int32_t taken = binding->source_states++;
    const bool is_own = source == owner && owner->op == context->node->op && taken == 0;
    if (is_own && owner->scope && owner->ordinal == 0)
        return wf_region_format(region, "%s.saved_statistics", owner->scope);
    char detail[64] = "";
    if (!is_own)
        (void)snprintf(detail, sizeof detail, ".%d.%d", source->id - owner->id, taken);
    return wf_region_format(region, "%s%ssaved_statistics.%s_%d%s",
                            owner->scope ? owner->scope : "", owner->scope ? "." : "",
                            owner->op->name, owner->ordinal, detail);
}

weft_value *wf_saved_statistics(weft_rewrite_context *context, weft_dtype dtype, weft_shape shape) {
    weft_graph *graph = context->graph;
    const wf_leaf leaf = {.role = WEFT_STATISTICS};
    weft_value *saved = wf_add_leaf(graph, &wf_variable_op, dtype, shape, &leaf);
    if (!saved)
        return NULL;
    saved->name = statistics_name(context);
    return saved->name ? saved : wf_graph_failed(graph);
}

weft_status wf_save_statistics(weft_rewrite_context *context, weft_value *statistics) {
    WF_TRY(weft_graph_status(context->graph));
    const bool is_asked_for = context->graph->binding->options->save_statistics;
    if (context->mode != WEFT_TRAIN && !(context->mode == WEFT_INFER && is_asked_for))
        return WEFT_OK;
    if (context->node->body) /* each trip has other rows, so there is nothing to reuse */
        return WEFT_OK;
    weft_value *saved =
        wf_saved_statistics(context, wf_dtype_of(statistics), *wf_shape_of(statistics));
    return wf_rewrite_keep(context, weft_assign(context->graph, saved, statistics));
}
