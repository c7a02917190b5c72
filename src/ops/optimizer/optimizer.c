/* The ops of optimizer.h. Much of this checks what a saved graph may get wrong. */
#include <string.h>

#include "graph/leaf.h"
#include "ops/fusion.h"
#include "ops/indexing/sparse.h"
#include "ops/optimizer/cpu.h"
#include "ops/registry.h"

static const weft_op global_norm_op;

/* ---- optimizer_step ---- */

static weft_status check_input(weft_infer_context *context, int input, weft_dtype dtype,
                               weft_shape shape, bool updated) {
    const weft_value *value = context->inputs[input];
    if (value && (wf_dtype_of(value) != dtype || !wf_shapes_match(wf_shape_of(value), &shape)))
        return wf_fail(WEFT_ERROR_SHAPE, "input %d must be %s %s, not %s %s", input,
                       weft_dtype_name(dtype), WF_SHAPE_TEXT(&shape),
                       weft_dtype_name(wf_dtype_of(value)), WF_SHAPE_TEXT(wf_shape_of(value)));
    if (updated)
        weft_infer_use(context, input, WEFT_USE_UPDATE);
    return WEFT_OK;
}

static weft_status check_controls(weft_infer_context *context, int64_t parameters) {
    const struct {
        weft_dtype dtype;
        bool updated;
        weft_shape shape;
    } controls[WF_STEP_CONTROLS] = {
        [WF_STEP_LEARNING_RATE] = {.dtype = WEFT_F64},
        [WF_STEP_COUNT] = {.dtype = WEFT_I64, .updated = true},
        [WF_STEP_SETTINGS] = {.dtype = WEFT_F64, .shape = WEFT_SHAPE(parameters, 2)},
        [WF_STEP_GRADIENT_NORM] = {.dtype = WEFT_F64},
        [WF_STEP_PLATEAU] = {.dtype = WEFT_F64, .shape = WEFT_SHAPE(4)},
        [WF_STEP_LOSS_SCALE] = {.dtype = WEFT_F32, .updated = true},
        [WF_STEP_CLEAN_STEPS] = {.dtype = WEFT_I64, .updated = true},
        [WF_STEP_BATCH_WEIGHT] = {.dtype = WEFT_F32},
        [WF_STEP_ACCUMULATED_RUNS] = {.dtype = WEFT_I64, .updated = true},
        [WF_STEP_ACCUMULATED_WEIGHT] = {.dtype = WEFT_F64, .updated = true},
    };
    for (int i = 0; i < WF_STEP_CONTROLS; i++)
        WF_TRY(check_input(context, i, controls[i].dtype, controls[i].shape, controls[i].updated));
    weft_value *const *in = context->inputs;
    const bool scales = in[WF_STEP_LOSS_SCALE], counts_clean_steps = in[WF_STEP_CLEAN_STEPS];
    const bool counts_runs = in[WF_STEP_ACCUMULATED_RUNS],
               sums_weights = in[WF_STEP_ACCUMULATED_WEIGHT];
    if (scales != counts_clean_steps || counts_runs != sums_weights)
        return wf_fail(WEFT_ERROR_ARGUMENT, "has half of the state for scaling or accumulation");
    return WEFT_OK;
}

weft_status wf_check_parameter_gradient(const weft_value *parameter, const weft_value *gradient) {
    const weft_dtype dtype = wf_dtype_of(parameter);
    if (wf_dtype_of(gradient) != dtype && wf_dtype_of(gradient) != wf_compute_dtype(dtype))
        return wf_fail(WEFT_ERROR_DTYPE, "\"%s\" is %s, so its gradient cannot be %s",
                       weft_value_name(parameter), weft_dtype_name(dtype),
                       weft_dtype_name(wf_dtype_of(gradient)));
    if (!wf_shapes_match(wf_shape_of(parameter), wf_shape_of(gradient)))
        return wf_fail(WEFT_ERROR_SHAPE, "\"%s\" has the shape %s, but its gradient has %s",
                       weft_value_name(parameter), WF_SHAPE_TEXT(wf_shape_of(parameter)),
                       WF_SHAPE_TEXT(wf_shape_of(gradient)));
    return WEFT_OK;
}

