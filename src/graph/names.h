/* Scopes, and the names of values. */
#ifndef WF_GRAPH_NAMES_H
#define WF_GRAPH_NAMES_H

#include "graph/graph.h"

/* Gives a new node the current scope and its ordinal there. */
weft_status wf_number_node(wf_node *node);

/* Has the next node of `op` in the current scope get an ordinal of at least `ordinal`. */
weft_status wf_skip_ordinals(weft_graph *graph, const weft_op *op, int32_t ordinal);

/* `name` within the current scope, as long-lived as the graph. NULL on failure. */
const char *wf_full_name(weft_graph *graph, const char *name);

/* The rest of a full name within `scope`. The whole name if it is outside, or `scope` is NULL. */
const char *wf_unscoped(const char *scope, const char *name);

/* Names `value`, within the current scope. */
weft_status wf_add_name(weft_graph *graph, weft_value *value, const char *name);

/* Takes the name `full` from `holder`, and gives it to `heir`. It includes its scopes. */
weft_status wf_move_name(weft_value *holder, const char *full, weft_value *heir);

/* For a model from a file, whose input may stand for any value that the graph already had. It
 * names the dimension if that has no name yet, and passes over whatever cannot be named. */
weft_status wf_offer_dimension_name(weft_value *input, int64_t axis, const char *name);

#endif
