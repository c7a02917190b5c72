/* An optimizer's step, and the norm that clipping measures. */
#include "generate/optimizer/optimizer.h"

enum { SHARED_DOUBLES = 16 }; /* room for a step_decision on any processor */

_Static_assert(sizeof(wf_update_rule) + 2 * sizeof(double) <= SHARED_DOUBLES * sizeof(double),
               "a step_decision must fit, even where a bool is an int");

/* The op's table of attributes lists the struct's fields in order, and each takes 8 bytes. */
static const char *attributes_in_c(wf_generator *out, const wf_node *node) {
    wf_text text = {0};
    for (const weft_attribute *field = node->op->attributes; field->name; field++) {
        const char *at = (const char *)node->attributes + field->offset;
        wf_print(out, &text, "%s\n        ", text.count ? "," : "{");
        if (field->type == WEFT_ATTRIBUTE_INT)
            wf_print_integer(out, &text, wf_load_integer(at, WEFT_I64, 0));
        else
            wf_print_number(out, &text, WEFT_F64, wf_load_double(at, WEFT_F64, 0));
        wf_print(out, &text, " /* %s */", field->name);
    }
    wf_print(out, &text, "}");
    return wf_keep_text(out, &text);
}

const weft_tensor *wf_emit_begin_update(wf_generator *out, const weft_compute_context *context) {
    const weft_tensor *const *in = context->inputs;
    const weft_tensor *shared = wf_workspace(out, WEFT_F64, SHARED_DOUBLES);
    wf_storage *rate = wf_storage_at(out, in[WF_STEP_LEARNING_RATE]->data);
    rate->is_learning_rate = out->entry->has_updated = true;
    WF_CALL(out, "begin_update", shared, in[WF_STEP_LEARNING_RATE], in[WF_STEP_COUNT],
            in[WF_STEP_GRADIENT_NORM], in[WF_STEP_PLATEAU], in[WF_STEP_LOSS_SCALE],
            in[WF_STEP_CLEAN_STEPS], in[WF_STEP_BATCH_WEIGHT], in[WF_STEP_ACCUMULATED_RUNS],
            in[WF_STEP_ACCUMULATED_WEIGHT], attributes_in_c(out, context->node));
    return shared;
}

void wf_emit_update(wf_generator *out, const weft_compute_context *context, int parameter,
                    const weft_tensor *shared) {
    const wf_step_attributes *a = context->attributes;
    const weft_tensor *const *slots = context->inputs + wf_first_slot(parameter);
    const weft_tensor *weights = slots[WF_SLOT_PARAMETER], *gradients = slots[WF_SLOT_GRADIENT];
    const weft_tensor *const *moments = slots + WF_SLOT_MOMENTS, *rows = slots[WF_SLOT_ROWS];
    const int64_t elements = wf_count(&gradients->shape), count = rows ? rows->shape.dims[0] : 1;
    const int present = (moments[0] ? 1 : 0) + (moments[1] ? 2 : 0) + (moments[2] ? 4 : 0);
    weft_tensor settings = {0};
    if (!wf_is_known(out, context->inputs[WF_STEP_SETTINGS], &settings))
        wf_refuse_step(out, "the parameters' settings must be constants");
    if (elements == 0 || !settings.data)
        return;
    const wf_parameter_setting setting = ((const wf_parameter_setting *)settings.data)[parameter];
    if (a->algorithm == WF_LAMB)
        WF_CALL(out, "update_by_lamb", weights, gradients, moments[0], moments[1], moments[2],
                shared, elements, present, setting.learning_rate_factor, setting.weight_decay);
    else
        WF_CALL(out, "update", weights, gradients, moments[0], moments[1], moments[2], rows, shared,
                count, elements / count, rows ? weights->shape.dims[0] : 1, a->algorithm, present,
                a->nesterov, setting.learning_rate_factor, setting.weight_decay);
    if (slots[WF_SLOT_ACCUMULATOR])
        WF_CALL(out, "keep_gradients", slots[WF_SLOT_ACCUMULATOR], gradients, shared, elements);
}

static void emit_step(wf_generator *out, const weft_compute_context *context) {
    const wf_early_updates *early = out->entry->early;
    const bool has_begun = early && early->step == out->step && early->shared;
    const weft_tensor *shared = has_begun ? early->shared : wf_emit_begin_update(out, context);
    for (int i = 0; wf_first_slot(i) < context->input_count; i++)
        if (!has_begun || early->updates[i].follows == WF_NONE)
            wf_emit_update(out, context, i, shared);
}

static void emit_norm(wf_generator *out, const weft_compute_context *context) {
    wf_emit_fill(out, context->outputs[0], 0);
    for (int i = 0; i < context->input_count; i++) {
        const weft_tensor *x = context->inputs[i];
        const bool is_double = x->dtype == WEFT_F64;
        if (wf_count(&x->shape) > 0)
            WF_CALL(out, "add_to_norm", context->outputs[0], x, wf_count(&x->shape),
                    is_double ? 0x1p600 : 0x1p80, is_double ? 0x1p-900 : 0x1p-60);
    }
}

const wf_template wf_optimizer_templates[] = {{"optimizer_step", emit_step, NULL},
                                              {"lazy_optimizer_step", emit_step, NULL},
                                              {"global_norm", emit_norm, NULL},
                                              {0}};
