/* Refusing a cut plan in which one stage would silently undo an update of another. The rules are
 * those of graph/updates.c. An op such as a norm adds its update only when it is bound, so this
 * must wait until every stage has a program. */
#include <stdlib.h>
#include <string.h>

#include "exec/cuts/cuts.h"
#include "graph/node.h"
#include "graph/structural.h"
#include "graph/variables/random_state.h"

/* The variable and the node are the user's. */
typedef struct stage_write {
    const weft_value *variable;
    const wf_node *node;
    const weft_plan *stage;
    bool assigns;
} stage_write;

typedef WF_LIST(stage_write) write_list;

/* A variable that binding made, such as a norm's saved statistics, is not the user's to assign. */
static weft_status list_writes(const weft_plan *stage, write_list *writes) {
    const wf_program *program = stage->current;
    for (size_t id = 0; id < program->graph->nodes.count; id++) {
        const wf_node *node = program->graph->nodes.items[id];
        if (!program->live[id] || !node->is_commit || node->is_gradient)
            continue;
        for (int i = 0; i < node->input_count; i++) {
            const wf_leaf *leaf = node->inputs[i] ? node->inputs[i]->node->leaf : NULL;
            if (!(node->uses[i] & WEFT_USE_UPDATE) || !leaf || !leaf->origin)
                continue;
            /* A rewrite may have turned the user's assignment into another op. */
            const bool assigns = wf_is_assignment(node) || wf_is_assignment(node->owner);
            const stage_write write = {leaf->origin, node->owner, stage, assigns};
            WF_TRY(WF_APPEND(&stage->executor->allocator, writes, write));
        }
    }
    return WEFT_OK;
}

static int by_variable_then_node(const void *first, const void *second) {
    const stage_write *a = first, *b = second;
    return a->variable != b->variable ? a->variable->id - b->variable->id
                                      : a->node->id - b->node->id;
}

static weft_status refuse(const stage_write *earlier, const stage_write *later) {
    return wf_fail(
        WEFT_ERROR_UNSUPPORTED,
        "%s is assigned, and %s (%s) and %s (%s) update it on different sides of a shape "
        "that depends on computed data: run them in separate plans",
        later->variable->name, wf_node_label(earlier->node).text, earlier->node->op->name,
        wf_node_label(later->node).text, later->node->op->name);
}

/* Each stage that draws assigns the random state the same next value, so none undoes another. */
static bool advances_random_state(const stage_write *write) {
    return !write->node->is_commit && strcmp(write->variable->name, WF_RANDOM_STATE_NAME) == 0;
}

/* The two are neighbours among the updates of a variable, in the order built. But updates run stage
 * by stage, so an assignment that was built before `later` might run after it. */
static weft_status check_pair(const stage_write *earlier, const stage_write *later,
                              bool was_assigned) {
    if (advances_random_state(earlier) && advances_random_state(later))
        return WEFT_OK;
    if (later->stage < earlier->stage && (was_assigned || later->assigns))
        return refuse(earlier, later);
    if (earlier->node->is_commit && later->node->is_commit) /* checked when the plan was made */
        return WEFT_OK;
    if (wf_is_assignment(later->node))
        return wf_check_assignment(earlier->node, later->node, &later->stage->executor->allocator);
    return later->assigns && later->stage != earlier->stage ? refuse(earlier, later) : WEFT_OK;
}

static weft_status check_writes(const write_list *writes) {
    if (writes->items)
        qsort(writes->items, writes->count, sizeof *writes->items, by_variable_then_node);
    bool was_assigned = false;
    for (size_t i = 1; i < writes->count; i++) {
        const stage_write *earlier = &writes->items[i - 1], *later = &writes->items[i];
        const bool is_same = earlier->variable == later->variable;
        was_assigned = is_same && (was_assigned || earlier->assigns);
        if (is_same)
            WF_TRY(check_pair(earlier, later, was_assigned));
    }
    return WEFT_OK;
}

weft_status wf_check_updates_of_stages(weft_plan *plan) {
    const weft_plan *end = wf_end_of_parts(plan);
    bool has_new_writer = false;
    for (const weft_plan *stage = plan->stages; stage < end; stage++)
        has_new_writer |= stage->current->writes_state && !stage->current->are_updates_checked;
    if (!has_new_writer)
        return WEFT_OK;
    write_list writes = {0};
    weft_status status = WEFT_OK;
    for (const weft_plan *stage = plan->stages; !status && stage < end; stage++)
        status = list_writes(stage, &writes);
    status = status ? status : check_writes(&writes);
    wf_release(&plan->executor->allocator, writes.items);
    for (const weft_plan *stage = plan->stages; stage < end; stage++)
        stage->current->are_updates_checked = status == WEFT_OK;
    return status;
}
