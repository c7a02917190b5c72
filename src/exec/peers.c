#include "exec/peers.h"

#include "base/random.h"
#include "graph/signature.h"
#include "graph/state.h"

static weft_status list_variables(weft_plan *plan) {
    const wf_subgraph *subgraph = &plan->subgraph;
    weft_value **variables =
        wf_region_allocate(&plan->region, subgraph->node_count, sizeof(weft_value *));
    if (!variables)
        return WEFT_ERROR_MEMORY;
    plan->shared_variables.items = variables;
    for (size_t i = 0; i < subgraph->node_count; i++)
        if (weft_value_role(subgraph->nodes[i]->outputs[0]))
            variables[plan->shared_variables.count++] = subgraph->nodes[i]->outputs[0];
    return WEFT_OK;
}

weft_status wf_find_peers(weft_plan *plan) {
    bool updates = false;
    for (size_t i = 0; i < plan->subgraph.node_count; i++) {
        const weft_op *op = plan->subgraph.nodes[i]->op, *known = plan->collective;
        updates |= wf_updates_variables(plan->subgraph.nodes[i]);
        const wf_op_internals internals = wf_internals_of(op);
        if (!internals.agree || (internals.is_local_in_inference && plan->mode != WEFT_TRAIN))
            continue;
        if (known && known->user_data != op->user_data)
            return wf_fail(WEFT_ERROR_UNSUPPORTED,
                           "one plan cannot have both the peers of %s and those of %s", known->name,
                           op->name);
        plan->collective = op;
    }
    return plan->collective && updates ? list_variables(plan) : WEFT_OK;
}

static uint64_t hash_collectives(uint64_t hash, const wf_program *program) {
    for (const wf_step *step = program->steps; step < program->steps + program->step_count;
         step++) {
        if (!wf_is_collective(step))
            continue;
        hash = wf_hash_text(hash, step->context.node->op->name);
        for (int i = 0; i < step->context.input_count; i++)
            if (step->context.inputs[i])
                hash = wf_hash_type(hash, step->context.inputs[i]);
    }
    return hash;
}

weft_status wf_agree(weft_plan *plan, wf_agreement_stage stage, weft_status own,
                     bool moves_to_thread) {
    const bool has_program = stage != WF_AGREE_TO_JOIN && !own;
    const wf_agreement agreement = {
        .user_data = plan->collective->user_data,
        .stage = stage,
        .status = own,
        .signature =
            has_program ? hash_collectives(plan->structure, plan->current) : plan->structure,
        .executor = plan->executor,
        .variables = plan->shared_variables,
        .moves_to_thread = moves_to_thread};
    const weft_status status = plan->collective->internals->agree(&agreement);
    return own ? own : status;
}

weft_status wf_tell_peers(weft_plan *plan, weft_status status) {
    return status && plan && !plan->running && plan->collective
               ? wf_agree(plan, WF_AGREE_TO_START, status, false)
               : status;
}
