/* Gathering the nodes and initializers of every subgraph into one list, so that the survey, the
 * options and the refusals treat them like any others.
 *
 * 1. A subgraph's nodes come before the node that has it, so readers still follow what they read.
 * 2. No two values have one name afterwards. The main graph's names stay. A subgraph's name stays
 *    unless the main graph or an earlier subgraph has it, and then becomes "NAME@2", "NAME@3"...
 * 3. Each name that is read was defined earlier, in the reader's graph or in one around it.
 * 4. Each level of nesting is parsed by itself, after its depth has been checked.
 * 5. A call of one of the model's functions is replaced by the function's nodes, which are named as
 *    a subgraph's are. They are parsed again for each call, so the parser's limit on memory bounds
 *    how much the calls can add. */
#include <string.h>

#include "base/text.h"
#include "onnx/ops.h"

/* What one of the file's names stands for at this point of the walk. */
typedef struct meaning {
    char *unique; /* NULL if no graph around this point has defined it */
    int depth;    /* of the graph that has */
    int renamed;  /* how many numbers it has been given */
} meaning;

typedef struct hidden_meaning {
    meaning *place, before;
} hidden_meaning;

typedef struct gatherer {
    wf_onnx_importer *importer;
    const weft_allocator *allocator;
    wf_name_map meanings;
    WF_LIST(hidden_meaning) hidden; /* to put back when a subgraph ends */
    WF_LIST(WfOnnx__Tensor *) constants;
    int depth;
    wf_name_map functions;          /* their bytes, by key_of() */
    WF_LIST(WfOnnx__Node *) placed; /* the nodes so far of each graph around this point */
    const WfOnnx__Node *call;       /* of the innermost function, or NULL */
    const WfOnnx__Function *function;
    int call_depth; /* of that function's nodes, which see no name from further out */
} gatherer;

static bool holds_subgraph(const WfOnnx__Node *node, const WfOnnx__Attribute *attribute) {
    return attribute->kind == WF_ONNX_GRAPH && wf_onnx_is_standard(node->domain) &&
           wf_onnx_find_word("If Loop Scan", node->op) >= 0;
}

WfOnnx__Graph *wf_onnx_subgraph_in(const wf_onnx_importer *importer, const WfOnnx__Node *node,
                                   const WfOnnx__Attribute *attribute) {
    return holds_subgraph(node, attribute) ? importer->subgraphs.items[attribute->integer] : NULL;
}

/* ---- Names ---- */

static weft_status find_or_add(gatherer *g, const char *name, meaning **found) {
    *found = wf_name_map_get(&g->meanings, name);
    if (*found)
        return WEFT_OK;
    *found = wf_region_allocate(&g->importer->region, 1, sizeof **found);
    return *found ? wf_name_map_put(&g->meanings, g->allocator, name, *found) : WEFT_ERROR_MEMORY;
}

static weft_status reserve_main_names(gatherer *g, const WfOnnx__Graph *graph) {
    meaning *unused;
    for (size_t i = 0; i < graph->n_initializers; i++)
        WF_TRY(find_or_add(g, graph->initializers[i]->name, &unused));
    for (size_t i = 0; i < graph->n_inputs; i++)
        WF_TRY(find_or_add(g, graph->inputs[i]->name, &unused));
    for (size_t n = 0; n < graph->n_nodes; n++)
        for (size_t i = 0; i < graph->nodes[n]->n_outputs; i++)
            WF_TRY(find_or_add(g, graph->nodes[n]->outputs[i], &unused));
    return WEFT_OK;
}

static weft_status number_name(gatherer *g, meaning *shared, char **name) {
    const char *given = *name;
    do {
        *name = wf_region_format(&g->importer->region, "%s@%d", given, ++shared->renamed + 1);
        if (!*name)
            return WEFT_ERROR_MEMORY;
    } while (wf_name_map_get(&g->meanings, *name));
    meaning *unused;
    return find_or_add(g, *name, &unused);
}

static bool is_defined_here(const gatherer *g, const meaning *m) {
    return m && m->unique && m->depth == g->depth;
}

