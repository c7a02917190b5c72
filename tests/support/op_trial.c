/* Builds a row's graph as a variant describes, runs it, and collects the results. */
#include "support/op_trial.h"

#include <stdio.h>

#include "exec/cuts/cuts.h"
#include "graph/graph.h"

typedef struct fed_input {
    weft_value *value;
    const op_array *array, *earlier;
} fed_input;

typedef struct trial {
    const op_problem *problem;
    const op_variant *variant;
    op_build build;
    const weft_op *copy_op;
    fed_input feeds[3 * OP_MAX_INPUTS + OP_MAX_OUTPUTS];
    int feed_count;
    weft_value *slots[OP_SLOTS];
    weft_executor *executor;
    weft_plan *plan;
    void *kept_by_runner;
} trial;

static weft_status infer_copy(weft_infer_context *context) {
    const weft_value *x = weft_infer_input(context, 0);
    return weft_infer_output(context, 0, weft_value_dtype(x), weft_value_shape(x));
}

static weft_status compute_copy(weft_compute_context *context) {
    return weft_tensor_copy(*weft_compute_output(context, 0), *weft_compute_input(context, 0));
}

static const weft_op copy_op = {.size = sizeof(weft_op),
                                .name = "test_copy",
                                .min_inputs = 1,
                                .max_inputs = 1,
                                .output_count = 1,
                                .infer_shape = infer_copy,
                                .compute = compute_copy};

/* Strides for `layout`. Returns how many elements they span; element 0 is at `*origin`. */
static int64_t lay_out(weft_tensor *tensor, op_layout layout, int64_t *origin) {
    const int64_t rank = tensor->shape.rank;
    int64_t span = layout == OP_SPACED ? 2 : 1;
    for (int64_t i = 0; i < rank; i++) {
        const int64_t axis = layout == OP_TRANSPOSED ? i : rank - 1 - i;
        tensor->strides[axis] = span;
        span = span * wf_max(tensor->shape.dims[axis], 1) + (layout == OP_PADDED ? 3 : 0);
    }
    *origin = layout == OP_PADDED;
    if (layout == OP_SPACED && rank > 0) { /* and backwards along the first axis */
        *origin = wf_max(tensor->shape.dims[0] - 1, 0) * tensor->strides[0];
        tensor->strides[0] *= -1;
    }
    return span + (layout == OP_PADDED);
}

static weft_tensor to_tensor(const op_array *array, weft_dtype dtype, op_layout layout) {
    weft_tensor tensor = {.dtype = dtype, .shape = array->shape};
    int64_t origin;
    const size_t span = (size_t)lay_out(&tensor, layout, &origin);
    void *memory = test_allocate(span, weft_dtype_size(dtype));
    memset(memory, 0xff, span * weft_dtype_size(dtype)); /* NaN in the gaps */
    tensor.data = wf_element(memory, dtype, origin);
    const weft_tensor from = weft_tensor_view(array->data, WEFT_F64, array->shape, 0);
    wf_copy_elements(&tensor, &from);
    return tensor;
}

static op_array to_array(weft_tensor tensor) {
    const weft_tensor wide = test_zeros(WEFT_F64, tensor.shape);
    wf_copy_elements(&wide, &tensor);
    return (op_array){wide.data, wide.shape, wf_count(&wide.shape), tensor.dtype};
}

static weft_dtype dtype_in(const trial *t, weft_dtype dtype) {
    return t->variant->widened && wf_is_float(dtype) ? WEFT_F64 : dtype;
}

static weft_value *add_feed(trial *t, weft_dtype dtype, weft_shape shape, const op_array *array,
                            const op_array *earlier) {
    char name[32];
    (void)snprintf(name, sizeof name, "fed_%d", t->feed_count);
    weft_value *value = weft_input(t->build.graph, name, dtype, shape);
    t->feeds[t->feed_count++] = (fed_input){value, array, earlier};
    return t->copy_op && wf_is_float(dtype)
               ? weft_apply(t->build.graph, t->copy_op, WEFT_VALUES(value), NULL, NULL)
               : value;
}

