/* Finding a model's layers, and their names.
 *
 * An exporter renames the weights that it transposes, to "onnx::MatMul_888" or "val_12". The name
 * of the module is then left in the product's node, or in the bias. So a layer has these names:
 *
 *     1. its weight's, without ".weight"
 *     2. the path of its node: "encoder.fc" for "/encoder/fc/MatMul"
 *     3. its bias's, without ".bias"
 *     4. its weight's and its node's, as they are
 *
 * A pattern may match any. The adapter takes the first of kinds 1 to 3 that matched, or else the
 * first of all. It never takes one that another layer has too, whether or not that layer is
 * adapted, so a name in a saved file always leads back to the same layer. */
#include <stdio.h>
#include <string.h>

#include "graph/leaf.h"
#include "graph/loops/body.h"
#include "graph/loops/gates.h"
#include "graph/names.h"
#include "graph/node.h"
#include "graph/permute.h"
#include "graph/structural.h"
#include "nn/finetune/lora.h"
#include "ops/fusion.h"
#include "ops/matmul/matmul.h"
#include "ops/quantize/quantize.h"

/* What is known of one value of the model. */
typedef struct finding {
    /* Set if the value is a weight matrix, or one of its transposes, casts and copies. */
    struct finding *root;
    bool is_transposed;
    bool follows_input;     /* so it is no weight, even if only its scale does */
    const weft_value *bias; /* of a product: a variable that is added to it */
    /* The rest is for a root. */
    const weft_value *weight; /* the leaf that holds the elements */
    wf_adapter adapter;
    bool is_read, has_matched_name, is_mentioned;
    wf_adapter *listed;
} finding;

typedef struct layer_name {
    const char *text;
    finding *root;
    bool is_of_module; /* of kinds 1 to 3 */
} layer_name;

typedef struct search {
    const wf_rebuild *r;
    finding *findings; /* by the values' numbers */
    WF_LIST(layer_name) names;
    wf_name_map owners; /* the root that has each name, or the search itself if several have */
} search;

static finding *finding_of(const search *s, const weft_value *value) {
    return &s->findings[wf_value_number(&s->r->original, value)];
}

/* ---- Matrices ---- */

/* The input that the node only transposes, casts or passes on, or NULL. */
static const weft_value *passed_on_by(const wf_node *node) {
    if (node->op == &wf_gate_op)
        return node->inputs[WF_GATED];
    const bool passes_on =
        node->op == &wf_permute_op || node->op == &wf_identity_op ||
        node->op == &wf_stop_gradient_op || wf_loop_role_of(node) == WF_LOOP_CAPTURE ||
        (wf_applies(node, WF_FN_CAST) && wf_is_float(wf_dtype_of(node->outputs[0])));
    return passes_on ? node->inputs[0] : NULL;
}

weft_value *wf_gate_like_matrix(const wf_rebuild *r, weft_value *value, const wf_node *product) {
    WF_LIST(const wf_node *) gates = {0};
    const weft_value *matrix = product->inputs[WF_MATMUL_B];
    for (; value && matrix; matrix = passed_on_by(matrix->node))
        if (matrix->node->op == &wf_gate_op &&
            WF_APPEND(r->scratch->allocator, &gates, matrix->node))
            value = wf_graph_failed(r->graph);
    for (size_t i = gates.count; value && i-- > 0;)
        value = wf_apply_like(gates.items[i], WEFT_VALUES(gates.items[i]->inputs[0], value), NULL);
    wf_release(r->scratch->allocator, gates.items);
    return value;
}

/* The leaf whose elements a matrix stands for, or NULL. An earlier adapter is no layer. */
static const weft_value *weight_of(const weft_value *matrix) {
    if (matrix->node->op == &wf_dequantize_op) {
        const weft_value *stored = matrix->node->inputs[WF_QUANTIZE_X];
        /* A model that was trained for quantisation rounds float weights as it runs. */
        if (stored->node->op == &wf_quantize_op)
            stored = stored->node->inputs[WF_QUANTIZE_X];
        return stored->node->leaf ? stored : NULL;
    }
    const weft_role role = weft_value_role(matrix);
    const bool is_weight = role == WEFT_PARAMETER || role == WEFT_BUFFER;
    return is_weight && !strstr(matrix->name, ".lora_") ? matrix : NULL;
}

/* Whether the node swaps the axes of a matrix, the last of which may be written as -1. */
static bool transposes(const wf_node *node) {
    if (node->op != &wf_permute_op)
        return false;
    const int64_t first = ((const weft_ints *)node->attributes)->items[0];
    return first == 1 || first == -1;
}

static void note_matrix(const search *s, weft_value *value) {
    const wf_node *node = value->node;
    finding *found = finding_of(s, value);
    if (passed_on_by(node)) {
        const finding *from = finding_of(s, passed_on_by(node));
        found->root = from->root;
        found->is_transposed = from->is_transposed != transposes(node);
    } else if (!found->follows_input && wf_is_float(wf_dtype_of(value)) &&
               (found->weight = weight_of(value))) {
        found->root = found;
        found->adapter.matrix = value;
    }
}

