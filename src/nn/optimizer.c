/* Builds an optimizer's gradients, state and update.
 *
 * The update is a single node. Its first inputs are the "controls", which serve all parameters: the
 * learning rate, the step count, the loss scale and so on. Then each parameter has a fixed number
 * of "slots": itself, its gradient, and the state that the optimizer keeps for it. An input that
 * the options do not call for is NULL. */
#include "nn/optimizer.h"

#include <weft/elementwise.h>

#include "base/options.h"
#include "graph/op.h"
#include "graph/structural.h"
#include "nn/gated_loss.h"
#include "ops/elementwise/elementwise.h"
#include "ops/indexing/sparse.h"

typedef struct builder {
    weft_graph *graph;
    wf_region scratch;
    wf_optimizer *optimizer;
    weft_training_options training;
    double initial_loss_scale;
    const char *name;
    wf_trained trained;
    bool has_sparse_gradient;
    weft_value *controls[WF_STEP_CONTROLS];
} builder;

/* Small gradients underflow in f16, so a graph that has used it scales its loss by default. */
static weft_status read_loss_scaling(builder *b) {
    static const weft_loss_scaling usual = WEFT_LOSS_SCALING_DEFAULTS;
    if (!b->training.loss_scaling && b->graph->has_used_f16 && b->training.gradients.count == 0)
        b->training.loss_scaling = &usual;
    weft_loss_scaling scaling = usual;
    WF_TRY(WF_READ_OPTIONS(&scaling, b->training.loss_scaling));
    WF_TRY(WF_CHECK_RANGE(scaling, initial_scale, FLT_MIN, FLT_MAX, "a positive f32"));
    WF_TRY(WF_CHECK_AT_LEAST_ONE(scaling, growth_factor));
    WF_TRY(WF_CHECK_RANGE(scaling, backoff_factor, DBL_MIN, 1, "above 0 and at most 1"));
    WF_TRY(WF_CHECK_AT_LEAST_ONE(scaling, growth_interval));
    wf_step_attributes *attributes = &b->optimizer->attributes;
    attributes->growth_factor = scaling.growth_factor;
    attributes->backoff_factor = scaling.backoff_factor;
    attributes->growth_interval = scaling.growth_interval;
    b->initial_loss_scale = scaling.initial_scale;
    return WEFT_OK;
}

static weft_status read_options(builder *b) {
    wf_optimizer *optimizer = b->optimizer;
    WF_TRY(WF_CHECK_NOT_NEGATIVE(*optimizer, learning_rate));
    WF_TRY(WF_CHECK_NOT_NEGATIVE(*optimizer, weight_decay));
    WF_TRY(WF_CHECK_NOT_NEGATIVE(optimizer->attributes, epsilon));
    WF_TRY(WF_READ_OPTIONS(&b->training, optimizer->training));
    WF_TRY(WF_CHECK_NOT_NEGATIVE(b->training, max_gradient_norm));
    WF_TRY(WF_CHECK_AT_LEAST_ONE(b->training, accumulation_steps));
    if (optimizer->is_lazy && b->training.accumulation_steps > 1)
        return wf_fail(WEFT_ERROR_UNSUPPORTED,
                       "lazy cannot go with accumulation, whose sums are dense");
    optimizer->attributes.max_gradient_norm = b->training.max_gradient_norm;
    optimizer->attributes.accumulation_steps = b->training.accumulation_steps;
    WF_TRY(wf_read_schedule(b->training.schedule, &optimizer->attributes));
    return read_loss_scaling(b);
}

weft_status wf_name_optimizer(weft_graph *graph, wf_region *scratch, const char *stem,
                              const char *variable, int32_t *taken, const char **name) {
    if (*name)
        return **name ? WEFT_OK : wf_fail(WEFT_ERROR_ARGUMENT, "the name is empty");
    const char *scope = wf_graph_scope(graph), *probe = NULL;
    do {
        *name = ++*taken == 1 ? stem : wf_region_format(scratch, "%s_%d", stem, *taken);
        probe = *name ? wf_region_format(scratch, "%s%s%s.%s", scope ? scope : "", scope ? "." : "",
                                         *name, variable)
                      : NULL;
    } while (probe && weft_find(graph, probe));
    return probe ? WEFT_OK : WEFT_ERROR_MEMORY;
}

