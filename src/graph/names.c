/* A name is stored in full, with its scopes in front and dots between: "encoder.fc1.weight". */
#include "graph/names.h"

#include <string.h>

#include "base/text.h"
#include "graph/leaf.h"

struct wf_op_count {
    const weft_op *op;
    int32_t count;
    struct wf_op_count *next;
};

struct wf_scope_entry {
    wf_scope *from;
    struct wf_scope_entry *earlier;
    int32_t depth;
};

const char *wf_graph_scope(const weft_graph *graph) {
    return graph->scope->name;
}

const char *wf_full_name(weft_graph *graph, const char *name) {
    if (wf_check_name(name))
        return NULL;
    const char *scope = wf_graph_scope(graph);
    const char *full = scope ? wf_region_format(&graph->region, "%s.%s", scope, name)
                             : wf_region_format(&graph->region, "%s", name);
    return full && wf_check_name(full) == WEFT_OK ? full : NULL;
}

const char *wf_unscoped(const char *scope, const char *name) {
    const size_t length = scope ? strlen(scope) : 0;
    const bool within = length && strncmp(name, scope, length) == 0 && name[length] == '.';
    return within ? name + length + 1 : name;
}

/* A scope that is entered again goes on counting its nodes. */
static wf_scope *scope_named(weft_graph *graph, const char *name) {
    wf_scope *scope = wf_name_map_get(&graph->scopes_by_name, name);
    if (scope)
        return scope;
    scope = wf_region_allocate(&graph->region, 1, sizeof *scope);
    if (!scope || wf_put_name(graph, &graph->scopes_by_name, name, scope))
        return NULL;
    scope->name = name;
    return scope;
}

/* Makes a failure the graph's. */
static weft_status recorded(weft_graph *graph, weft_status status) {
    if (status)
        wf_graph_failed(graph);
    return status;
}

static weft_status check_depth(int32_t open, const char *what) {
    if (open >= WF_MAX_SCOPE_DEPTH)
        return wf_fail(WEFT_ERROR_UNSUPPORTED, "%s nests at most %d deep: an end may be missing",
                       what, WF_MAX_SCOPE_DEPTH);
    return WEFT_OK;
}

static weft_status enter_scope(weft_graph *graph, const char *name) {
    const int32_t depth = graph->scope->entries ? graph->scope->entries->depth : 0;
    WF_TRY(check_depth(depth, "weft_scope_begin"));
    const char *full = wf_full_name(graph, name);
    wf_scope *scope = full ? scope_named(graph, full) : NULL;
    struct wf_scope_entry *entry =
        scope ? wf_region_allocate(&graph->region, 1, sizeof *entry) : NULL;
    if (!entry)
        return weft_last_status();
    *entry = (struct wf_scope_entry){graph->scope, scope->entries, depth + 1};
    WF_TRY(WF_SET_UNDOABLY(graph, scope->entries, entry));
    graph->scope = scope;
    return WEFT_OK;
}

weft_status weft_scope_begin(weft_graph *graph, const char *name) {
    WF_TRY(weft_graph_status(graph));
    return recorded(graph, enter_scope(graph, name));
}

weft_status weft_scope_end(weft_graph *graph) {
    WF_TRY(weft_graph_status(graph));
    const struct wf_scope_entry *entry = graph->scope->entries;
    if (!entry)
        return recorded(
            graph, wf_fail(WEFT_ERROR_STATE, "weft_scope_end has no weft_scope_begin to match"));
    WF_TRY(recorded(graph, WF_SET_UNDOABLY(graph, graph->scope->entries, entry->earlier)));
    graph->scope = entry->from;
    return WEFT_OK;
}

weft_status weft_sharing_begin(weft_graph *graph) {
    WF_TRY(weft_graph_status(graph));
    WF_TRY(recorded(graph, check_depth(graph->sharing, "weft_sharing_begin")));
    graph->sharing++;
    return WEFT_OK;
}

weft_status weft_sharing_end(weft_graph *graph) {
    WF_TRY(weft_graph_status(graph));
    if (graph->sharing == 0)
        return recorded(graph, wf_fail(WEFT_ERROR_STATE,
                                       "weft_sharing_end has no weft_sharing_begin to match"));
    graph->sharing--;
    return WEFT_OK;
}

static struct wf_op_count *count_in_scope(weft_graph *graph, const weft_op *op) {
    wf_scope *scope = graph->scope;
    struct wf_op_count *counted = scope->op_counts;
    while (counted && counted->op != op)
        counted = counted->next;
    if (!counted && (counted = wf_region_allocate(&graph->region, 1, sizeof *counted))) {
        *counted = (struct wf_op_count){op, 0, scope->op_counts};
        return WF_SET_UNDOABLY(graph, scope->op_counts, counted) ? NULL : counted;
    }
    return counted;
}

weft_status wf_number_node(wf_node *node) {
    struct wf_op_count *counted = count_in_scope(node->graph, node->op);
    if (!counted)
        return WEFT_ERROR_MEMORY;
    node->scope = wf_graph_scope(node->graph);
    node->ordinal = counted->count;
    return WF_SET_UNDOABLY(node->graph, counted->count, counted->count + 1);
}