static weft_value *add_input(trial *t, int index) {
    const op_reference *r = &t->problem->reference;
    const op_array *array = &r->in[index];
    const unsigned flags = r->row->inputs[index].flags;
    const weft_dtype dtype = dtype_in(t, array->dtype);
    if (flags & IN_CONSTANT)
        return weft_constant(t->build.graph, to_tensor(array, dtype, OP_DENSE));
    if (flags & IN_VARIABLE) {
        char name[32];
        (void)snprintf(name, sizeof name, "variable_%d", index);
        const weft_tensor first = to_tensor(array, dtype, OP_DENSE);
        return weft_parameter(t->build.graph, name, dtype, array->shape,
                              (weft_initializer){.kind = WEFT_INIT_COPY, .tensor = &first});
    }
    weft_shape shape = array->shape;
    if (t->variant->any_leading && !(flags & IN_FIXED) && shape.rank > 0 &&
        shape.rank == r->in[0].shape.rank && shape.dims[0] == r->in[0].shape.dims[0])
        shape.dims[0] = WEFT_ANY;
    return add_feed(t, dtype, shape, array, &r->earlier[index]);
}

static weft_value *add_weights(trial *t, const weft_value *like, const op_array *weights) {
    return add_feed(t, weft_value_dtype(like), weft_value_shape(like), weights, NULL);
}

/* Values, each with the slot that its gradient goes to. */
typedef struct source_list {
    weft_value *values[OP_SLOTS];
    int slots[OP_SLOTS];
    size_t count;
} source_list;

static void append(source_list *list, weft_value *value, int slot) {
    list->values[list->count] = value;
    list->slots[list->count++] = slot;
}

static weft_status differentiate(trial *t, const source_list *outputs, const source_list *upstream,
                                 const source_list *sources) {
    weft_value *gradients[OP_SLOTS];
    WF_TRY(weft_gradients_from(t->build.graph, (weft_values){outputs->values, outputs->count},
                               (weft_values){upstream->values, upstream->count},
                               (weft_values){sources->values, sources->count}, gradients));
    for (size_t i = 0; i < sources->count; i++)
        t->slots[sources->slots[i]] = gradients[i];
    return WEFT_OK;
}

static weft_status add_tangents(trial *t) {
    source_list outputs = {0}, inputs = {0}, directions = {0};
    for (int i = 0; i < OP_MAX_OUTPUTS; i++)
        if (t->problem->upstream[i].data)
            append(&outputs, t->slots[i], OP_TANGENTS + i);
    for (int i = 0; i < OP_MAX_INPUTS; i++) {
        if (t->problem->directions[i].data) {
            append(&inputs, t->build.in[i], 0);
            append(&directions, add_weights(t, t->build.in[i], &t->problem->directions[i]), 0);
        }
    }
    weft_value *tangents[OP_MAX_OUTPUTS];
    WF_TRY(weft_jvp(t->build.graph, (weft_values){outputs.values, outputs.count},
                    (weft_values){inputs.values, inputs.count},
                    (weft_values){directions.values, directions.count}, tangents));
    for (size_t i = 0; i < outputs.count; i++)
        t->slots[outputs.slots[i]] = tangents[i];
    return WEFT_OK;
}

static weft_status add_derivatives(trial *t) {
    const op_problem *problem = t->problem;
    source_list outputs = {0}, upstream = {0}, inputs = {0};
    for (int i = 0; i < OP_MAX_OUTPUTS; i++) {
        if (problem->upstream[i].data) {
            append(&outputs, t->slots[i], 0);
            append(&upstream, add_weights(t, t->slots[i], &problem->upstream[i]), OP_TANGENTS + i);
        }
    }
    for (int i = 0; i < OP_MAX_INPUTS; i++)
        if (problem->directions[i].data && !(t->variant->skipped_gradients >> i & 1))
            append(&inputs, t->build.in[i], OP_GRADIENTS + i);
    WF_TRY(differentiate(t, &outputs, &upstream, &inputs));
    if (t->variant->order < 2)
        return WEFT_OK;

    source_list gradients = {0}, directions = {0}, sources = upstream;
    for (size_t k = 0; k < inputs.count; k++) {
        const int i = inputs.slots[k] - OP_GRADIENTS;
        weft_value *gradient = t->slots[OP_GRADIENTS + i];
        append(&gradients, gradient, 0);
        append(&directions, add_weights(t, gradient, &problem->directions[i]), 0);
        append(&sources, t->build.in[i], OP_CURVATURES + i);
    }
    return differentiate(t, &gradients, &directions, &sources);
}