/* The survey checks the main graph's definitions. */
static weft_status define(gatherer *g, char **name) {
    if (!**name)
        return WEFT_OK;
    const bool is_taken = wf_name_map_get(&g->meanings, *name) != NULL;
    meaning *m;
    WF_TRY(find_or_add(g, *name, &m));
    if (g->depth > 0 && is_defined_here(g, m))
        return wf_fail(WEFT_ERROR_FORMAT, "\"%s\" is defined twice", *name);
    WF_TRY(WF_APPEND(g->allocator, &g->hidden, ((hidden_meaning){m, *m})));
    if (g->depth > 0 && is_taken)
        WF_TRY(number_name(g, m, name));
    m->unique = *name;
    m->depth = g->depth;
    return WEFT_OK;
}

static bool resolve(const gatherer *g, char **name) {
    const meaning *m = wf_name_map_get(&g->meanings, *name);
    const bool is_visible = m && m->unique && m->depth >= g->call_depth;
    if (is_visible)
        *name = m->unique;
    return is_visible;
}

/* ---- The walk ---- */

/* The tensor of a Constant node that the option `train_constants` makes an initializer, or NULL. */
static WfOnnx__Tensor *weight_in(const gatherer *g, const WfOnnx__Node *node) {
    if (!g->importer->options.train_constants || strcmp(node->op, "Constant") != 0 ||
        !wf_onnx_is_standard(node->domain) || node->n_attributes != 1 || node->n_outputs != 1 ||
        !node->outputs[0][0] || strcmp(node->attributes[0]->name, "value") != 0)
        return NULL;
    WfOnnx__Tensor *tensor = node->attributes[0]->tensor;
    return tensor && wf_is_float(wf_onnx_dtype(tensor->type)) ? tensor : NULL;
}

static weft_status gather_initializers(gatherer *g, const WfOnnx__Graph *graph) {
    g->importer->whole.n_sparse_initializers += graph->n_sparse_initializers;
    for (size_t i = 0; i < graph->n_initializers; i++) {
        WF_TRY(define(g, &graph->initializers[i]->name));
        WF_TRY(WF_APPEND(g->allocator, &g->importer->initializers, graph->initializers[i]));
    }
    return WEFT_OK;
}

/* Before IR version 4, a subgraph lists its initializers among its inputs, after the true ones. */
static void drop_initialized_inputs(const gatherer *g, WfOnnx__Graph *subgraph) {
    while (subgraph->n_inputs > 0 &&
           is_defined_here(
               g, wf_name_map_get(&g->meanings, subgraph->inputs[subgraph->n_inputs - 1]->name)))
        subgraph->n_inputs--;
}

static weft_status gather_inputs_and_nodes(gatherer *g, WfOnnx__Graph *graph);
static weft_status gather_node(gatherer *g, WfOnnx__Node *node);

static weft_status go_deeper(gatherer *g) {
    if (g->depth++ == WF_ONNX_MAX_NESTING)
        return wf_fail(WEFT_ERROR_UNSUPPORTED,
                       "its subgraphs and calls of functions nest over the limit of %d deep",
                       WF_ONNX_MAX_NESTING);
    return WEFT_OK;
}

/* Leaves a subgraph or a function. `outer_names` is how many were hidden when it began. */
static void come_back(gatherer *g, size_t outer_names) {
    g->depth--;
    while (g->hidden.count > outer_names) {
        const hidden_meaning *hidden = &g->hidden.items[--g->hidden.count];
        hidden->place->unique = hidden->before.unique;
        hidden->place->depth = hidden->before.depth;
    }
}

