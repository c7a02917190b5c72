/* Building adapters, and choosing their layers by patterns. */
#include "nn/finetune/lora.h"

#include <math.h>
#include <string.h>

#include <weft/elementwise.h>
#include <weft/init.h>
#include <weft/random.h>

#include "base/options.h"
#include "exec/executor.h"
#include "ops/matmul/matmul.h"
#include "platform/pattern.h"

/* ---- Variables ---- */

/* The matrices of a 16-bit layer are f32, since a step changes them by very little. */
static weft_value *add_matrix(const wf_rebuild *r, const wf_adapter *adapter, const char *suffix,
                              weft_shape shape, weft_initializer initializer) {
    const char *name = wf_region_format(r->scratch, "%s%s", adapter->layer, suffix);
    const weft_dtype dtype = wf_compute_dtype(wf_dtype_of(adapter->matrix));
    return name ? weft_parameter(r->graph, name, dtype, shape, initializer)
                : wf_graph_failed(r->graph);
}

static void add_matrices(const wf_rebuild *r, int64_t rank, wf_adapter *adapter) {
    const int64_t in = wf_length_of(adapter->matrix, !adapter->is_transposed);
    const int64_t out = wf_length_of(adapter->matrix, adapter->is_transposed);
    const double bound = in > 0 ? 1 / sqrt((double)in) : 0;
    adapter->a = add_matrix(r, adapter, WF_LORA_A_SUFFIX, WEFT_SHAPE(rank, in),
                            weft_init_uniform(-bound, bound));
    adapter->b = add_matrix(r, adapter, WF_LORA_B_SUFFIX, WEFT_SHAPE(out, rank), weft_init_fill(0));
}

static weft_status add_variables(const wf_rebuild *r, const wf_lora_choice *choice, wf_lora *lora) {
    const size_t most = 2 * lora->adapter_count + r->graph->variables.count;
    weft_value **saved = wf_region_allocate(&r->graph->region, 2 * most, sizeof(weft_value *));
    if (!saved)
        return WEFT_ERROR_MEMORY;
    size_t saved_count = 0, parameter_count = 0;
    for (wf_adapter *each = lora->adapters; each < lora->adapters + lora->adapter_count; each++) {
        add_matrices(r, lora->rank, each);
        saved[saved_count++] = each->a;
        saved[saved_count++] = each->b;
    }
    for (size_t i = 0; i < r->original.node_count; i++)
        if (wf_is_trained_in_full(choice, r->original.nodes[i]->outputs[0]))
            saved[saved_count++] = r->original.nodes[i]->outputs[0];
    weft_value **parameters = saved + most;
    for (size_t i = 0; i < saved_count; i++)
        if (weft_value_role(saved[i]) == WEFT_PARAMETER)
            parameters[parameter_count++] = saved[i];
    lora->saved = (weft_values){saved, saved_count};
    lora->shown.parameters = (weft_values){parameters, parameter_count};
    return weft_graph_status(r->graph);
}

/* ---- Products ---- */

/* The scale is applied where the rows are shortest. A product that reads the matrix the other way
 * round than the first one gets x B A. */
static weft_value *adapt_product(const wf_rebuild *r, weft_value *value, void *request) {
    weft_graph *g = r->graph;
    const wf_lora *lora = r->context;
    wf_layer_product *product = request;
    const wf_adapter *adapter = product->adapter;
    const bool is_reversed = product->is_transposed != adapter->is_transposed;
    const wf_matmul_form form = is_reversed ? WF_A_B : WF_A_B_TRANSPOSED;
    const weft_dtype dtype = wf_dtype_of(value);
    product->plain = wf_copy_of_value(r, value);
    weft_value *x = product->plain->node->inputs[WF_MATMUL_A];
    weft_value *a = wf_gate_like_matrix(r, adapter->a, product->plain->node);
    weft_value *b = wf_gate_like_matrix(r, adapter->b, product->plain->node);
    if (lora->dropout > 0)
        x = weft_dropout(g, x, lora->dropout);
    x = wf_matmul_as(g, form, x, weft_cast(g, is_reversed ? b : a, dtype));
    if (lora->alpha != (double)lora->rank)
        x = weft_mul_scalar(g, x, lora->alpha / (double)lora->rank);
    x = wf_matmul_as(g, form, x, weft_cast(g, is_reversed ? a : b, dtype));
    return product->sum = weft_add(g, product->plain, weft_cast(g, x, dtype));
}

static weft_status build_lora(wf_rebuild *r, const weft_model *given, const wf_lora_choice *choice,
                              wf_lora *lora) {
    if (lora->rank < 1 || !isfinite(lora->alpha) || !(lora->dropout >= 0 && lora->dropout <= 1))
        return wf_fail(WEFT_ERROR_ARGUMENT,
                       "adapters need a rank of 1 or more, a finite alpha and a dropout from 0 to "
                       "1, not %lld, %g and %g",
                       (long long)lora->rank, lora->alpha, lora->dropout);
    weft_model model;
    WF_TRY(wf_begin_model_rebuild(r, given, &model));
    WF_TRY(wf_find_layers(r, &model, choice, lora));
    WF_TRY(add_variables(r, choice, lora));
    for (size_t i = 0; i < lora->product_count; i++)
        wf_rebuilt(r, lora->products[i].original)->request = &lora->products[i];
    return wf_finish_model_rebuild(r, &model, &lora->shown.model);
}

