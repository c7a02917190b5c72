/* Adding the nodes of a saved graph. Nothing in the file is trusted. */
#ifndef WF_FORMATS_MODEL_NODES_H
#define WF_FORMATS_MODEL_NODES_H

#include "formats/model.h"

typedef struct wf_saved_node {
    json_t *json;
    const weft_op *op;
    bool is_needed;
    struct wf_saved_node *next_state;    /* of a state: the later node that advances it */
    struct wf_saved_node *waiting;       /* the next in a list of nodes to look at */
    weft_value *outputs[WF_MAX_OUTPUTS]; /* once it has been added */
} wf_saved_node;

typedef struct wf_saved_graph {
    weft_graph *graph;
    const weft_tensor_file *file;
    wf_region region; /* for the load alone */
    wf_saved_node *nodes;
    size_t node_count;
    wf_value_list variables;
} wf_saved_graph;

/* The node, before node `reader`, that an input [node, output] names; or NULL. */
wf_saved_node *wf_saved_producer(const wf_saved_graph *saved, size_t reader, const json_t *input);

/* Its op is known, and the nodes that it reads have been added. */
weft_status wf_add_saved_node(wf_saved_graph *saved, size_t index);

#endif