static weft_status check_sparse_gradient(weft_infer_context *context, int first) {
    weft_value *const *slots = context->inputs + first;
    const wf_step_attributes *attributes = context->attributes;
    const weft_dtype dtype = wf_dtype_of(slots[WF_SLOT_PARAMETER]);
    weft_shape shape = *wf_shape_of(slots[WF_SLOT_PARAMETER]);
    if (shape.rank == 0 || wf_count(&shape) == 0 || attributes->algorithm == WF_LAMB ||
        slots[WF_SLOT_ACCUMULATOR])
        return wf_fail(WEFT_ERROR_ARGUMENT, "the parameter at input %d cannot be updated by rows",
                       first);
    shape.dims[0] = wf_length_of(slots[WF_SLOT_ROWS], 0);
    WF_TRY(check_input(context, first + WF_SLOT_ROWS, WEFT_I64, WEFT_SHAPE(shape.dims[0]), false));
    const bool is_wide = wf_dtype_of(slots[WF_SLOT_GRADIENT]) != dtype;
    return check_input(context, first + WF_SLOT_GRADIENT, is_wide ? wf_compute_dtype(dtype) : dtype,
                       shape, false);
}

static weft_status check_parameter(weft_infer_context *context, int first) {
    weft_value *const *slots = context->inputs + first;
    const weft_value *parameter = slots[WF_SLOT_PARAMETER], *gradient = slots[WF_SLOT_GRADIENT];
    const weft_dtype dtype = weft_value_dtype(parameter), wide = wf_compute_dtype(dtype);
    const bool accumulates = context->inputs[WF_STEP_ACCUMULATED_RUNS];
    const bool has_master = slots[WF_SLOT_MASTER], has_accumulator = slots[WF_SLOT_ACCUMULATOR];
    if (!wf_is_float(dtype) || !gradient || has_master != wf_is_half(dtype) ||
        has_accumulator != accumulates)
        return wf_fail(WEFT_ERROR_ARGUMENT, "the inputs from %d on are no parameter's", first);
    WF_TRY(slots[WF_SLOT_ROWS] ? check_sparse_gradient(context, first)
                               : wf_check_parameter_gradient(parameter, gradient));
    if (accumulates)
        WF_TRY(
            check_input(context, first + WF_SLOT_GRADIENT, wide, *wf_shape_of(parameter), false));
    weft_infer_use(context, first + WF_SLOT_PARAMETER, WEFT_USE_UPDATE);
    for (int slot = WF_SLOT_MASTER; slot < WF_SLOT_MOMENTS + WF_MOMENTS; slot++)
        WF_TRY(check_input(context, first + slot, wide, *wf_shape_of(parameter), true));
    return WEFT_OK;
}

static bool has_needed_moments(const wf_step_attributes *attributes, weft_value *const *moments) {
    if (attributes->algorithm == WF_SGD)
        return true;
    return moments[1] && (moments[0] || attributes->algorithm == WF_ADAGRAD ||
                          attributes->algorithm == WF_RMSPROP);
}

static weft_status infer_step(weft_infer_context *context) {
    const wf_step_attributes *attributes = context->attributes;
    const int slots = context->input_count - WF_STEP_CONTROLS;
    if (slots < 0 || slots % WF_SLOTS != 0 || attributes->period < 1 || attributes->algorithm < 0 ||
        attributes->algorithm >= WF_ALGORITHMS || attributes->accumulation_steps < 1 ||
        attributes->warmup_steps < 0 || attributes->total_steps < 0)
        return wf_fail(WEFT_ERROR_ARGUMENT, "was not built by an optimizer");
    WF_TRY(check_controls(context, slots / WF_SLOTS));
    for (int first = WF_STEP_CONTROLS; first < context->input_count; first += WF_SLOTS) {
        WF_TRY(check_parameter(context, first));
        if (!has_needed_moments(attributes, context->inputs + first + WF_SLOT_MOMENTS))
            return wf_fail(WEFT_ERROR_ARGUMENT, "the parameter at input %d lacks a moment", first);
    }
    /* Here and not in the builder, so that a loaded graph knows too. */
    context->node->graph->scales_loss |= context->inputs[WF_STEP_LOSS_SCALE] != NULL;
    return wf_infer_update(context);
}