/* The attribute's `integer` then holds the subgraph's place in the importer's list. */
// NOLINTNEXTLINE(misc-no-recursion): once for each level of nesting, which is bounded
static weft_status gather_subgraph(gatherer *g, WfOnnx__Attribute *attribute) {
    WF_TRY(go_deeper(g));
    WfOnnx__Graph *graph;
    WF_TRY(wf_onnx_parse_subgraph(g->importer, attribute, &graph));
    attribute->integer = (int64_t)g->importer->subgraphs.count;
    WF_TRY(WF_APPEND(g->allocator, &g->importer->subgraphs, graph));
    const size_t outer_names = g->hidden.count;
    WF_TRY(gather_initializers(g, graph));
    drop_initialized_inputs(g, graph);
    WF_TRY(gather_inputs_and_nodes(g, graph));
    for (size_t i = 0; i < graph->n_outputs; i++)
        if (!resolve(g, &graph->outputs[i]->name))
            return wf_fail(WEFT_ERROR_FORMAT,
                           "nothing defines the output \"%s\" of the subgraph %s",
                           graph->outputs[i]->name, attribute->name);
    come_back(g, outer_names);
    return WEFT_OK;
}

/* ---- Functions ---- */

static const char *key_of(gatherer *g, const char *domain, const char *name, const char *overload) {
    return wf_region_format(&g->importer->region, "%s:%s:%s", domain, name, overload);
}

static weft_status list_functions(gatherer *g) {
    wf_onnx_importer *importer = g->importer;
    for (size_t i = 0; i < importer->function_count; i++) {
        WfOnnx__Function *function;
        WF_TRY(wf_onnx_parse_function(importer, &importer->functions[i], &function));
        WF_TRY(wf_onnx_note_opsets(importer, function->opsets, function->n_opsets));
        const char *key = key_of(g, function->domain, function->name, function->overload);
        if (key && wf_name_map_get(&g->functions, key))
            return wf_fail(WEFT_ERROR_FORMAT, "the function %s is defined twice", function->name);
        WF_TRY(key ? wf_name_map_put(&g->functions, g->allocator, key, &importer->functions[i])
                   : WEFT_ERROR_MEMORY);
    }
    return WEFT_OK;
}

/* Sets `function` to a new copy of the one that the node calls, or to NULL. */
static weft_status find_function(gatherer *g, const WfOnnx__Node *node,
                                 WfOnnx__Function **function) {
    *function = NULL;
    if (g->importer->function_count == 0 || wf_onnx_find_op(node))
        return WEFT_OK;
    const char *key = key_of(g, node->domain, node->op, node->overload);
    if (!key)
        return WEFT_ERROR_MEMORY;
    const ProtobufCBinaryData *bytes = wf_name_map_get(&g->functions, key);
    WF_TRY(bytes ? wf_onnx_parse_function(g->importer, bytes, function) : WEFT_OK);
    if (*function &&
        wf_max((int64_t)node->n_attributes, (int64_t)(*function)->n_defaults) > WF_ONNX_MAX_ENTRIES)
        return wf_fail(WEFT_ERROR_UNSUPPORTED, "%s has over the limit of %d attributes", node->op,
                       WF_ONNX_MAX_ENTRIES);
    return WEFT_OK;
}

static const WfOnnx__Attribute *named(WfOnnx__Attribute *const *list, size_t count,
                                      const char *name) {
    for (size_t i = 0; i < count; i++)
        if (strcmp(list[i]->name, name) == 0)
            return list[i];
    return NULL;
}

/* About what a copy of its lists and texts would take. Tensors have a limit of their own. */
static uint64_t bytes_of(const WfOnnx__Attribute *attribute) {
    uint64_t bytes = strlen(attribute->text) + attribute->n_reals * sizeof(float) +
                     attribute->n_integers * sizeof(int64_t);
    for (size_t i = 0; i < attribute->n_texts; i++)
        bytes += strlen(attribute->texts[i]) + 1;
    return bytes;
}

/* An attribute that refers to one of the function's gets the caller's value, or else the function's
 * default. With neither it is left out. A subgraph is refused, since its names would be looked up
 * among the function's and not among the caller's. */