/* The root of the matrix that the node multiplies by, or NULL. */
static finding *layer_of(const search *s, const wf_node *node) {
    const bool is_product =
        node->op == &wf_matmul_op && wf_form_of(node->attributes) <= WF_A_B_TRANSPOSED;
    return is_product ? finding_of(s, node->inputs[WF_MATMUL_B])->root : NULL;
}

static bool reads_as_in_by_out(const search *s, const wf_node *product) {
    const bool is_in_by_out = wf_form_of(product->attributes) == WF_A_B;
    return is_in_by_out != finding_of(s, product->inputs[WF_MATMUL_B])->is_transposed;
}

static void note_other_reader(const search *s, const weft_value *value) {
    finding *root = finding_of(s, value)->root;
    if (root)
        root->adapter.has_other_readers = true;
}

static void note_inputs(const search *s, const wf_node *node) {
    bool follows_input = node->op == &wf_input_op;
    for (int i = 0; i < node->input_count; i++)
        follows_input |= wf_reads_input(node, i) && finding_of(s, node->inputs[i])->follows_input;
    for (int i = 0; i < node->op->output_count; i++)
        if (node->outputs[i])
            finding_of(s, node->outputs[i])->follows_input = follows_input;
}

static void survey_node(const search *s, const wf_node *node) {
    note_inputs(s, node);
    const bool is_layer = layer_of(s, node);
    for (int i = 0; i < node->input_count && !passed_on_by(node); i++)
        if (wf_reads_input(node, i) && !(is_layer && i == WF_MATMUL_B))
            note_other_reader(s, node->inputs[i]);
    if (is_layer)
        finding_of(s, node->outputs[0])->bias = node->inputs[WF_MATMUL_BIAS];
    for (int i = 0; i < 2 && wf_applies(node, WF_FN_ADD); i++)
        if (weft_value_role(node->inputs[i]))
            finding_of(s, node->inputs[1 - i])->bias = node->inputs[i];
    if (wf_rank_of(node->outputs[0]) == 2)
        note_matrix(s, node->outputs[0]);
}

/* ---- Names ---- */

/* `text` is NULL if memory ran out. */
static weft_status add_name(search *s, finding *root, const char *text, bool is_of_module) {
    if (!text)
        return WEFT_ERROR_MEMORY;
    const weft_allocator *allocator = s->r->scratch->allocator;
    const layer_name name = {wf_unscoped(wf_graph_scope(s->r->graph), text), root, is_of_module};
    if (!*name.text)
        return WEFT_OK;
    const void *owner = wf_name_map_get(&s->owners, name.text);
    WF_TRY(wf_name_map_put(&s->owners, allocator, name.text,
                           owner && owner != root ? (void *)s : root));
    return WF_APPEND(allocator, &s->names, name);
}

static weft_status add_stem(search *s, finding *root, const char *name, const char *suffix) {
    const char *dot = strrchr(name, '.');
    if (!dot || strcmp(dot, suffix) != 0)
        return WEFT_OK;
    return add_name(s, root, wf_region_format(s->r->scratch, "%.*s", (int)(dot - name), name),
                    true);
}

/* PyTorch repeats a container's name in those of its items, as in "/mlp/mlp.0/Gemm". */
static const char *path_of(wf_region *scratch, const char *node_name) {
    char *path = wf_region_allocate(scratch, strlen(node_name) + 1, 1), *end = path;
    const char *earlier = "";
    size_t earlier_length = 0;
    for (const char *part = node_name, *slash; path && (slash = strchr(part, '/'));
         part = slash + 1) {
        const bool repeats =
            strncmp(part, earlier, earlier_length) == 0 && part[earlier_length] == '.';
        if (!repeats && end > path && end[-1] != '.')
            *end++ = '.';
        for (const char *c = part + (repeats ? earlier_length : 0); c < slash; c++)
            *end++ = *c;
        earlier = part;
        earlier_length = (size_t)(slash - part);
    }
    return path;
}

static weft_status add_names(search *s, finding *root, const wf_node *product) {
    const wf_alias names = {weft_value_name(root->weight), root->weight->node->leaf->aliases};
    const wf_alias *new_names = root->is_read ? NULL : &names;
    const char *node_name = product->scope ? product->scope : "";
    const weft_value *bias = finding_of(s, product->outputs[0])->bias;
    for (const wf_alias *alias = new_names; alias; alias = alias->next)
        WF_TRY(add_stem(s, root, alias->name, ".weight"));
    WF_TRY(add_name(s, root, path_of(s->r->scratch, node_name), true));
    WF_TRY(add_stem(s, root, weft_value_name(bias), ".bias"));
    for (const wf_alias *alias = new_names; alias; alias = alias->next)
        WF_TRY(add_name(s, root, alias->name, false));
    if (!root->is_read)
        root->adapter.is_transposed = reads_as_in_by_out(s, product);
    root->is_read = true;
    return add_name(s, root, node_name, false);
}