/* The search goes on from where the scope's last one ended, so many optimizers take linear time. */
static weft_status choose_name(builder *b) {
    int32_t taken = b->graph->scope->optimizer_names;
    b->name = b->training.name;
    WF_TRY(wf_name_optimizer(b->graph, &b->scratch, "optimizer", "step", &taken, &b->name));
    return WF_SET_UNDOABLY(b->graph, b->graph->scope->optimizer_names, taken);
}

/* ---- State ---- */

static weft_initializer filled_with(double number) {
    return (weft_initializer){.kind = WEFT_INIT_FILL, .a = number};
}

/* Adds the variable "optimizer.what", or "optimizer.parameter.what" for a parameter's own. */
static weft_value *add_state(builder *b, const weft_value *parameter, const char *what,
                             weft_dtype dtype, weft_shape shape, weft_initializer initializer) {
    const char *name = wf_region_format(&b->scratch, "%s.%s%s%s", b->name,
                                        weft_value_name(parameter), parameter ? "." : "", what);
    if (!name)
        return wf_graph_failed(b->graph);
    return weft_variable(b->graph, name, WEFT_TRAINING_STATE, dtype, shape, initializer);
}

static void add_control(builder *b, int input, const char *what, weft_dtype dtype, double first) {
    b->controls[input] = add_state(b, NULL, what, dtype, WEFT_SCALAR_SHAPE, filled_with(first));
}

static weft_value *add_parameter_state(builder *b, const weft_value *parameter, const char *what,
                                       double first) {
    return add_state(b, parameter, what, wf_compute_dtype(wf_dtype_of(parameter)),
                     *wf_shape_of(parameter), filled_with(first));
}

static weft_status add_control_variables(builder *b) {
    const wf_step_attributes *attributes = &b->optimizer->attributes;
    add_control(b, WF_STEP_LEARNING_RATE, "learning_rate", WEFT_F64, b->optimizer->learning_rate);
    add_control(b, WF_STEP_COUNT, "step", WEFT_I64, 0);
    if (b->training.loss_scaling) {
        add_control(b, WF_STEP_LOSS_SCALE, "loss_scale", WEFT_F32, b->initial_loss_scale);
        add_control(b, WF_STEP_CLEAN_STEPS, "clean_steps", WEFT_I64, 0);
    }
    if (attributes->accumulation_steps > 1) {
        add_control(b, WF_STEP_ACCUMULATED_RUNS, "accumulated_runs", WEFT_I64, 0);
        add_control(b, WF_STEP_ACCUMULATED_WEIGHT, "accumulated_weight", WEFT_F64, 0);
    }
    if (attributes->schedule == WEFT_SCHEDULE_PLATEAU) {
        const wf_plateau plateau = {.factor = 1, .best = INFINITY};
        const weft_tensor first = weft_tensor_view(&plateau, WEFT_F64, WEFT_SHAPE(4), 0);
        b->controls[WF_STEP_PLATEAU] =
            add_state(b, NULL, "plateau", WEFT_F64, first.shape,
                      (weft_initializer){.kind = WEFT_INIT_COPY, .tensor = &first});
    }
    return weft_graph_status(b->graph);
}

/* ---- Gradients ---- */

static weft_status differentiate(builder *b, weft_value *loss) {
    weft_graph *g = b->graph;
    if (!wf_graph_accepts(g, loss, "the loss of an optimizer"))
        return weft_graph_status(g);
    if (b->training.loss_scaling) {
        const weft_dtype dtype = wf_compute_dtype(wf_dtype_of(loss));
        weft_value *scale = weft_cast(g, b->controls[WF_STEP_LOSS_SCALE], dtype);
        loss = weft_mul(g, weft_cast(g, loss, dtype), scale);
    }
    return wf_differentiate_trained(g, loss, &b->trained);
}

static weft_status find_gradients(builder *b, weft_value *loss) {
    if (b->trained.count == 0)
        return wf_fail(WEFT_ERROR_ARGUMENT, "there is no parameter to train");
    if (b->training.gradients.count == 0)
        return differentiate(b, loss);
    if (loss)
        return wf_fail(WEFT_ERROR_ARGUMENT, "takes a loss or gradients, not both");
    if (b->training.loss_scaling)
        return wf_fail(WEFT_ERROR_ARGUMENT, "loss scaling needs a loss, not gradients");
    return WEFT_OK;
}