static weft_status fill_in_attributes(const gatherer *g, WfOnnx__Node *node) {
    size_t kept = 0;
    for (size_t i = 0; i < node->n_attributes; i++) {
        WfOnnx__Attribute *attribute = node->attributes[i];
        const WfOnnx__Attribute *given = attribute;
        if (attribute->reference[0])
            given = named(g->call->attributes, g->call->n_attributes, attribute->reference);
        if (!given)
            given = named(g->function->defaults, g->function->n_defaults, attribute->reference);
        if (!given)
            continue;
        if (given != attribute && given->kind == WF_ONNX_GRAPH)
            return wf_fail(WEFT_ERROR_UNSUPPORTED,
                           "Weft does not support a subgraph as an attribute of the function %s",
                           g->function->name);
        WF_TRY(wf_onnx_spend_parser_bytes(g->importer, given == attribute ? 0 : bytes_of(given)));
        char *name = attribute->name;
        *attribute = *given;
        attribute->name = name;
        node->attributes[kept++] = attribute;
    }
    node->n_attributes = kept;
    return WEFT_OK;
}

/* Within the function, its inputs are further names for the caller's. */
static weft_status pass_inputs(gatherer *g) {
    static char absent[] = "";
    if (g->call->n_inputs > g->function->n_inputs || g->call->n_outputs > g->function->n_outputs)
        return wf_fail(WEFT_ERROR_FORMAT, "a call of %s has too many inputs or outputs",
                       g->call->op);
    for (size_t i = 0; i < g->function->n_inputs; i++) {
        meaning *m;
        WF_TRY(find_or_add(g, g->function->inputs[i], &m));
        WF_TRY(WF_APPEND(g->allocator, &g->hidden, ((hidden_meaning){m, *m})));
        m->unique = i < g->call->n_inputs ? g->call->inputs[i] : absent;
        m->depth = g->depth;
    }
    return WEFT_OK;
}

static weft_status list_node(gatherer *g, WfOnnx__Node *node);

/* An Identity gives each of the function's results the name that the caller has for it. */
static weft_status pass_outputs(gatherer *g, WfOnnx__Node *call, WfOnnx__Function *function) {
    static char identity[] = "Identity";
    for (size_t i = 0; i < call->n_outputs; i++) {
        WfOnnx__Node *node = wf_region_allocate(&g->importer->region, 1, sizeof *node);
        if (!node)
            return WEFT_ERROR_MEMORY;
        wf_onnx__node__init(node);
        node->op = identity;
        node->n_inputs = node->n_outputs = 1;
        node->inputs = &function->outputs[i];
        node->outputs = &call->outputs[i];
        WF_TRY(list_node(g, node));
    }
    return WEFT_OK;
}

// NOLINTNEXTLINE(misc-no-recursion): once for each level of nesting, which is bounded
static weft_status gather_call(gatherer *g, WfOnnx__Node *call, WfOnnx__Function *function) {
    const WfOnnx__Node *outer_call = g->call;
    const WfOnnx__Function *outer_function = g->function;
    const size_t outer_names = g->hidden.count;
    const int outer_call_depth = g->call_depth;
    g->call = call;
    g->function = function;
    WF_TRY(go_deeper(g));
    g->call_depth = g->depth;
    WF_TRY(pass_inputs(g));
    for (size_t n = 0; n < function->n_nodes; n++)
        WF_TRY(gather_node(g, function->nodes[n]));
    for (size_t i = 0; i < call->n_outputs; i++)
        if (!resolve(g, &function->outputs[i]))
            return wf_fail(WEFT_ERROR_FORMAT,
                           "nothing defines the output \"%s\" of the function %s",
                           function->outputs[i], function->name);
    come_back(g, outer_names);
    g->call = outer_call;
    g->function = outer_function;
    g->call_depth = outer_call_depth;
    return pass_outputs(g, call, function);
}

/* ---- Nodes ---- */

// NOLINTNEXTLINE(misc-no-recursion): as above
static weft_status gather_node(gatherer *g, WfOnnx__Node *node) {
    for (size_t i = 0; i < node->n_inputs; i++)
        if (node->inputs[i][0] && !resolve(g, &node->inputs[i]))
            return wf_onnx_fail_undefined(node, i);
    if (g->call)
        WF_TRY(fill_in_attributes(g, node));
    WfOnnx__Function *function;
    WF_TRY(find_function(g, node, &function));
    if (function)
        return gather_call(g, node, function);
    for (size_t i = 0; i < node->n_attributes; i++)
        if (holds_subgraph(node, node->attributes[i]))
            WF_TRY(gather_subgraph(g, node->attributes[i]));
    return list_node(g, node);
}

