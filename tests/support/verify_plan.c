#include "support/verify_plan.h"

#include <stdlib.h>

#include "exec/program.h"
#include "graph/node.h"
#include "graph/structural.h"

enum { MOST_STEPS = 3000 };

typedef struct order {
    const wf_program *program;
    bool *before; /* [later][earlier] */
} order;

static bool precedes(const order *o, int32_t earlier, int32_t later) {
    return o->before[(size_t)later * (size_t)o->program->step_count + (size_t)earlier];
}

static void add_edge(const order *o, int32_t earlier, int32_t later) {
    bool *row = o->before + (size_t)later * (size_t)o->program->step_count;
    for (int32_t i = 0; i < earlier; i++)
        row[i] |= precedes(o, i, earlier);
    row[earlier] = true;
}

static void find_order(const order *o) {
    const wf_step *steps = o->program->steps;
    for (int32_t later = 0; later < o->program->step_count; later++) {
        for (int32_t earlier = later - 1; earlier >= 0; earlier--) {
            const int stream = steps[earlier].context.stream_index;
            const bool linked = stream == steps[later].context.stream_index ||
                                (steps[earlier].event != WF_NONE &&
                                 steps[later].waits[stream] == steps[earlier].event);
            if (linked && !precedes(o, earlier, later))
                add_edge(o, earlier, later);
        }
    }
}

static weft_tensor workspace_of(const wf_step *step) {
    return weft_tensor_view(step->context.workspace, WEFT_U8,
                            WEFT_SHAPE((int64_t)step->kernel.workspace_bytes), 0);
}

static bool writes(const wf_step *step, const weft_tensor *memory) {
    const wf_node *node = step->context.node;
    for (int i = 0; node && i < node->op->output_count; i++)
        if (step->context.outputs[i] && wf_tensors_overlap(step->context.outputs[i], memory))
            return true;
    for (int i = 0; node && i < node->input_count; i++)
        if ((node->uses[i] & WEFT_USE_UPDATE) &&
            wf_tensors_overlap(step->context.inputs[i], memory))
            return true;
    const weft_tensor workspace = workspace_of(step);
    return wf_tensors_overlap(&workspace, memory);
}

/* A loop's collector is first written before the loop's first trip. */
static int32_t first_writer(const wf_program *program, const weft_value *root) {
    for (int32_t step = 0; root->node->body && step < program->step_count; step++)
        if (program->steps[step].context.node == root->node)
            return step;
    return wf_place_of(program, root)->step;
}

/* A later trip reads a value again, unless each trip computes it anew. */
static int32_t last_read(const wf_program *program, int32_t writer, int32_t reader) {
    for (const wf_step *step = program->steps; step < program->steps + program->step_count; step++)
        if (step->enters && writer < step->enters->first_repeated &&
            step->enters->first_repeated <= reader && reader < step->enters->exit)
            return step->enters->exit;
    return reader;
}

/* `reader` is step_count for a result. */
static const char *check_read(const order *o, const weft_value *value, int32_t reader) {
    const wf_program *program = o->program;
    const weft_value *root = wf_root_of(value);
    if (wf_loop_role_of(root->node) == WF_LOOP_END) /* a token, which only names its loop */
        return NULL;
    const int32_t producer = first_writer(program, root);
    reader = last_read(program, producer, reader);
    const bool is_result = reader == program->step_count;
    if (producer != WF_NONE && !is_result && !precedes(o, producer, reader))
        return "a value may be read before it is written";
    const bool is_kept = is_result || (producer != WF_NONE && producer < program->folded_steps &&
                                       reader >= program->folded_steps);
    for (int32_t other = 0; other < program->step_count; other++) {
        if (other == producer || program->steps[other].context.node == root->node ||
            (other == reader && !is_kept) || !writes(&program->steps[other], &value->tensor))
            continue;
        if (!(producer != WF_NONE && precedes(o, other, producer)) &&
            (is_kept || !precedes(o, reader, other)))
            return "a value may be overwritten while it is live";
    }
    return NULL;
}

static const char *check_write(const order *o, const weft_tensor *memory, int32_t writer) {
    for (int32_t other = 0; memory && other < writer; other++)
        if (!precedes(o, other, writer) && writes(&o->program->steps[other], memory))
            return "two steps may write the same memory at once";
    return NULL;
}

static const char *check_step(const order *o, int32_t index) {
    const wf_step *step = &o->program->steps[index];
    const wf_node *node = step->context.node;
    const weft_tensor workspace = workspace_of(step);
    const bool is_first_value = step->within && index < step->within->first_repeated &&
                                wf_loop_role_of(node) == WF_LOOP_COLLECTOR; /* it reads a zero */
    const char *defect = check_write(o, &workspace, index);
    for (int i = 0; node && !defect && i < node->input_count; i++)
        if (wf_reads_input(node, i) && !is_first_value && !(node->uses[i] & WEFT_USE_UPDATE) &&
            !(node->op == &wf_after_op && i == 1)) /* which is meant to see the updates */
            defect = check_read(o, node->inputs[i], index);
    for (int i = 0; node && !defect && i < node->op->output_count; i++)
        defect = check_write(o, step->context.outputs[i], index);
    for (int32_t other = 0; node && node->is_commit && other < index; other++)
        if (!precedes(o, other, index))
            defect = "a variable may be updated before every check has passed";
    const int32_t last = o->program->step_count - 1;
    if (index < last && !precedes(o, index, last))
        defect = "a stream does not join the last step";
    return defect;
}

static const char *defect_of_part(const weft_plan *plan) {
    const wf_program *program = plan->finished;
    if (!program || program->step_count > MOST_STEPS)
        return program ? NULL : "the plan has not run";
    const size_t count = (size_t)program->step_count;
    const order o = {program, calloc(count * count + 1, sizeof(bool))};
    if (!o.before)
        return "out of memory";
    find_order(&o);
    const char *defect = NULL;
    for (int32_t i = 0; !defect && i < program->step_count; i++)
        defect = check_step(&o, i);
    for (size_t i = 0; !defect && i < plan->port_count; i++)
        if (program->results[i] && !program->results[i]->is_update)
            defect = check_read(&o, program->results[i], program->step_count);
    free(o.before);
    return defect;
}

const char *plan_defect(const weft_plan *plan) {
    const char *defect = plan->stages && plan->finished ? NULL : defect_of_part(plan);
    for (size_t i = 0; !defect && i < plan->stage_count; i++)
        defect = defect_of_part(&plan->stages[i]);
    return defect;
}