weft_status wf_build_lora(weft_graph *graph, const weft_model *model,
                          const weft_lora_options *options, const wf_lora_choice *choice,
                          wf_lora **lora) {
    *lora = wf_region_allocate(&graph->region, 1, sizeof **lora);
    if (!*lora)
        return WEFT_ERROR_MEMORY;
    **lora = (wf_lora){.shown.size = sizeof(weft_lora),
                       .graph = graph,
                       .scope = wf_graph_scope(graph),
                       .rank = options->rank,
                       .alpha = options->alpha,
                       .dropout = options->dropout};
    wf_region scratch = {.allocator = &graph->allocator};
    wf_rebuild r = {graph, &scratch, .replace = adapt_product, .context = *lora};
    const weft_status status = build_lora(&r, model, choice, *lora);
    wf_region_release(&scratch);
    return status;
}

weft_status wf_check_lora(const weft_executor *executor, const weft_lora *lora) {
    if (!executor)
        return wf_fail_null("executor");
    if (!lora) {
        WF_TRY(weft_graph_status(executor->graph)); /* which says why there are no adapters */
        return wf_fail_null("lora");
    }
    if (((const wf_lora *)lora)->graph != executor->graph)
        return wf_fail(WEFT_ERROR_ARGUMENT, "the adapters are not of this executor's graph");
    return WEFT_OK;
}

/* ---- Patterns ---- */

typedef struct pattern_list {
    const char *const *items;
    size_t count;
    bool *has_matched;
} pattern_list;

typedef struct patterns {
    pattern_list targets, trained;
} patterns;

static weft_status begin_list(wf_region *scratch, pattern_list *list) {
    for (size_t i = 0; i < list->count; i++)
        if (!list->items || !list->items[i])
            return wf_fail(WEFT_ERROR_ARGUMENT, "pattern %zu of the adapters' options is NULL", i);
    list->has_matched = wf_region_allocate(scratch, list->count, sizeof(bool));
    return list->has_matched ? WEFT_OK : WEFT_ERROR_MEMORY;
}

static bool fits_any(const pattern_list *list, const char *name) {
    bool fits = false;
    for (size_t i = 0; i < list->count; i++)
        if (wf_fits_pattern(list->items[i], name))
            fits = list->has_matched[i] = true;
    return fits;
}

static bool is_target(void *context, const char *name) {
    const pattern_list *targets = &((const patterns *)context)->targets;
    bool fits = fits_any(targets, name);
    for (const char *dot = strchr(name, '.'); dot; dot = strchr(dot + 1, '.'))
        fits |= fits_any(targets, dot + 1);
    return fits;
}

static bool is_trained(void *context, const char *name) {
    return fits_any(&((const patterns *)context)->trained, name);
}

static weft_status check_matched(const patterns *lists, const wf_lora *lora) {
    for (size_t i = 0; i < lists->targets.count; i++)
        if (!lists->targets.has_matched[i])
            return wf_fail(WEFT_ERROR_ARGUMENT,
                           "\"%s\" matches no linear layer of the model, which has %s",
                           lists->targets.items[i], *lora->layer_list ? lora->layer_list : "none");
    for (size_t i = 0; i < lists->trained.count; i++)
        if (!lists->trained.has_matched[i])
            return wf_fail(WEFT_ERROR_ARGUMENT, "\"%s\" matches no variable of the model",
                           lists->trained.items[i]);
    return WEFT_OK;
}

static weft_status add_lora(weft_graph *graph, const weft_model *model,
                            const weft_lora_options *given, wf_region *scratch, wf_lora **lora) {
    weft_lora_options options = WEFT_LORA_DEFAULTS;
    WF_TRY(WF_READ_OPTIONS(&options, given));
    if (options.target_count == 0)
        return wf_fail(WEFT_ERROR_ARGUMENT, "the adapters have no targets; \"*\" is every layer");
    patterns lists = {{options.targets, options.target_count, NULL},
                      {options.trained, options.trained_count, NULL}};
    WF_TRY(begin_list(scratch, &lists.targets));
    WF_TRY(begin_list(scratch, &lists.trained));
    WF_TRY(wf_build_lora(graph, model, &options, &(wf_lora_choice){is_target, is_trained, &lists},
                         lora));
    WF_TRY(check_matched(&lists, *lora));
    if ((*lora)->adapter_count == 0)
        return wf_fail(WEFT_ERROR_ARGUMENT, "every target of the adapters is trained in full");
    return WEFT_OK;
}

const weft_lora *weft_add_lora(weft_graph *graph, const weft_model *model,
                               const weft_lora_options *options) {
    if (weft_graph_status(graph))
        return NULL;
    wf_region scratch = {.allocator = &graph->allocator};
    wf_lora *lora = NULL;
    const weft_status status = add_lora(graph, model, options, &scratch, &lora);
    wf_region_release(&scratch);
    if (status == WEFT_OK)
        return &lora->shown;
    wf_graph_failed(graph);
    return NULL;
}