static weft_status list_node(gatherer *g, WfOnnx__Node *node) {
    for (size_t i = 0; i < node->n_outputs; i++)
        WF_TRY(define(g, &node->outputs[i]));
    WF_TRY(WF_APPEND(g->allocator, &g->placed, node));
    WfOnnx__Tensor *weight = weight_in(g, node);
    if (weight) { /* it is copied, since a function may use one of its caller's tensors twice */
        WfOnnx__Tensor *own = wf_region_allocate(&g->importer->region, 1, sizeof *own);
        if (!own)
            return WEFT_ERROR_MEMORY;
        *own = *weight;
        own->name = node->outputs[0];
        return WF_APPEND(g->allocator, &g->constants, own);
    }
    if (g->importer->nodes.count == WF_ONNX_MAX_NODES)
        return wf_fail(WEFT_ERROR_UNSUPPORTED,
                       "with its subgraphs, its nodes are over the limit of %d", WF_ONNX_MAX_NODES);
    return WF_APPEND(g->allocator, &g->importer->nodes, node);
}

// NOLINTNEXTLINE(misc-no-recursion): as above
static weft_status gather_inputs_and_nodes(gatherer *g, WfOnnx__Graph *graph) {
    const size_t first = g->placed.count;
    for (size_t i = 0; i < graph->n_inputs; i++)
        WF_TRY(define(g, &graph->inputs[i]->name));
    for (size_t n = 0; n < graph->n_nodes; n++)
        WF_TRY(gather_node(g, graph->nodes[n]));
    graph->n_nodes = g->placed.count - first;
    graph->nodes = wf_region_allocate(&g->importer->region, graph->n_nodes, sizeof(WfOnnx__Node *));
    for (size_t n = 0; graph->nodes && n < graph->n_nodes; n++)
        graph->nodes[n] = g->placed.items[first + n];
    g->placed.count = first;
    return graph->nodes ? WEFT_OK : WEFT_ERROR_MEMORY;
}

static weft_status gather_all(gatherer *g) {
    wf_onnx_importer *importer = g->importer;
    WF_TRY(list_functions(g));
    WF_TRY(reserve_main_names(g, importer->main));
    WF_TRY(gather_initializers(g, importer->main));
    WF_TRY(gather_inputs_and_nodes(g, importer->main));
    importer->constant_count = g->constants.count;
    for (size_t i = 0; i < g->constants.count; i++)
        WF_TRY(WF_APPEND(g->allocator, &importer->initializers, g->constants.items[i]));
    importer->whole.nodes = importer->nodes.items;
    importer->whole.n_nodes = importer->nodes.count;
    importer->whole.initializers = importer->initializers.items;
    importer->whole.n_initializers = importer->initializers.count;
    return WEFT_OK;
}

static bool has_subgraphs(const WfOnnx__Graph *graph) {
    for (size_t n = 0; n < graph->n_nodes; n++)
        for (size_t i = 0; i < graph->nodes[n]->n_attributes; i++)
            if (holds_subgraph(graph->nodes[n], graph->nodes[n]->attributes[i]))
                return true;
    return false;
}

weft_status wf_onnx_gather_subgraphs(wf_onnx_importer *importer) {
    importer->whole = *importer->main;
    importer->model = &importer->whole;
    if (!importer->options.train_constants && !importer->function_count &&
        !has_subgraphs(importer->main))
        return WEFT_OK;
    gatherer g = {.importer = importer, .allocator = &importer->graph->allocator};
    const weft_status status = gather_all(&g);
    wf_name_map_release(&g.meanings, g.allocator);
    wf_name_map_release(&g.functions, g.allocator);
    wf_release(g.allocator, g.placed.items);
    wf_release(g.allocator, g.hidden.items);
    wf_release(g.allocator, g.constants.items);
    return status;
}
