/* Building the nodes of a graph of the file, for import.c and for the ops that have subgraphs.
 *
 * 1. A symbol has a value only while the nodes that may read it are being built. So the same nodes
 *    can be built again, and a symbol that has a value when a part begins is from outside it.
 * 2. An initializer is built once, outside any loop, side or attempt, and keeps its value.
 * 3. Only the values of the main graph, outside any side, get names in Weft's graph. */
#ifndef WF_ONNX_BUILD_H
#define WF_ONNX_BUILD_H

#include <weft/control.h>

#include "onnx/ops.h"

/* The nodes of a graph, from `first` to its end. Its results are that graph's outputs. */
typedef struct wf_onnx_part {
    const WfOnnx__Graph *graph;
    size_t first;
} wf_onnx_part;

size_t wf_onnx_result_count(const wf_onnx_importer *importer, const WfOnnx__Graph *graph);

/* NULL for a result that nothing needs. */
wf_onnx_symbol *wf_onnx_result(const wf_onnx_importer *importer, const WfOnnx__Graph *graph,
                               size_t index);

/* An array of NULLs that lasts as long as the import. A failure goes to the graph. */
weft_value **wf_onnx_new_values(wf_onnx_importer *importer, size_t count);

/* Calls `visit`, which may be NULL, whenever the part or a subgraph in it reads a value from
 * outside the part. It builds the initializers among those first. */
typedef weft_status wf_onnx_visitor(void *argument, wf_onnx_symbol *symbol);
weft_status wf_onnx_visit_outer_values(wf_onnx_importer *importer, wf_onnx_part part,
                                       wf_onnx_visitor *visit, void *argument);

/* These are builders, which return the results. The first is for a part of the main graph or of a
 * subgraph, and the second for a whole subgraph of the node, with values for its inputs. */
weft_value **wf_onnx_build_part(wf_onnx_importer *importer, wf_onnx_part part);
weft_value **wf_onnx_build_subgraph(const wf_onnx_node *node, const char *attribute,
                                    weft_value *const *inputs);

/* Builds the main graph, and gives each of the importer's outputs its value. */
weft_status wf_onnx_build_main(wf_onnx_importer *importer);

/* Gives the node's wanted outputs those values, or takes theirs away if `values` is NULL. */
void wf_onnx_set_outputs(const wf_onnx_importer *importer, const WfOnnx__Node *node,
                         weft_value *const *values);

/* Begin and end a scope with the node's name, so that the messages of a later run name it too. */
weft_status wf_onnx_enter_node(const wf_onnx_node *node);
weft_status wf_onnx_leave_node(const wf_onnx_node *node);

/* Fails the graph, and returns NULL, if the node lacks that subgraph. */
const WfOnnx__Graph *wf_onnx_subgraph(const wf_onnx_node *node, const char *attribute);

/* ---- trips.c ---- */

typedef struct wf_onnx_trips {
    weft_loop *loop;
    weft_value *count;     /* an i64 scalar */
    weft_value *condition; /* of the first trip, or NULL if conditions are ignored */
    /* A plan is compiled for each value of the feeds that settle a count. So floats settle one only
     * if the length of a stack depends on it. Then computed data does too, unless the loop is in
     * another, where no plan can be cut. */
    wf_onnx_basis settles;
} wf_onnx_trips;

/* Opens the loop of a Loop node with these optional inputs, and scan outputs if it `stacks`. */
wf_onnx_trips wf_onnx_begin_trips(const wf_onnx_node *node, weft_value *count,
                                  weft_value *condition, bool stacks);

/* Ends it, given the body's condition. Returns whether binding knows how many trips it makes. */
bool wf_onnx_end_trips(const wf_onnx_node *node, const wf_onnx_trips *t, weft_value *next);

/* ---- branches.c ---- */

weft_value *wf_onnx_if(wf_onnx_node *node);

/* A builder of the results of `rest`, which follows an If that has set node->fork. */
weft_value **wf_onnx_build_fork(const wf_onnx_node *node, wf_onnx_part rest);

#endif