bool wf_is_trained_in_full(const wf_lora_choice *choice, const weft_value *value) {
    const weft_role role = weft_value_role(value);
    if (role != WEFT_PARAMETER && role != WEFT_BUFFER)
        return false;
    const char *scope = wf_graph_scope(value->node->graph);
    const wf_alias names = {value->name, value->node->leaf->aliases};
    bool is_trained = false;
    for (const wf_alias *alias = &names; alias; alias = alias->next)
        is_trained |= choice->trains(choice->context, wf_unscoped(scope, alias->name));
    return is_trained;
}

static void consider_name(const search *s, const wf_lora_choice *choice, const layer_name *name) {
    finding *root = name->root;
    const bool matches = choice->adapts(choice->context, name->text);
    root->adapter.is_wanted |= matches;
    if (root->has_matched_name || wf_name_map_get(&s->owners, name->text) != root)
        return;
    root->has_matched_name = matches && name->is_of_module;
    if (root->has_matched_name || !root->adapter.layer)
        root->adapter.layer = name->text;
}

/* ---- The lists ---- */

static weft_status list_adapter(const wf_lora_choice *choice, finding *root, wf_lora *lora) {
    if (wf_is_trained_in_full(choice, root->weight)) {
        root->adapter.is_wanted = false;
        return WEFT_OK;
    }
    if (!root->adapter.layer)
        return wf_fail(WEFT_ERROR_ARGUMENT, "the layer of %s has no name that is its own",
                       wf_node_label(root->weight->node).text);
    root->listed = &lora->adapters[lora->adapter_count++];
    *root->listed = root->adapter;
    root->listed->layer = wf_region_format(&lora->graph->region, "%s", root->adapter.layer);
    return root->listed->layer ? WEFT_OK : WEFT_ERROR_MEMORY;
}

/* The list ends with "..." if the names do not all fit. */
static void mention_layer(finding *root, wf_lora *lora) {
    char *list = lora->layer_list;
    const size_t length = strlen(list), room = sizeof lora->layer_list - length;
    if (root->is_mentioned || !root->adapter.layer || strstr(list, "..."))
        return;
    root->is_mentioned = true;
    const bool fits = strlen(root->adapter.layer) + sizeof ", , ..." <= room;
    (void)snprintf(list + length, room, "%s%s", length ? ", " : "",
                   fits ? root->adapter.layer : "...");
}

static weft_status list_products(const search *s, const wf_lora_choice *choice, size_t most,
                                 wf_lora *lora) {
    lora->adapters = wf_region_allocate(&lora->graph->region, most, sizeof *lora->adapters);
    lora->products = wf_region_allocate(&lora->graph->region, most, sizeof *lora->products);
    if (!lora->adapters || !lora->products)
        return WEFT_ERROR_MEMORY;
    for (size_t i = 0; i < s->r->original.node_count; i++) {
        const wf_node *node = s->r->original.nodes[i];
        finding *root = layer_of(s, node);
        if (root)
            mention_layer(root, lora);
        if (root && root->adapter.is_wanted && !root->listed)
            WF_TRY(list_adapter(choice, root, lora));
        if (root && root->listed)
            lora->products[lora->product_count++] = (wf_layer_product){
                root->listed, node->outputs[0], .is_transposed = reads_as_in_by_out(s, node)};
    }
    return WEFT_OK;
}

static weft_status find_layers(search *s, const weft_model *model, const wf_lora_choice *choice,
                               wf_lora *lora) {
    const wf_subgraph *nodes = &s->r->original;
    for (size_t i = 0; i < nodes->node_count; i++)
        survey_node(s, nodes->nodes[i]);
    for (size_t i = 0; i < model->outputs.count; i++)
        note_other_reader(s, model->outputs.items[i]);
    size_t product_count = 0;
    for (size_t i = 0; i < nodes->node_count; i++) {
        finding *root = layer_of(s, nodes->nodes[i]);
        product_count += root != NULL;
        if (root)
            WF_TRY(add_names(s, root, nodes->nodes[i]));
    }
    for (size_t i = 0; i < s->names.count; i++)
        consider_name(s, choice, &s->names.items[i]);
    return list_products(s, choice, product_count, lora);
}

weft_status wf_find_layers(const wf_rebuild *r, const weft_model *model,
                           const wf_lora_choice *choice, wf_lora *lora) {
    search s = {r, .findings =
                       wf_region_allocate(r->scratch, r->original.value_count, sizeof(finding))};
    const weft_status status =
        s.findings ? find_layers(&s, model, choice, lora) : WEFT_ERROR_MEMORY;
    wf_release(r->scratch->allocator, s.names.items);
    wf_name_map_release(&s.owners, r->scratch->allocator);
    return status;
}