static weft_status build(trial *t) {
    const op_reference *r = &t->problem->reference;
    if (t->variant->temporary_inputs && test_device_is_cpu())
        t->copy_op = weft_register_op(t->build.graph, &copy_op);
    for (int i = 0; i < OP_MAX_INPUTS; i++)
        if (r->in[i].data)
            t->build.in[i] = add_input(t, i);
    weft_value *first = r->row->build(&t->build);
    WF_TRY(weft_graph_status(t->build.graph));
    if (!first)
        return wf_fail(WEFT_ERROR_ARGUMENT, "the row's builder returned NULL");
    t->build.out[0] = first;
    memcpy(t->slots, t->build.out, sizeof t->build.out);
    if (t->variant->order == 0)
        return WEFT_OK;
    WF_TRY(add_derivatives(t));
    return t->variant->forward_mode ? add_tangents(t) : WEFT_OK;
}

static weft_plan *compile(const trial *t, weft_mode mode, int slot_count) {
    weft_value *wanted[OP_SLOTS];
    size_t count = 0;
    for (int slot = 0; slot < slot_count; slot++) {
        bool repeated = false;
        for (size_t i = 0; i < count; i++)
            repeated = repeated || wanted[i] == t->slots[slot];
        if (t->slots[slot] && !repeated)
            wanted[count++] = t->slots[slot];
    }
    weft_plan_options options = WEFT_PLAN_DEFAULTS;
    options.guard_buffers = t->variant->guarded;
    options.reuse_buffers = !t->variant->unshared;
    return weft_compile(t->executor, mode, (weft_values){wanted, count}, &options);
}

/* Gives a tensor from to_tensor() the same strides in a GPU's memory, which is the result of a plan
 * that copies its whole span. */
static weft_status move_to_device(const trial *t, weft_tensor *tensor) {
    weft_graph *graph = t->build.graph;
    int64_t origin;
    const weft_shape span = WEFT_SHAPE(lay_out(tensor, t->variant->layout, &origin));
    char name[32];
    (void)snprintf(name, sizeof name, "span_%zu", weft_graph_inputs(graph).count);
    weft_value *input = weft_input(graph, name, tensor->dtype, span);
    weft_plan *plan = weft_compile(t->executor, WEFT_INFER, WEFT_VALUES(input), NULL);
    weft_tensor whole =
        weft_tensor_view(wf_element(tensor->data, tensor->dtype, -origin), tensor->dtype, span, 0);
    WF_TRY(test_run(plan, FEEDS({input, whole})));
    WF_TRY(weft_result(plan, input, &whole));
    tensor->data = wf_element(whole.data, whole.dtype, origin);
    tensor->device = whole.device;
    return WEFT_OK;
}

static weft_status feed(const trial *t, weft_plan *plan, bool earlier) {
    if (!plan)
        return weft_last_status();
    const op_layout layout = t->variant->layout;
    for (const fed_input *fed = t->feeds; fed < t->feeds + t->feed_count; fed++) {
        const op_array *array = earlier ? fed->earlier : fed->array;
        if (!array)
            continue;
        weft_tensor tensor = to_tensor(array, weft_value_dtype(fed->value), layout);
        if (layout != OP_DENSE && !test_device_is_cpu())
            WF_TRY(move_to_device(t, &tensor));
        WF_TRY(layout == OP_DENSE ? weft_feed(plan, fed->value, tensor)
                                  : weft_bind(plan, fed->value, tensor));
    }
    return WEFT_OK;
}

/* Everything up to the plan. Whatever the status, close_trial() must follow. */
static weft_status open_trial(trial *t, const op_problem *problem, const op_variant *variant) {
    const op_case *row = problem->reference.row;
    *t = (trial){.problem = problem, .variant = variant};
    t->build = (op_build){
        .graph = weft_graph_new(), .row = row, .dtype = dtype_in(t, problem->reference.dtype)};
    WF_TRY(build(t));
    weft_executor_options options = WEFT_EXECUTOR_DEFAULTS;
    options.isa = variant->isa;
    options.threads = variant->threads ? variant->threads : 1;
    options.device = variant->on_cpu ? "cpu" : test_device();
    t->executor = weft_executor_new(t->build.graph, &options);
    ASSERT_BUILT(t->executor);
    if (row->mode == WEFT_INFER_CACHED) {
        weft_plan *training = compile(t, WEFT_TRAIN, OP_MAX_OUTPUTS);
        WF_TRY(feed(t, training, true));
        WF_TRY(weft_run(training));
    }
    t->plan = compile(t, row->mode ? row->mode : WEFT_TRAIN, OP_SLOTS);
    return t->plan ? WEFT_OK : weft_last_status();
}

static void close_trial(const trial *t) {
    weft_executor_free(t->executor);
    weft_graph_free(t->build.graph);
}