static weft_status compute_step(weft_compute_context *context) {
    wf_step_controls controls;
    for (int i = 0; i < WF_STEP_CONTROLS; i++)
        controls.data[i] = context->inputs[i] ? context->inputs[i]->data : NULL;
    const wf_parameter_list parameters = {(context->input_count - WF_STEP_CONTROLS) / WF_SLOTS,
                                          context->inputs + WF_STEP_CONTROLS,
                                          controls.data[WF_STEP_SETTINGS]};
    wf_update_rule rule;
    const wf_step_action action = wf_decide_step(context->attributes, &controls, &rule);
    if (action == WF_APPLY)
        wf_cpu_update_parameters(context->cpu, &parameters, &rule);
    if (controls.data[WF_STEP_ACCUMULATED_RUNS])
        wf_cpu_set_accumulators(context->cpu, &parameters, action == WF_ACCUMULATE);
    wf_finish_step(context->attributes, &controls, action);
    return WEFT_OK;
}

/* Whether a step leaves the weights and moments of parameter `index` as they are wherever its
 * gradient is zero. */
static bool rests_without_gradient(const wf_node *step, int index) {
    const int64_t algorithm = ((const wf_step_attributes *)step->attributes)->algorithm;
    const wf_node *settings = step->inputs[WF_STEP_SETTINGS]->node;
    weft_value *const *slots = step->inputs + WF_STEP_CONTROLS + (ptrdiff_t)index * WF_SLOTS;
    if ((algorithm != WF_SGD && algorithm != WF_ADAGRAD) || slots[WF_SLOT_MOMENTS] ||
        slots[WF_SLOT_MOMENTS + 2] || slots[WF_SLOT_ACCUMULATOR] || settings->op != &wf_constant_op)
        return false;
    const wf_parameter_setting *setting = settings->leaf->initializer.tensor->data;
    return setting[index].weight_decay == 0;
}

/* Whether the step's norm, if it has one, is that of its own gradients, in their order. */
static bool measures_own_gradients(const wf_node *step, int parameters) {
    const weft_value *norm = step->inputs[WF_STEP_GRADIENT_NORM];
    if (!norm)
        return true;
    bool is_own = norm->node->op == &global_norm_op && norm->node->input_count == parameters;
    for (int i = 0; is_own && i < parameters; i++)
        is_own = norm->node->inputs[i] ==
                 step->inputs[WF_STEP_CONTROLS + i * WF_SLOTS + WF_SLOT_GRADIENT];
    return is_own;
}

/* Gives a sparse gradient to each parameter that can take one. `inputs` is a copy of the step's,
 * and `gradients` gets every parameter's gradient. */
static weft_status make_gradients_sparse(const wf_node *step, int parameters, weft_value **inputs,
                                         weft_value **gradients, bool *changed) {
    weft_value **slots = inputs + WF_STEP_CONTROLS;
    for (int i = 0; i < parameters; i++, slots += WF_SLOTS) {
        wf_sparse_gradient sparse = {0};
        wf_build_for(slots[WF_SLOT_GRADIENT]->node);
        if (!slots[WF_SLOT_ROWS] && rests_without_gradient(step, i))
            WF_TRY(wf_make_sparse(slots[WF_SLOT_GRADIENT],
                                  wf_length_of(slots[WF_SLOT_PARAMETER], 0) - 1, &sparse));
        if (sparse.rows) {
            slots[WF_SLOT_ROWS] = sparse.rows;
            slots[WF_SLOT_GRADIENT] = sparse.values;
            *changed = true;
        }
        gradients[i] = slots[WF_SLOT_GRADIENT];
    }
    wf_build_for(step);
    return WEFT_OK;
}

