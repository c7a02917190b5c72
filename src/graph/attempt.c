/* Attempts: stretches of building that are undone if they fail.
 *
 * 1. All that an attempt adds lies in the graph's region, after the attempt's own record. An undo
 *    rewinds the region to that record, so repeated failures take no more memory than one.
 * 2. The record holds a copy of the graph's struct, which an undo copies back. So a new field of
 *    weft_graph is undone with no code here, unless it owns memory outside the region.
 * 3. A builder that changes an older object (a scope, a value or a leaf) does so with
 *    WF_SET_UNDOABLY(), and adds or moves a name with wf_put_name(). Both keep a list of changes,
 *    which an undo reverts from the newest to the oldest.
 * 4. No plan is compiled while an attempt is open, so no plan points to what an undo releases.
 * 5. An executor that gives a variable a slot during an attempt becomes a watcher of the graph, and
 *    is told of each undo until the outermost attempt ends. */
#include <string.h>

#include "graph/graph.h"

typedef struct wf_change {
    struct wf_change *earlier;
    void *place;            /* a field, or the map that `added_name` was put in */
    const char *added_name; /* NULL for a field */
    void *old_item;         /* what the name stood for before, or NULL */
    size_t bytes;
    char old_bytes[];
} wf_change;

typedef struct wf_attempt {
    weft_graph before;
} wf_attempt;

static wf_change *add_change(weft_graph *graph, void *place, size_t bytes) {
    wf_change *change = wf_region_allocate(&graph->region, 1, sizeof *change + bytes);
    if (!change)
        return NULL;
    *change = (wf_change){graph->changes, place, NULL, NULL, bytes};
    memcpy(change->old_bytes, place, bytes);
    graph->changes = change;
    return change;
}

weft_status wf_remember_field(weft_graph *graph, void *field, size_t bytes) {
    return !graph->attempt || add_change(graph, field, bytes) ? WEFT_OK : WEFT_ERROR_MEMORY;
}

weft_status wf_put_name(weft_graph *graph, wf_name_map *map, const char *name, void *item) {
    if (graph->attempt) {
        wf_change *change = add_change(graph, map, 0);
        if (!change)
            return WEFT_ERROR_MEMORY;
        change->added_name = name;
        change->old_item = wf_name_map_get(map, name);
    }
    return wf_name_map_put(map, &graph->allocator, name, item);
}

weft_status wf_check_no_attempt(const weft_graph *graph) {
    if (graph->attempt)
        return wf_fail(WEFT_ERROR_STATE,
                       "nothing can be compiled during an attempt: call weft_attempt_end first");
    return WEFT_OK;
}

/* Executors hold their graph as const. They may change its list all the same, because only one
 * thread uses the graph and its executors during an attempt. */
void wf_watch_attempts(const weft_graph *graph, wf_watcher *watcher) {
    if (!graph->attempt || watcher->is_watching)
        return;
    watcher->is_watching = true;
    watcher->next = graph->watchers;
    ((weft_graph *)graph)->watchers = watcher;
}

void wf_stop_watching(const weft_graph *graph, wf_watcher *watcher) {
    if (!watcher->is_watching)
        return;
    wf_watcher **link = &((weft_graph *)graph)->watchers;
    while (*link != watcher)
        link = &(*link)->next;
    *link = watcher->next;
    watcher->is_watching = false;
}

static void undo(weft_graph *graph) {
    wf_attempt *attempt = graph->attempt;
    weft_graph *before = &attempt->before;
    for (wf_change *change = graph->changes; change != before->changes; change = change->earlier) {
        if (change->old_item)
            (void)wf_name_map_put(change->place, &graph->allocator, change->added_name,
                                  change->old_item);
        else if (change->added_name)
            wf_name_map_remove(change->place, change->added_name);
        else
            memcpy(change->place, change->old_bytes, change->bytes);
    }
    /* These own memory that may have moved since the begin, so they stay as they are now. */
    before->region = graph->region;
    before->nodes.items = graph->nodes.items;
    before->nodes.capacity = graph->nodes.capacity;
    before->values_by_name = graph->values_by_name;
    before->ops_by_name = graph->ops_by_name;
    before->scopes_by_name = graph->scopes_by_name;
    before->watchers = graph->watchers;
    *graph = *before;
    wf_region_rewind(&graph->region, attempt);
    for (wf_watcher *watcher = graph->watchers; watcher; watcher = watcher->next)
        watcher->after_undo(watcher->executor);
}

/* The library holds pointers into the graph while it calls an op, which an undo could release. */
static weft_status check_caller(weft_graph *graph) {
    if (!graph)
        return wf_fail_null("graph");
    if (!graph->binding && !graph->owner && graph->nesting == 0)
        return WEFT_OK;
    (void)wf_graph_fail(graph, WEFT_ERROR_UNSUPPORTED,
                        "an op's callback cannot begin or end an attempt");
    return weft_graph_status(graph);
}

static weft_status begin_attempt(weft_graph *graph) {
    if (graph->status) {
        graph->late_attempts++;
        return weft_graph_status(graph);
    }
    wf_attempt *attempt = wf_region_allocate(&graph->region, 1, sizeof *attempt);
    if (!attempt) {
        graph->attempt_lacks_record = true;
        wf_graph_failed(graph);
        return graph->status;
    }
    attempt->before = *graph;
    graph->attempt = attempt;
    return WEFT_OK;
}

static weft_status end_attempt(weft_graph *graph) {
    const weft_status status = weft_graph_status(graph);
    if (graph->late_attempts > 0) {
        graph->late_attempts--;
    } else if (graph->attempt_lacks_record) { /* The graph failed at once, so nothing was built. */
        graph->attempt_lacks_record = false;
        graph->status = WEFT_OK;
    } else if (!graph->attempt) {
        (void)wf_graph_fail(graph, WEFT_ERROR_STATE,
                            "weft_attempt_end has no weft_attempt_begin to match");
        return graph->status;
    } else if (status) {
        undo(graph);
    } else {
        graph->attempt = graph->attempt->before.attempt;
    }
    while (!graph->attempt && graph->watchers)
        wf_stop_watching(graph, graph->watchers);
    return status;
}

weft_status weft_attempt_begin(weft_graph *graph) {
    WF_TRY(check_caller(graph));
    return begin_attempt(graph);
}

weft_status weft_attempt_end(weft_graph *graph) {
    WF_TRY(check_caller(graph));
    return end_attempt(graph);
}

/* Binding changes older values in ways that no attempt records. */
bool wf_build_or_undo(weft_graph *graph, weft_status (*build)(void *argument), void *argument) {
    if (graph->status)
        return false;
    const bool can_undo = !graph->binding;
    if ((!can_undo || begin_attempt(graph) == WEFT_OK) && build(argument))
        wf_graph_failed(graph);
    const weft_status status = can_undo ? end_attempt(graph) : WEFT_OK;
    if (status == WEFT_ERROR_MEMORY)
        wf_graph_failed(graph);
    return status && !graph->status;
}
