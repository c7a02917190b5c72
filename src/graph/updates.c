/* Refusing a plan in which one update would silently undo another.
 *
 * 1. Updates run last, in the order in which they were built. Every other node sees each variable
 *    as it was before the run, unless it reads it through weft_after().
 * 2. Most updates change a variable in place, so several of them add up, as two optimizers on one
 *    parameter do. These are always allowed.
 * 3. An assignment stores a value that may have been computed before any update ran, so it alone
 *    can undo the update before it. Only that update of the variable needs to be checked against
 *    it.
 * 4. An assignment is allowed if it repeats the earlier one, or if its value is made from a
 *    weft_after() of the variable that follows the earlier update.
 * 5. Otherwise it is refused if its value is made from the variable's old value, or if the earlier
 *    update is a weft_assign() too. What is left is a deliberate reset. */
#include <stdlib.h>

#include "graph/node.h"
#include "graph/structural.h"
#include "graph/subgraph.h"

typedef struct variable_write {
    const weft_value *variable;
    const wf_node *node;
} variable_write;

typedef WF_LIST(variable_write) write_list;

static weft_status list_writes(const wf_node *const *nodes, size_t count,
                               const weft_allocator *allocator, write_list *writes) {
    for (size_t at = 0; at < count; at++) {
        const wf_node *node = nodes[at];
        /* A gradient that repeats an op repeats its assignments too, with the same values. */
        for (int i = 0; node->is_commit && !node->is_gradient && i < node->input_count; i++)
            if (node->inputs[i] && (node->uses[i] & WEFT_USE_UPDATE))
                WF_TRY(WF_APPEND(allocator, writes, ((variable_write){node->inputs[i], node})));
    }
    return WEFT_OK;
}

static int by_variable_then_node(const void *first, const void *second) {
    const variable_write *a = first, *b = second;
    return a->variable != b->variable ? a->variable->id - b->variable->id
                                      : a->node->id - b->node->id;
}

static bool is_after_of_variable(const wf_node *node, const variable_write *write) {
    return node->op == &wf_after_op && node->inputs[1] == write->variable;
}

static bool reads_variable(const wf_node *node, const variable_write *write) {
    for (int i = 0; i < node->input_count; i++)
        if (node->inputs[i] == write->variable && wf_reads_input(node, i))
            return true;
    return false;
}

/* Sets `found` if `test` holds for a node, from `first_node` on, that `value` depends on. */
static weft_status search(weft_value *value, int32_t first_node,
                          bool (*test)(const wf_node *, const variable_write *),
                          const variable_write *write, const weft_allocator *allocator,
                          bool *found) {
    wf_region region = {.allocator = allocator};
    wf_subgraph ancestors;
    const weft_status status =
        wf_find_ancestors(value->node->graph, WEFT_VALUES(value), first_node, &region, &ancestors);
    for (size_t i = 0; status == WEFT_OK && !*found && i < ancestors.node_count; i++)
        *found = test(ancestors.nodes[i], write);
    wf_region_release(&region);
    return status;
}

static weft_status refuse(const variable_write *earlier, const wf_node *assignment) {
    const wf_node *lost = earlier->node->owner;
    const char *advice =
        wf_is_assignment(assignment->owner)
            ? "assign a value made from weft_after(), or run them in separate plans"
            : "give each a variable of its own, or run them in separate plans";
    return wf_fail(WEFT_ERROR_ARGUMENT,
                   "%s (%s) would overwrite %s, and lose the update that %s (%s) makes to it: %s",
                   wf_node_label(assignment).text, assignment->owner->op->name,
                   earlier->variable->name, wf_node_label(lost).text, lost->op->name, advice);
}

/* Applies rules 4 and 5. A deliberate reset might hold a weight at zero while the others train. */
static weft_status check_assignment(const variable_write *earlier, const wf_node *assignment,
                                    const weft_allocator *allocator) {
    weft_value *value = assignment->inputs[1];
    if (wf_is_assignment(earlier->node) && earlier->node->inputs[1] == value)
        return WEFT_OK;
    bool builds_on_it = false;
    WF_TRY(search(value, earlier->node->id + 1, is_after_of_variable, earlier, allocator,
                  &builds_on_it));
    if (builds_on_it)
        return WEFT_OK;
    bool loses_it = value == earlier->variable || wf_is_assignment(earlier->node->owner);
    if (!loses_it)
        WF_TRY(search(value, earlier->variable->node->id, reads_variable, earlier, allocator,
                      &loses_it));
    return loses_it ? refuse(earlier, assignment) : WEFT_OK;
}

weft_status wf_check_assignment(const wf_node *earlier, const wf_node *assignment,
                                const weft_allocator *allocator) {
    const variable_write write = {assignment->inputs[0], earlier};
    return check_assignment(&write, assignment, allocator);
}

weft_status wf_check_updates(const wf_node *const *nodes, size_t count,
                             const weft_allocator *allocator) {
    write_list writes = {0};
    weft_status status = list_writes(nodes, count, allocator, &writes);
    if (writes.items)
        qsort(writes.items, writes.count, sizeof *writes.items, by_variable_then_node);
    for (size_t i = 1; status == WEFT_OK && i < writes.count; i++) {
        const variable_write *earlier = &writes.items[i - 1], *later = &writes.items[i];
        if (later->variable == earlier->variable && wf_is_assignment(later->node))
            status = check_assignment(earlier, later->node, allocator);
    }
    wf_release(allocator, writes.items);
    return status;
}
