/* Adding adapters to their weights. All the writes are updates of one plan, so they happen on the
 * executor's device, and either all of them do or none. */
#include <math.h>

#include <weft/elementwise.h>
#include <weft/init.h>
#include <weft/layout.h>

#include "graph/names.h"
#include "graph/node.h"
#include "nn/finetune/lora.h"
#include "ops/matmul/matmul.h"

typedef struct merging {
    const wf_lora *lora;
    weft_value **destinations; /* per adapter: the variable that gets the sum */
} merging;

/* W + (alpha / rank) B A, laid out as the matrix is. */
static weft_value *merged_elements(weft_graph *g, const wf_lora *lora, const wf_adapter *adapter) {
    weft_value *b = weft_mul_scalar(g, adapter->b, lora->alpha / (double)lora->rank);
    weft_value *change = wf_matmul_as(g, WF_A_B, b, adapter->a);
    if (adapter->is_transposed)
        change = weft_transpose(g, change, 0, 1);
    weft_value *sum = weft_add(g, weft_cast(g, adapter->matrix, wf_dtype_of(adapter->a)), change);
    return weft_cast(g, sum, wf_dtype_of(adapter->matrix));
}

/* The name is taken if the model is the result of an earlier merge. */
static weft_value *new_weight(const wf_rebuild *r, const wf_adapter *adapter) {
    const char *name = wf_region_format(r->scratch, "%s.merged_weight", adapter->layer), *full;
    for (int n = 2; name && (full = wf_full_name(r->graph, name)); n++) {
        if (!weft_find(r->graph, full))
            return weft_parameter(r->graph, name, wf_dtype_of(adapter->matrix),
                                  *wf_shape_of(adapter->matrix), weft_init_fill(NAN));
        name = wf_region_format(r->scratch, "%s.merged_weight_%d", adapter->layer, n);
    }
    return wf_graph_failed(r->graph);
}

static weft_value *build_updates(const wf_rebuild *r, const merging *m, weft_value **updates) {
    weft_graph *g = r->graph;
    size_t count = 0;
    for (size_t i = 0; i < m->lora->adapter_count; i++) {
        const wf_adapter *adapter = &m->lora->adapters[i];
        const bool is_in_place = weft_value_role(adapter->matrix) && !adapter->has_other_readers;
        m->destinations[i] = is_in_place ? adapter->matrix : new_weight(r, adapter);
        updates[count++] = weft_assign(g, m->destinations[i], merged_elements(g, m->lora, adapter));
        if (is_in_place)
            updates[count++] = weft_assign(g, adapter->b, weft_zeros_like(g, adapter->b));
    }
    return weft_group(g, (weft_values){updates, count});
}

static weft_value *drop_adapter(const wf_rebuild *r, weft_value *sum, void *request) {
    const merging *m = r->context;
    const wf_layer_product *product = request;
    weft_value *plain = wf_current_value(r, product->plain), *const *inputs = plain->node->inputs;
    weft_value *weight = m->destinations[product->adapter - m->lora->adapters];
    if (weight == product->adapter->matrix)
        return plain;
    weight = weft_cast(r->graph, wf_gate_like_matrix(r, weight, plain->node), wf_dtype_of(sum));
    const wf_matmul_attributes attributes = {product->is_transposed ? WF_A_B : WF_A_B_TRANSPOSED};
    return wf_apply(r->graph, &wf_matmul_op,
                    WEFT_VALUES(inputs[WF_MATMUL_A], weight, inputs[WF_MATMUL_BIAS]), &attributes,
                    NULL);
}

static weft_status build_merge(wf_lora *lora, wf_region *scratch) {
    weft_graph *graph = lora->graph;
    const size_t count = lora->adapter_count;
    merging m = {lora, wf_region_allocate(scratch, count, sizeof(weft_value *))};
    weft_value **updates = wf_region_allocate(scratch, 2 * count, sizeof(weft_value *));
    if (!m.destinations || !updates)
        return WEFT_ERROR_MEMORY;
    wf_rebuild r = {graph, scratch, .replace = drop_adapter, .context = &m};
    weft_model model;
    WF_TRY(wf_begin_model_rebuild(&r, lora->shown.model, &model));
    lora->merge = build_updates(&r, &m, updates);
    WF_TRY(weft_graph_status(graph));
    for (size_t i = 0; i < lora->product_count; i++)
        wf_rebuilt(&r, lora->products[i].sum)->request = &lora->products[i];
    return wf_finish_model_rebuild(&r, &model, &lora->merged);
}

/* Mixed precision is off meanwhile, since it would round the weights. */
static weft_status build_once(wf_lora *lora) {
    weft_graph *graph = lora->graph;
    if (lora->merged)
        return WEFT_OK;
    wf_region scratch = {.allocator = &graph->allocator};
    void (*convert_inputs)(wf_node *) = graph->convert_inputs;
    graph->convert_inputs = NULL;
    if (build_merge(lora, &scratch))
        wf_graph_failed(graph);
    graph->convert_inputs = convert_inputs;
    wf_region_release(&scratch);
    return weft_graph_status(graph);
}

static weft_status merge(weft_graph *graph, weft_executor *executor, wf_lora *lora) {
    if (lora->graph != graph)
        return wf_fail(WEFT_ERROR_ARGUMENT, "the adapters are of another graph");
    WF_TRY(wf_check_no_attempt(graph));
    WF_TRY(build_once(lora));
    weft_plan *plan = weft_compile(executor, WEFT_INFER, WEFT_VALUES(lora->merge), NULL);
    const weft_status status = plan ? weft_run(plan) : weft_last_status();
    weft_plan_free(plan);
    return status;
}

const weft_model *weft_merge_lora(weft_graph *graph, weft_executor *executor,
                                  const weft_lora *lora) {
    if (weft_graph_status(graph) || wf_check_lora(executor, lora) ||
        merge(graph, executor, (wf_lora *)lora))
        return NULL;
    return ((const wf_lora *)lora)->merged;
}