/* A sparse gradient has the norm of the dense one, so clipping and loss scaling stay sparse too. */
static weft_status fuse_step(weft_rewrite_context *context) {
    weft_graph *g = context->graph;
    const wf_node *step = context->node;
    const size_t count = (size_t)step->input_count;
    const int parameters = (step->input_count - WF_STEP_CONTROLS) / WF_SLOTS;
    if (!wf_rewrite_enabled(context, WEFT_REWRITE_SPARSE_UPDATES) ||
        !measures_own_gradients(step, parameters))
        return WEFT_OK;
    weft_value **inputs =
        wf_allocate_zeroed(&g->allocator, count + (size_t)parameters, sizeof(weft_value *));
    if (!inputs)
        return WEFT_ERROR_MEMORY;
    memcpy(inputs, step->inputs, count * sizeof(weft_value *));
    bool changed = false;
    const weft_status status =
        make_gradients_sparse(step, parameters, inputs, inputs + count, &changed);
    if (status == WEFT_OK && changed) {
        if (inputs[WF_STEP_GRADIENT_NORM])
            inputs[WF_STEP_GRADIENT_NORM] =
                weft_global_norm(g, (weft_values){inputs + count, (size_t)parameters});
        context->outputs[0] =
            wf_apply(g, step->op, (weft_values){inputs, count}, step->attributes, NULL);
    }
    wf_release(&g->allocator, inputs);
    return status;
}

static const weft_attribute step_fields[] = {
    WF_FIELDS(wf_step_attributes, algorithm, beta1, beta2, dampening, epsilon, learning_rate_decay,
              nesterov),
    WF_FIELDS(wf_step_attributes, max_gradient_norm, accumulation_steps, growth_factor,
              backoff_factor, growth_interval),
    WF_FIELDS(wf_step_attributes, schedule, maximize, warmup_steps, total_steps, period, patience,
              cooldown),
    WF_FIELDS(wf_step_attributes, gamma, min_factor, threshold),
    {0}};

#define STEP_OP(op_name)                                                                           \
    {                                                                                              \
        .name = (op_name), .min_inputs = WF_STEP_SETTINGS + 1, .max_inputs = WEFT_UNLIMITED,       \
        .output_count = 1, .attributes = step_fields, .infer_shape = infer_step,                   \
        .compute = compute_step, .internals = WF_FUSED_BY(fuse_step),                              \
    }

const weft_op wf_optimizer_step_op = STEP_OP("optimizer_step");
const weft_op wf_lazy_optimizer_step_op = STEP_OP("lazy_optimizer_step");

/* ---- global_norm ---- */

static weft_status infer_norm(weft_infer_context *context) {
    for (int i = 0; i < context->input_count; i++) {
        const weft_value *x = context->inputs[i];
        if (!wf_is_float(weft_value_dtype(x)))
            return wf_fail(WEFT_ERROR_DTYPE, "takes floats, but value %d is %s", i,
                           x ? weft_dtype_name(wf_dtype_of(x)) : "NULL");
        weft_infer_use(context, i, WEFT_USE_NO_GRADIENT);
    }
    return weft_infer_output(context, 0, WEFT_F64, WEFT_SCALAR_SHAPE);
}

/* One partial sum for each chunk of each input. */
static wf_cpu_memory norm_memory(const wf_node *node) {
    int64_t chunks = 0;
    for (int i = 0; i < node->input_count; i++)
        chunks += wf_divide_up(wf_count(wf_shape_of(node->inputs[i])), WF_NORM_CHUNK);
    return (wf_cpu_memory){.workspace_bytes = (size_t)chunks * sizeof(double)};
}

static weft_status compute_norm(weft_compute_context *context) {
    *(double *)context->outputs[0]->data =
        wf_cpu_global_norm(context->cpu, context->inputs, context->input_count, context->workspace);
    return WEFT_OK;
}

static const weft_op global_norm_op = {
    .name = "global_norm",
    .min_inputs = 1,
    .max_inputs = WEFT_UNLIMITED,
    .output_count = 1,
    .infer_shape = infer_norm,
    .compute = compute_norm,
    .internals = WF_INTERNALS(.cpu_memory = norm_memory),
};

weft_value *weft_global_norm(weft_graph *graph, weft_values values) {
    return wf_apply(graph, &global_norm_op, values, NULL, NULL);
}

const weft_op *const wf_optimizer_ops[] = {&wf_optimizer_step_op, &wf_lazy_optimizer_step_op,
                                           &global_norm_op, NULL};