static weft_status set_batch_weight(builder *b, weft_value *weight) {
    b->controls[WF_STEP_BATCH_WEIGHT] = NULL;
    if (!weight || !wf_graph_accepts(b->graph, weight, "the batch_weight of an optimizer"))
        return weft_graph_status(b->graph);
    if (wf_shape_of(weight)->rank != 0)
        return wf_fail(WEFT_ERROR_SHAPE, "batch_weight must be a scalar, not %s",
                       WF_SHAPE_TEXT(wf_shape_of(weight)));
    b->controls[WF_STEP_BATCH_WEIGHT] = weft_cast(b->graph, weight, WEFT_F32);
    return weft_graph_status(b->graph);
}

/* Calls one of the user's two hooks, which may replace the loss, the gradients and the weight. */
static weft_status call_transform(builder *b, weft_status (*callback)(weft_gradient_transform *),
                                  const char *name, weft_value **gradients, weft_value **loss) {
    weft_gradient_transform transform = {.size = sizeof transform,
                                         .graph = b->graph,
                                         .user_data = b->training.user_data,
                                         .parameters = {b->trained.parameters, b->trained.count},
                                         .gradients = gradients,
                                         .batch_weight = b->controls[WF_STEP_BATCH_WEIGHT],
                                         .loss = *loss};
    const uint64_t failures = wf_failure_count();
    const weft_status status = callback(&transform);
    if (status)
        return wf_failure_count() == failures ? wf_fail(status, "%s failed", name) : status;
    *loss = transform.loss;
    return set_batch_weight(b, transform.batch_weight);
}

static weft_status transform_loss(builder *b, weft_value **loss) {
    if (*loss && b->controls[WF_STEP_BATCH_WEIGHT])
        *loss = wf_gate_loss(b->graph, *loss, b->controls[WF_STEP_BATCH_WEIGHT]);
    if (!b->training.transform_loss || !*loss)
        return WEFT_OK;
    return call_transform(b, b->training.transform_loss, "transform_loss", NULL, loss);
}

static weft_status transform_gradients(builder *b, weft_value *loss) {
    if (!b->training.transform_gradients)
        return WEFT_OK;
    WF_TRY(call_transform(b, b->training.transform_gradients, "transform_gradients",
                          b->trained.gradients, &loss));
    for (size_t i = 0; i < b->trained.count; i++)
        wf_graph_accepts(b->graph, b->trained.gradients[i], "a transformed gradient");
    return weft_graph_status(b->graph);
}

/* ---- The update ---- */

/* gradient * weight, but exactly 0 where the weight is 0, because the gradient of a mean over an
 * empty batch may be NaN. The backward function of a ReLU makes that choice when it is given
 * |weight| as its x, and unlike weft_where() it fuses with its neighbours. */
static weft_value *weighted(weft_graph *g, weft_value *gradient, weft_value *weight) {
    weft_value *factor = weft_cast(g, weight, weft_value_dtype(gradient));
    return wf_apply_formula(g, (wf_formula){.function = WF_FN_RELU_BACKWARD},
                            WEFT_VALUES(weft_mul(g, gradient, factor), weft_abs(g, factor)));
}

/* Makes the gradient slot the weighted sum of this run's gradient and the earlier ones. */
static void accumulate(builder *b, weft_value **slots) {
    weft_graph *g = b->graph;
    const weft_value *parameter = slots[WF_SLOT_PARAMETER];
    const weft_dtype dtype = wf_compute_dtype(wf_dtype_of(parameter));
    weft_value *term = weft_cast(g, slots[WF_SLOT_GRADIENT], dtype);
    if (b->controls[WF_STEP_BATCH_WEIGHT])
        term = weighted(g, term, b->controls[WF_STEP_BATCH_WEIGHT]);
    slots[WF_SLOT_ACCUMULATOR] = add_parameter_state(b, parameter, "accumulator", 0);
    term = wf_identity(g, term, slots[WF_SLOT_ACCUMULATOR]); /* so that it cannot broadcast */
    slots[WF_SLOT_GRADIENT] = weft_add(g, slots[WF_SLOT_ACCUMULATOR], term);
}

