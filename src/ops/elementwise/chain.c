/* The op "elementwise_chain", and the rewrite that gathers elementwise nodes into one. */
#include "ops/elementwise/cpu.h"
#include "ops/fusion.h"

/* The values that a link can read: the chain's inputs, and the results of the links before it. */
enum { CHAIN_VALUES = WF_CHAIN_INPUTS + WF_CHAIN_LINKS };

/* NOLINTNEXTLINE(bugprone-macro-parentheses): these are names of fields */
#define EACH_LINK(list) list[0], list[1], list[2], list[3], list[4], list[5], list[6], list[7]

static const weft_attribute fields[] = {
    WF_FIELDS(wf_chain_attributes, functions, operands[0], operands[1], operands[2]),
    WF_FIELDS(wf_chain_attributes, EACH_LINK(alphas)),
    WF_FIELDS(wf_chain_attributes, EACH_LINK(betas)),
    {0}};

static wf_chain_attributes attributes_of(const wf_chain *chain) {
    wf_chain_attributes a = {.functions.count = chain->link_count};
    for (int i = 0; i < chain->link_count; i++) {
        const wf_link *link = &chain->links[i];
        a.functions.items[i] = link->formula.function;
        a.alphas[i] = link->formula.alpha;
        a.betas[i] = link->formula.beta;
        for (int k = 0; k < WF_MAX_OPERANDS; k++)
            a.operands[k].items[a.operands[k].count++] = link->operands[k];
    }
    return a;
}

wf_chain wf_chain_of(const wf_node *node) {
    wf_chain chain = {.link_count = 1};
    while (chain.input_count < node->input_count && node->inputs[chain.input_count])
        chain.input_count++;
    if (node->op != &wf_elementwise_chain_op) {
        chain.links[0].formula = wf_formula_of(node);
        for (int k = 0; k < chain.input_count; k++)
            chain.links[0].operands[k] = k;
        return chain;
    }
    return wf_chain_from(node->attributes, chain.input_count);
}

/* ---- The op. Only the rewrite below builds it, from nodes that were checked. ---- */

static weft_status infer(weft_infer_context *context) {
    weft_shape shape = *wf_shape_of(context->inputs[0]);
    for (int i = 1; i < WF_CHAIN_INPUTS && context->inputs[i]; i++)
        WF_TRY(wf_broadcast_shapes(&shape, wf_shape_of(context->inputs[i]), &shape));
    WF_TRY(weft_infer_output(context, 0, wf_dtype_of(context->inputs[0]), shape));
    for (int i = 0; i < WF_CHAIN_INPUTS; i++) {
        weft_infer_use(context, i, WEFT_USE_STRIDED);
        weft_infer_in_place(context, 0, i);
    }
    return WEFT_OK;
}

static weft_status compute(weft_compute_context *context) {
    const wf_chain chain = wf_chain_of(context->node);
    wf_cpu_chain(context->cpu, &chain, context->outputs[0], context->inputs);
    return WEFT_OK;
}

static weft_status decompose(weft_rewrite_context *context) {
    const wf_chain chain = wf_chain_of(context->node);
    weft_value *values[CHAIN_VALUES] = {0};
    for (int i = 0; i < chain.input_count; i++)
        values[i] = context->inputs[i];
    for (int i = 0; i < chain.link_count; i++) {
        const wf_link *link = &chain.links[i];
        weft_value *operands[WF_MAX_OPERANDS];
        for (int k = 0; k < WF_MAX_OPERANDS; k++)
            operands[k] = values[link->operands[k]];
        const size_t count = (size_t)wf_function_rows[link->formula.function].operands;
        context->outputs[0] = values[WF_CHAIN_INPUTS + i] =
            wf_apply_formula(context->graph, link->formula, (weft_values){operands, count});
    }
    return WEFT_OK;
}

const weft_op wf_elementwise_chain_op = {.name = "elementwise_chain",
                                         .min_inputs = 1,
                                         .max_inputs = WF_CHAIN_INPUTS,
                                         .output_count = 1,
                                         .attributes = fields,
                                         .infer_shape = infer,
                                         .compute = compute,
                                         .decompose = decompose,
                                         .internals = WF_FUSED_BY(wf_lengthen_chain)};

/* ---- The rewrite ---- */

/* A chain that is being put together. */
typedef struct draft {
    wf_chain chain;
    weft_value *inputs[WF_CHAIN_INPUTS];
} draft;

/* The operand that stands for a value, or -1 if there is no room. */
static int add_input(draft *d, weft_value *value) {
    for (int i = 0; i < d->chain.input_count; i++)
        if (d->inputs[i] == value)
            return i;
    if (d->chain.input_count == WF_CHAIN_INPUTS)
        return -1;
    d->inputs[d->chain.input_count] = value;
    return d->chain.input_count++;
}

/* Appends a node's links. Where it reads `inner`, they read the draft's last link instead. */
static bool add_node(draft *d, const wf_node *node, const weft_value *inner) {
    const wf_chain own = wf_chain_of(node);
    const int first = WF_CHAIN_INPUTS + d->chain.link_count;
    int operands[CHAIN_VALUES] = {0};
    if (d->chain.link_count + own.link_count > WF_CHAIN_LINKS)
        return false;
    for (int i = 0; i < own.input_count; i++) {
        operands[i] = node->inputs[i] == inner ? first - 1 : add_input(d, node->inputs[i]);
        if (operands[i] < 0)
            return false;
    }
    for (int i = 0; i < own.link_count; i++) {
        wf_link *link = &d->chain.links[d->chain.link_count++];
        link->formula = own.links[i].formula;
        for (int k = 0; k < wf_function_rows[link->formula.function].operands; k++)
            link->operands[k] = operands[own.links[i].operands[k]];
        operands[WF_CHAIN_INPUTS + i] = first + i;
    }
    return true;
}

/* Whether the node that computes `input` can become part of this one. Nothing else may read it. Nor
 * may it be broadcast, since the chain would then compute each of its elements many times. */
static bool can_take_in(const wf_node *node, const weft_value *input) {
    int reads = 0;
    for (int i = 0; i < node->input_count; i++)
        reads += node->inputs[i] == input;
    return (input->node->op == &wf_elementwise_chain_op || wf_is_fusible_function(input->node)) &&
           input->readers == reads &&
           wf_count(wf_shape_of(input)) == wf_count(wf_shape_of(node->outputs[0]));
}

weft_status wf_lengthen_chain(weft_rewrite_context *context) {
    const wf_node *node = context->node;
    if (!wf_rewrite_enabled(context, WEFT_REWRITE_ELEMENTWISE_CHAINS))
        return WEFT_OK;
    for (int i = 0; i < node->input_count && node->inputs[i]; i++) {
        const weft_value *inner = node->inputs[i];
        draft d = {0};
        if (!can_take_in(node, inner) || !add_node(&d, inner->node, NULL) ||
            !add_node(&d, node, inner))
            continue;
        const wf_chain_attributes attributes = attributes_of(&d.chain);
        weft_value *result;
        if (wf_apply_fused(context->graph, &wf_elementwise_chain_op,
                           (weft_values){d.inputs, WF_CHAIN_INPUTS}, &attributes, &result))
            context->outputs[0] = result;
        break;
    }
    return WEFT_OK;
}
