/* Updating a parameter as soon as its gradient is ready, so that the gradients need not all be in
 * RAM at once. Only a program's first optimizer does this. No result changes, because:
 *
 * 1. An early update follows every step that can fail.
 * 2. It follows every other step that computes or reads one of its own tensors, or one of those
 *    that all the parameters share. So clipping, whose norm reads every gradient, allows none.
 * 3. It is outside all loops.
 * 4. No other step reads its gradient, so none can take over that memory. The planner is told that
 *    the optimizer does not read it either, and its buffer is then kept until the update. */
#include "generate/optimizer/optimizer.h"
#include "graph/node.h"

typedef struct survey {
    const wf_program *program;
    int32_t *last_reader; /* by value id: one more than that step, the optimizer's aside */
    int32_t last_to_fail;
} survey;

static int32_t find_optimizer(const wf_program *program) {
    for (int32_t step = program->first_commit_step; step < program->step_count; step++) {
        const wf_node *node = program->steps[step].context.node;
        if (node && (node->op == &wf_optimizer_step_op || node->op == &wf_lazy_optimizer_step_op))
            return step;
    }
    return WF_NONE;
}

static void survey_steps(survey *s, int32_t optimizer) {
    for (int32_t step = 0; step < s->program->step_count; step++) {
        const wf_node *node = step == optimizer ? NULL : s->program->steps[step].context.node;
        for (int i = 0; node && i < node->input_count; i++)
            if (wf_reads_input(node, i))
                s->last_reader[wf_root_of(node->inputs[i])->id] = step + 1;
        if (node && step < s->program->first_commit_step && wf_may_fail(node))
            s->last_to_fail = step;
    }
}

/* The later of `step` and the last one that has to do with these inputs of the optimizer. */
static int32_t last_to_touch(const survey *s, weft_value *const *inputs, int count, int32_t step) {
    for (int i = 0; i < count; i++) {
        const weft_value *root = inputs[i] ? wf_root_of(inputs[i]) : NULL;
        if (root)
            step = (int32_t)wf_max(
                step, wf_max(wf_place_of(s->program, root)->step, s->last_reader[root->id] - 1));
    }
    for (const wf_loop_steps *loop = s->program->steps[step].within; loop; loop = loop->outer)
        step = loop->exit;
    return s->program->steps[step].enters ? s->program->steps[step].enters->exit : step;
}

static bool is_read_by_the_optimizer_alone(const survey *s, const weft_value *gradient) {
    const weft_value *root = wf_root_of(gradient);
    return s->last_reader[root->id] - 1 <= wf_place_of(s->program, root)->step;
}

static void choose_places(const survey *s, wf_early_updates *early, const wf_node *node) {
    const int32_t first = last_to_touch(s, node->inputs, WF_STEP_CONTROLS, s->last_to_fail);
    for (int i = (node->input_count - WF_STEP_CONTROLS) / WF_SLOTS; i-- > 0;) {
        weft_value *const *slots = node->inputs + wf_first_slot(i);
        const int32_t step = last_to_touch(s, slots, WF_SLOTS, first);
        early->updates[i].follows = WF_NONE;
        if (step + 1 >= s->program->first_commit_step ||
            !is_read_by_the_optimizer_alone(s, slots[WF_SLOT_GRADIENT]))
            continue;
        early->updates[i] = (wf_update){step, early->after[step]};
        early->after[step] = &early->updates[i];
        node->uses[wf_first_slot(i) + WF_SLOT_GRADIENT] |= WEFT_USE_SHAPE_ONLY;
    }
}

void wf_find_early_updates(wf_generator *out) {
    const wf_program *program = out->entry->program;
    const int32_t optimizer = find_optimizer(program);
    if (optimizer == WF_NONE)
        return;
    const wf_node *node = program->steps[optimizer].context.node;
    survey s = {program, .last_reader = wf_generator_allocate(
                             out, (size_t)program->graph->value_count, sizeof(int32_t))};
    wf_early_updates *early = wf_generator_allocate(out, 1, sizeof *early);
    wf_update *updates =
        wf_generator_allocate(out, (size_t)node->input_count / WF_SLOTS, sizeof *updates);
    wf_update **after =
        wf_generator_allocate(out, (size_t)program->step_count, sizeof(wf_update *));
    if (!s.last_reader || !early || !updates || !after)
        return;
    *early = (wf_early_updates){optimizer, updates, after, NULL};
    survey_steps(&s, optimizer);
    choose_places(&s, early, node);
    out->entry->early = early;
}

void wf_keep_early_gradients(const wf_generator *out) {
    const wf_program *program = out->entry->program;
    const wf_early_updates *early = out->entry->early;
    const wf_node *node = early ? program->steps[early->step].context.node : NULL;
    for (int i = 0; node && wf_first_slot(i) < node->input_count; i++) {
        const int input = wf_first_slot(i) + WF_SLOT_GRADIENT;
        const int32_t buffer = wf_place_of(program, wf_root_of(node->inputs[input]))->buffer;
        node->uses[input] &= (uint8_t)~WEFT_USE_SHAPE_ONLY;
        if (buffer != WF_NONE)
            wf_clock_add(&program->buffers[buffer].last_uses, program, early->updates[i].follows);
    }
}

void wf_write_early_updates(wf_generator *out) {
    const wf_program *program = out->entry->program;
    wf_early_updates *early = out->entry->early;
    if (!early || !early->after[out->step] || out->status)
        return;
    const weft_compute_context *context = &program->steps[early->step].context;
    out->node = context->node;
    if (!early->shared) {
        wf_start_line(out,
                      "/* Nothing can fail from here on, so the optimizer's step begins. */\n");
        early->shared = wf_emit_begin_update(out, context);
        wf_clock_add(&wf_storage_at(out, early->shared->data)->buffer.last_uses, program,
                     early->step);
    }
    for (const wf_update *update = early->after[out->step]; update; update = update->next) {
        const int parameter = (int)(update - early->updates);
        wf_start_line(out, "/* The update of %s */\n",
                      wf_escaped(out, context->node->inputs[wf_first_slot(parameter)]->name));
        wf_emit_update(out, context, parameter, early->shared);
    }
}
