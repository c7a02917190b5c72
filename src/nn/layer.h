/* What the builders of layers share. */
#ifndef WF_NN_LAYER_H
#define WF_NN_LAYER_H

#include "graph/graph.h"

/* Inside a layer's scope: fails the graph with the last error, as "fc1 (linear): ...". */
WF_INLINE weft_value *wf_layer_failed(weft_graph *graph, const char *kind) {
    wf_fail_within("%s (%s)", wf_graph_scope(graph), kind);
    return wf_graph_failed(graph);
}

WF_INLINE weft_status wf_check_reserved(int32_t reserved) {
    return reserved ? wf_fail(WEFT_ERROR_ARGUMENT, "the options' reserved field must be zero")
                    : WEFT_OK;
}

#endif