static weft_status make_lazy(builder *b, weft_value **slots) {
    wf_sparse_gradient sparse;
    WF_TRY(wf_make_sparse(slots[WF_SLOT_GRADIENT], INT64_MAX / 2, &sparse));
    if (sparse.rows) {
        slots[WF_SLOT_ROWS] = sparse.rows;
        slots[WF_SLOT_GRADIENT] = sparse.values;
        b->has_sparse_gradient = true;
    }
    return WEFT_OK;
}

static weft_status fill_slots(builder *b, size_t index, weft_value **slots) {
    const wf_optimizer *optimizer = b->optimizer;
    weft_value *parameter = b->trained.parameters[index];
    slots[WF_SLOT_PARAMETER] = parameter;
    slots[WF_SLOT_GRADIENT] = b->trained.gradients[index];
    WF_TRY(wf_check_parameter_gradient(parameter, slots[WF_SLOT_GRADIENT]));
    if (wf_is_half(wf_dtype_of(parameter)))
        slots[WF_SLOT_MASTER] = add_parameter_state(b, parameter, "master", 0);
    if (optimizer->attributes.accumulation_steps > 1)
        accumulate(b, slots);
    if (optimizer->is_lazy)
        WF_TRY(make_lazy(b, slots));
    for (int i = 0; i < WF_MOMENTS; i++)
        if (optimizer->moment_names[i])
            slots[WF_SLOT_MOMENTS + i] =
                add_parameter_state(b, parameter, optimizer->moment_names[i],
                                    i == 1 ? optimizer->initial_second_moment : 0);
    b->trained.gradients[index] = slots[WF_SLOT_GRADIENT];
    return weft_graph_status(b->graph);
}

static weft_status add_update(builder *b, weft_value **update) {
    weft_graph *g = b->graph;
    const wf_trained *trained = &b->trained;
    const size_t count = WF_STEP_CONTROLS + trained->count * WF_SLOTS;
    weft_value **inputs = wf_region_allocate(&b->scratch, count, sizeof(weft_value *));
    if (!inputs)
        return WEFT_ERROR_MEMORY;
    for (size_t i = 0; i < trained->count; i++)
        WF_TRY(fill_slots(b, i, inputs + WF_STEP_CONTROLS + i * WF_SLOTS));
    if (b->optimizer->is_lazy && !b->has_sparse_gradient)
        return wf_fail(
            WEFT_ERROR_ARGUMENT,
            "lazy needs a parameter whose gradient comes from lookups of its rows alone");
    for (int i = 0; i < WF_STEP_CONTROLS; i++)
        inputs[i] = b->controls[i];
    inputs[WF_STEP_SETTINGS] =
        weft_constant(g, weft_tensor_view(trained->settings, WEFT_F64,
                                          WEFT_SHAPE((int64_t)trained->count, 2), 0));
    if (b->training.max_gradient_norm > 0 || b->training.loss_scaling)
        inputs[WF_STEP_GRADIENT_NORM] =
            weft_global_norm(g, (weft_values){trained->gradients, trained->count});
    const weft_op *op = b->optimizer->is_lazy ? &wf_lazy_optimizer_step_op : &wf_optimizer_step_op;
    *update = wf_apply(g, op, (weft_values){inputs, count}, &b->optimizer->attributes, NULL);
    return weft_graph_status(g);
}

static weft_status build(builder *b, weft_value *loss, weft_value **update) {
    WF_TRY(read_options(b));
    WF_TRY(wf_choose_parameters(b->graph, &b->scratch, &b->training, b->optimizer->weight_decay,
                                &b->trained));
    WF_TRY(choose_name(b));
    WF_TRY(add_control_variables(b));
    WF_TRY(set_batch_weight(b, b->training.batch_weight));
    WF_TRY(transform_loss(b, &loss));
    WF_TRY(find_gradients(b, loss));
    WF_TRY(transform_gradients(b, loss));
    return add_update(b, update);
}

weft_status wf_build_optimizer(weft_graph *graph, weft_value *loss, wf_optimizer *optimizer,
                               weft_value **update) {
    builder b = {.graph = graph,
                 .scratch = {.allocator = &graph->allocator},
                 .optimizer = optimizer,
                 .training = WEFT_TRAINING_DEFAULTS};
    const weft_status status = build(&b, loss, update);
    wf_region_release(&b.scratch);
    return status;
}