weft_status wf_skip_ordinals(weft_graph *graph, const weft_op *op, int32_t ordinal) {
    struct wf_op_count *counted = count_in_scope(graph, op);
    if (!counted)
        return WEFT_ERROR_MEMORY;
    return counted->count < ordinal ? WF_SET_UNDOABLY(graph, counted->count, ordinal) : WEFT_OK;
}

static weft_status add_alias(weft_graph *graph, wf_leaf *leaf, const char *name) {
    wf_alias *alias = wf_region_allocate(&graph->region, 1, sizeof *alias);
    if (!alias)
        return WEFT_ERROR_MEMORY;
    alias->name = name;
    wf_alias **end = leaf->last_alias ? &leaf->last_alias->next : &leaf->aliases;
    WF_TRY(WF_SET_UNDOABLY(graph, *end, alias));
    return WF_SET_UNDOABLY(graph, leaf->last_alias, alias);
}

weft_status wf_add_name(weft_graph *graph, weft_value *value, const char *name) {
    const char *full = wf_full_name(graph, name);
    if (!full)
        return weft_last_status();
    const weft_value *holder = weft_find(graph, full);
    if (holder == value)
        return WEFT_OK;
    if (holder) {
        const bool could_share = !value->name && weft_value_role(holder) && weft_value_role(value);
        return wf_fail(WEFT_ERROR_ARGUMENT, "the name \"%s\" is taken%s", full,
                       could_share ? "; to use that variable again, call weft_sharing_begin" : "");
    }
    WF_TRY(wf_put_name(graph, &graph->values_by_name, full, value));
    if (!value->name)
        return WF_SET_UNDOABLY(graph, value->name, full);
    return value->node->leaf ? add_alias(graph, value->node->leaf, full) : WEFT_OK;
}

weft_status wf_move_name(weft_value *holder, const char *full, weft_value *heir) {
    weft_graph *graph = holder->node->graph;
    WF_TRY(wf_put_name(graph, &graph->values_by_name, full, heir));
    if (!heir->name)
        WF_TRY(WF_SET_UNDOABLY(graph, heir->name, full));
    const bool was_first_name = holder->name && strcmp(holder->name, full) == 0;
    return was_first_name ? WF_SET_UNDOABLY(graph, holder->name, NULL) : WEFT_OK;
}

weft_value *weft_name(weft_graph *graph, weft_value *value, const char *name) {
    if (!wf_graph_accepts(graph, value, "the value to name"))
        return NULL;
    return wf_add_name(graph, value, name) ? wf_graph_failed(graph) : value;
}

weft_value *weft_find(const weft_graph *graph, const char *name) {
    return graph && name ? wf_name_map_get(&graph->values_by_name, name) : NULL;
}

/* ---- Names of dimensions ---- */

static weft_status name_dimension(weft_value *input, int64_t axis, const char *name) {
    weft_graph *graph = input->node->graph;
    wf_leaf *leaf = input->node->leaf;
    if (input->node->op != &wf_input_op)
        return wf_fail(WEFT_ERROR_ARGUMENT, "only the dimensions of an input have names");
    WF_TRY(wf_resolve_axis(axis, wf_shape_of(input)->rank, &axis));
    WF_TRY(wf_check_name(name));
    const char **names = leaf->dimension_names;
    if (!names)
        names = wf_region_allocate(&graph->region, WEFT_MAX_RANK, sizeof *names);
    const char *kept = wf_region_format(&graph->region, "%s", name);
    if (!names || !kept)
        return WEFT_ERROR_MEMORY;
    WF_TRY(WF_SET_UNDOABLY(graph, leaf->dimension_names, names));
    return WF_SET_UNDOABLY(graph, names[axis], kept);
}

weft_value *weft_name_dimension(weft_graph *graph, weft_value *input, int64_t axis,
                                const char *name) {
    if (!wf_graph_accepts(graph, input, "the input whose dimension is to be named"))
        return NULL;
    if (name_dimension(input, axis, name) == WEFT_OK)
        return input;
    wf_fail_at(input->node);
    return wf_graph_failed(graph);
}

const char *weft_value_dimension_name(const weft_value *value, int64_t axis) {
    const wf_leaf *leaf = value ? value->node->leaf : NULL;
    const int64_t rank = leaf && leaf->dimension_names ? wf_shape_of(value)->rank : 0;
    const char *name =
        axis >= -rank && axis < rank ? leaf->dimension_names[axis < 0 ? axis + rank : axis] : NULL;
    return name ? name : "";
}

weft_status wf_offer_dimension_name(weft_value *input, int64_t axis, const char *name) {
    const bool is_wanted = input->node->op == &wf_input_op && axis < wf_shape_of(input)->rank &&
                           !*weft_value_dimension_name(input, axis);
    return is_wanted && *name && wf_check_name(name) == WEFT_OK ? name_dimension(input, axis, name)
                                                                : WEFT_OK;
}