static weft_status run_by_runner(trial *t, op_results *results) {
    weft_value *values[OP_SLOTS];
    weft_tensor tensors[OP_SLOTS];
    memcpy(values, t->slots, sizeof values);
    for (int i = 0; i < OP_MAX_INPUTS; i++)
        if (t->build.row->inputs[i].flags & IN_VARIABLE)
            values[OP_VARIABLES + i] = t->build.in[i];
    WF_TRY(t->variant->runner(t->plan, values, &t->kept_by_runner, tensors));
    for (int slot = 0; slot < OP_SLOTS; slot++)
        if (values[slot] && !values[slot]->is_update)
            results->slots[slot] = to_array(tensors[slot]);
    return WEFT_OK;
}

/* Only a run compiles the later stages of a plan that is cut. */
static weft_status compile_programs(weft_plan *plan) {
    weft_report report = WEFT_REPORT_DEFAULTS;
    const weft_status status = weft_plan_report(plan, &report);
    return plan->stages && status != WEFT_ERROR_MEMORY ? weft_run(plan) : status;
}

static weft_status run(trial *t, op_results *results) {
    *results = (op_results){0};
    WF_TRY(feed(t, t->plan, false));
    if (t->variant->inspect) {
        WF_TRY(compile_programs(t->plan));
        t->variant->inspect(t->build.graph, t->plan);
        return WEFT_OK;
    }
    if (t->variant->runner)
        return run_by_runner(t, results);
    WF_TRY(weft_reset_state(t->plan)); /* the sweeps use one plan many times */
    WF_TRY(test_run(t->plan, NULL));
    for (int slot = 0; slot < OP_SLOTS; slot++)
        if (t->slots[slot] && !t->slots[slot]->is_update)
            results->slots[slot] = to_array(test_fetch(t->plan, t->slots[slot]));
    for (int i = 0; i < OP_MAX_INPUTS; i++)
        if (t->build.row->inputs[i].flags & IN_VARIABLE)
            results->slots[OP_VARIABLES + i] = to_array(test_variable(t->executor, t->build.in[i]));
    return WEFT_OK;
}

weft_status op_run_trial(const op_problem *problem, const op_variant *variant,
                         op_results *results) {
    trial t;
    *results = (op_results){0};
    weft_status status = open_trial(&t, problem, variant);
    if (status == WEFT_OK)
        status = run(&t, results);
    close_trial(&t);
    return status;
}

static void refuse_host_steps(const wf_program *program) {
    for (const wf_step *step = program->steps; step < program->steps + program->step_count; step++)
        if (step->kernel.on_host && !(step->context.node->op->flags & WF_OP_FROM_USER))
            ck_abort_msg("%s has no kernel on %s", step->context.node->op->name, test_device());
}

void op_refuse_host_steps(const weft_graph *graph, weft_plan *plan) {
    (void)graph;
    for (const weft_plan *part = wf_first_part(plan); part < wf_end_of_parts(plan); part++)
        refuse_host_steps(part->current);
}

/* ---- Trials that are kept, to be run again on other numbers ---- */

/* The trial's feeds point into `problem`, so replacing that replaces what is fed. */
typedef struct kept_trial {
    op_problem problem;
    op_variant variant;
    trial trial;
    struct kept_trial *older;
} kept_trial;

static kept_trial *newest;

/* Constants and variables are part of the graph, and a random op would draw anew. */
static bool depends_only_on_feeds(const op_case *row) {
    for (int i = 0; i < OP_MAX_INPUTS; i++)
        if (row->inputs[i].flags & (IN_CONSTANT | IN_VARIABLE))
            return false;
    return row->reference != NULL;
}

static bool is_like(const op_variant *a, const op_variant *b) {
    return a->isa == b->isa && a->order == b->order && a->widened == b->widened &&
           a->runner == b->runner;
}

weft_status op_run_kept_trial(const op_problem *problem, const op_variant *variant,
                              op_results *results) {
    if (!depends_only_on_feeds(problem->reference.row))
        return op_run_trial(problem, variant, results);
    kept_trial *kept = newest;
    while (kept && !is_like(&kept->variant, variant))
        kept = kept->older;
    if (!kept) {
        kept = test_allocate(1, sizeof *kept);
        *kept = (kept_trial){*problem, *variant, .older = newest};
        newest = kept;
        WF_TRY(open_trial(&kept->trial, &kept->problem, &kept->variant));
    }
    kept->problem = *problem;
    return run(&kept->trial, results);
}

void op_close_kept_trials(void) {
    for (; newest; newest = newest->older)
        close_trial(&newest->trial);
}
