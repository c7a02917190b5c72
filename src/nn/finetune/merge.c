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

static bool merges_in_place(const wf_adapter *adapter) {
    return weft_value_role(adapter->matrix) && !adapter->has_other_readers;
}

/* ---- Building ---- */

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
        const bool is_in_place = merges_in_place(adapter);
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

/* ---- Recognising merged weights ---- */

static size_t words_to_hash(const wf_adapter *adapter) {
    return merges_in_place(adapter) ? ((size_t)wf_tensor_bytes(&adapter->matrix->tensor) + 7) / 8
                                    : 0;
}

/* Room for any one of the weights that a merge changes. */
static uint64_t *new_hash_buffer(const wf_lora *lora, wf_region *scratch) {
    size_t most = 1;
    for (size_t i = 0; i < lora->adapter_count; i++)
        if (words_to_hash(&lora->adapters[i]) > most)
            most = words_to_hash(&lora->adapters[i]);
    return wf_region_allocate(scratch, most, sizeof(uint64_t));
}

static weft_status hash_weights(weft_executor *executor, const wf_lora *lora, uint64_t *buffer,
                                uint64_t *hash) {
    *hash = 0;
    for (size_t i = 0; i < lora->adapter_count; i++) {
        const weft_value *weight = lora->adapters[i].matrix;
        const size_t words = words_to_hash(&lora->adapters[i]);
        if (!words)
            continue;
        buffer[words - 1] = 0; /* which the weight may not fill */
        WF_TRY(weft_read_variable(
            executor, weight,
            weft_tensor_view(buffer, wf_dtype_of(weight), *wf_shape_of(weight), 0)));
        for (size_t k = 0; k < words; k++)
            *hash = (*hash ^ (*hash >> 29) ^ buffer[k]) * 0x9e3779b97f4a7c15;
    }
    return WEFT_OK;
}

weft_status wf_check_not_merged(weft_executor *executor, const wf_lora *lora, wf_region *scratch) {
    const wf_merge_record *record = lora->latest_merge;
    if (!record)
        return WEFT_OK;
    uint64_t hash, *buffer = new_hash_buffer(lora, scratch);
    if (!buffer)
        return WEFT_ERROR_MEMORY;
    WF_TRY(hash_weights(executor, lora, buffer, &hash));
    for (; record; record = record->earlier)
        if (record->hash == hash)
            return wf_fail(WEFT_ERROR_STATE,
                           "weft_merge_lora() has moved what the adapters learnt into the weights. "
                           "Save the merged model, or save the adapters before merging");
    return WEFT_OK;
}

/* ---- Running ---- */

/* The record is allocated first, since nothing may fail once the weights have changed. */
static weft_status run_and_record(weft_executor *executor, weft_plan *plan, wf_lora *lora,
                                  wf_region *scratch) {
    wf_merge_record *record = wf_region_allocate(&lora->graph->region, 1, sizeof *record);
    uint64_t before, *buffer = new_hash_buffer(lora, scratch);
    if (!record || !buffer)
        return WEFT_ERROR_MEMORY;
    WF_TRY(hash_weights(executor, lora, buffer, &before));
    WF_TRY(weft_run(plan));
    if (hash_weights(executor, lora, buffer, &record->hash) == WEFT_OK && record->hash != before) {
        record->earlier = lora->latest_merge;
        lora->latest_merge = record;
    }
    return WEFT_OK;
}

static weft_status merge(weft_graph *graph, weft_executor *executor, wf_lora *lora) {
    if (lora->graph != graph)
        return wf_fail(WEFT_ERROR_ARGUMENT, "the adapters are of another graph");
    WF_TRY(wf_check_no_attempt(graph));
    WF_TRY(build_once(lora));
    wf_region scratch = {.allocator = &graph->allocator};
    weft_plan *plan = weft_compile(executor, WEFT_INFER, WEFT_VALUES(lora->merge), NULL);
    const weft_status status =
        plan ? run_and_record(executor, plan, lora, &scratch) : weft_last_status();
    weft_plan_free(plan);
    wf_region_release(&scratch);
    return status;
}

const weft_model *weft_merge_lora(weft_graph *graph, weft_executor *executor,
                                  const weft_lora *lora) {
    if (weft_graph_status(graph) || wf_check_lora(executor, lora) ||
        merge(graph, executor, (wf_lora *)lora))
        return NULL;
    return ((const wf_lora *)lora)->merged;
}
