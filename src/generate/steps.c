/* The body of a public function: a numbered comment and a few calls for each step of its program,
 * and a `for` for each loop. No variable is written until the last step that can fail is over, so a
 * function that returns early for bad data has changed none. The results are copied out last, so an
 * output may be the memory of an input. */
#include <inttypes.h>

#include "generate/generator.h"
#include "graph/node.h"

void wf_start_line(wf_generator *out, const char *format, ...) {
    wf_print(out, &out->body, "%*s", 4 * out->indent, "");
    va_list arguments;
    va_start(arguments, format);
    wf_print_list(out, &out->body, format, arguments);
    va_end(arguments);
}

void wf_close_block(wf_generator *out) {
    out->indent--;
    wf_start_line(out, "}\n");
}

/* ---- One step ---- */

static weft_status copy(const weft_compute_context *context, const weft_tensor *to,
                        const weft_tensor *from) {
    wf_emit_copy(context->stream, to, from);
    return WEFT_OK;
}

static weft_status add(const weft_compute_context *context, const weft_tensor *sum,
                       const weft_tensor *a, const weft_tensor *b) {
    wf_emit_formula(context->stream, (wf_formula){.function = WF_FN_ADD}, sum, a, b);
    return WEFT_OK;
}

/* A kernel that serves every device writes C when it is given these. */
static const wf_primitives writing_primitives = {copy, add};

/* Lists the types and shapes of the first few tensors. Tokens are left out. */
static void describe_tensors(wf_generator *out, const weft_tensor *const *tensors, int count,
                             const char *separator) {
    enum { MOST_LISTED = 6 };
    for (int i = 0, listed = 0; i < count && listed <= MOST_LISTED; i++) {
        const weft_tensor *tensor = tensors[i];
        if (!tensor || (tensor->dtype == WEFT_U8 && wf_count(&tensor->shape) == 0))
            continue;
        wf_print(out, &out->body, "%s", listed ? ", " : separator);
        if (listed++ == MOST_LISTED)
            wf_print(out, &out->body, "...");
        else
            wf_print(out, &out->body, "%s %s", weft_dtype_name(tensor->dtype),
                     WF_SHAPE_TEXT(&tensor->shape));
    }
}

static void describe_step(wf_generator *out, const weft_compute_context *context) {
    const wf_node *node = context->node;
    wf_start_line(out, "/* %d. %s (%s)", ++out->step_number,
                  wf_escaped(out, wf_node_label(node).text), wf_escaped(out, node->op->name));
    describe_tensors(out, context->inputs, context->input_count, ": ");
    describe_tensors(out, context->outputs, node->op->output_count, " -> ");
    wf_print(out, &out->body, " */\n");
}

static void check_types(wf_generator *out, const weft_compute_context *context) {
    const wf_node *node = context->node;
    for (int i = 0; i < node->input_count + node->op->output_count; i++) {
        const weft_tensor *tensor = i >= node->input_count ? context->outputs[i - node->input_count]
                                    : wf_reads_input(node, i) ? context->inputs[i]
                                                              : NULL;
        if (tensor && wf_is_half(tensor->dtype))
            wf_refuse_step(out, "generated code cannot compute in %s: cast to f32",
                           weft_dtype_name(tensor->dtype));
    }
}

/* An op that does not state its operations counts one for each element that it gives, or for each
 * of its first input's if those are more. An update counts one for each element that it reads. */
static double operations_of(const weft_compute_context *context) {
    const wf_node *node = context->node;
    if (node->flops > 0 || (node->op->flags & (WF_OP_ANY_DEVICE | WF_OP_MOVES_ELEMENTS)))
        return node->flops;
    int64_t read = 0;
    for (int i = 0; i < (node->is_commit ? node->input_count : wf_min(node->input_count, 1)); i++)
        read += wf_reads_input(node, i) ? wf_count(&context->inputs[i]->shape) : 0;
    return (double)wf_max(read, context->outputs[0] ? wf_count(&context->outputs[0]->shape) : 0);
}

static void write_step(wf_generator *out, const wf_step *step, double calls) {
    weft_compute_context context = step->context;
    context.stream = out;
    context.primitives = &writing_primitives;
    const wf_node *node = context.node;
    const bool gives_first_value =
        step->kernel.launch && step->kernel.launch == wf_internals_of(node->op).before_trips;
    const wf_template *template = gives_first_value ? NULL : wf_template_of(node);
    const size_t start = out->body.count;
    describe_step(out, &context);
    const size_t described = out->body.count;
    check_types(out, &context);
    if (out->status)
        return;
    if (template)
        template->emit(out, &context);
    else if (step->kernel.launch) /* only an op that serves every device has one */
        (void)step->kernel.launch(&context);
    else
        wf_refuse_step(out, "%s",
                       node->op->flags & WF_OP_FROM_USER
                           ? "a user's op needs a decomposition to be generated as C"
                           : "this op cannot be generated as C");
    if (out->body.count == described) { /* it had nothing to do */
        out->body.items[out->body.count = start] = '\0';
        out->step_number--;
    }
    out->entry->operations += calls * operations_of(&context);
}

/* ---- Loops. This follows exec/loops/trips.c. ---- */

static void write_steps(wf_generator *out, int32_t begin, int32_t end, double calls);

static wf_counter *counter_of(wf_generator *out, const wf_body *body) {
    wf_counter *counter = &out->counters[body->depth];
    if (!counter->row) {
        counter->row = wf_new_identifier(out, &out->identifiers, "row");
        counter->trips_variable = wf_new_identifier(out, &out->identifiers, "trips");
        counter->first_variable = wf_new_identifier(out, &out->identifiers, "first");
    }
    return counter;
}

static const char *counter_type(const wf_body *body) {
    return body->most_trips < INT32_MAX ? "long" : "int64_t";
}

/* A count that only a run knows is held within 0 and the most trips. */
static void write_count(wf_generator *out, const wf_body *body, const wf_counter *counter) {
    wf_start_line(out, "%s %s;\n", counter_type(body), counter->trips);
    wf_start_line(out, "{\n");
    wf_start_line(out, "    const double %s = (double)*(", counter->first_variable);
    wf_print_address(out, &body->begin->inputs[WF_BEGIN_COUNT]->tensor);
    wf_print(out, &out->body, ");\n");
    wf_start_line(out, "    %s = %s >= %" PRId64 ".0 ? %" PRId64 " : %s > 0 ? (%s)%s : 0;\n",
                  counter->trips, counter->first_variable, body->most_trips, body->most_trips,
                  counter->first_variable, counter_type(body), counter->first_variable);
    wf_start_line(out, "}\n");
}

/* A replay runs a stretch of rows when the loop round it comes to that stretch. Its `trips` is the
 * end of the stretch. */
static void open_replay(wf_generator *out, const wf_body *replay, const wf_counter *counter) {
    const wf_counter *outer = &out->counters[replay->outer->depth];
    const char *first = counter->first_variable, *type = counter_type(replay);
    const int64_t stretch = replay->stretch;
    wf_start_line(out, "const %s %s = %s - %s %% %" PRId64 ";\n", type, first, outer->row,
                  outer->row, stretch);
    wf_start_line(out, "const %s %s = %s - %s < %" PRId64 " ? %s : %s + %" PRId64 ";\n", type,
                  counter->trips, outer->trips, first, stretch, outer->trips, first, stretch);
    wf_start_line(out, "if (%s == %s%s) {\n", outer->row,
                  replay->outer->is_reversed ? counter->trips : first,
                  replay->outer->is_reversed ? " - 1" : "");
    out->indent++;
}

// NOLINTNEXTLINE(misc-no-recursion): once for each level of loops, which is bounded
static void write_trips(wf_generator *out, const wf_loop_steps *loop, double calls) {
    const wf_body *body = loop->body;
    const wf_counter *counter = counter_of(out, body);
    const char *row = counter->row, *first = body->stretch ? counter->first_variable : "0";
    if (body->is_reversed)
        wf_start_line(out, "for (%s %s = %s - 1; %s >= %s; %s--) {\n", counter_type(body), row,
                      counter->trips, row, first, row);
    else
        wf_start_line(out, "for (%s %s = %s; %s < %s; %s++) {\n", counter_type(body), row, first,
                      row, counter->trips, row);
    out->indent++;
    write_steps(out, loop->first_repeated, loop->first_after_test, calls);
    const weft_value *condition = body->end->inputs[WF_END_CONDITION];
    if (condition) {
        wf_start_line(out, "if (!*(");
        wf_print_address(out, &condition->tensor);
        wf_print(out, &out->body, "))\n");
        wf_start_line(out, "    break;\n");
    }
    write_steps(out, loop->first_after_test, loop->exit, calls);
    wf_close_block(out);
}

// NOLINTNEXTLINE(misc-no-recursion): as above
static void write_loop(wf_generator *out, const wf_loop_steps *loop, double calls) {
    const wf_body *body = loop->body;
    wf_counter *counter = counter_of(out, body);
    const bool is_counted = body->begin->inputs[WF_BEGIN_COUNT];
    const bool has_variables = is_counted || body->stretch;
    counter->trips =
        has_variables ? counter->trips_variable : wf_format(out, "%" PRId64, body->most_trips);
    if (has_variables) {
        wf_start_line(out, "{\n");
        out->indent++;
    }
    if (body->stretch)
        open_replay(out, body, counter);
    else if (is_counted)
        write_count(out, body, counter);
    write_steps(out, loop->entry + 1, loop->first_repeated, calls);
    write_trips(out, loop, body->stretch ? calls : calls * (double)body->most_trips);
    if (body->stretch)
        wf_close_block(out);
    if (has_variables)
        wf_close_block(out);
}

// NOLINTNEXTLINE(misc-no-recursion): as above
static void write_steps(wf_generator *out, int32_t begin, int32_t end, double calls) {
    const wf_program *program = out->entry->program;
    for (int32_t i = begin; i < end && !out->status; i = wf_next_step(program, i)) {
        const wf_step *step = &program->steps[i];
        out->step = i;
        out->node = step->context.node;
        if (step->enters)
            write_loop(out, step->enters, calls);
        else if (step->context.node)
            write_step(out, step, calls);
        if (!step->enters)
            wf_write_early_updates(out);
    }
    out->node = NULL;
}

/* ---- The function ---- */

static void write_results(wf_generator *out, wf_entry *entry) {
    const wf_program *program = entry->program;
    for (size_t i = 0; i < entry->parameter_count; i++) {
        wf_parameter *parameter = &entry->parameters[i];
        if (!parameter->is_output)
            continue;
        const weft_tensor *result =
            &program->results[wf_port_of(program->plan, parameter->value) - program->plan->ports]
                 ->tensor;
        parameter->shape = result->shape;
        if (wf_count(&result->shape) == 0) {
            wf_start_line(out, "(void)%s;\n", parameter->name);
            continue;
        }
        wf_start_line(out, "if (%s)\n", parameter->name);
        wf_start_line(out, "    memcpy(%s, ", parameter->name);
        wf_print_address(out, result);
        wf_print(out, &out->body, ", %" PRId64 ");\n", wf_tensor_bytes(result));
    }
}

/* Statistics that one function saves and another reads are not there until the first has run. */
static const char *statistics_flag(wf_generator *out) {
    if (!out->has_statistics) {
        out->has_statistics = wf_add_storage(out, WF_IN_STRUCT, WEFT_BOOL, WEFT_SHAPE(1), NULL);
        if (out->has_statistics)
            out->has_statistics->name = wf_new_identifier(out, &out->identifiers, "has_statistics");
    }
    out->entry->uses_model = true;
    return out->has_statistics ? out->has_statistics->name : "";
}

static void write_body(wf_generator *out, wf_entry *entry) {
    if (entry->needs_statistics) {
        wf_start_line(out, "if (!model->%s[0])\n", statistics_flag(out));
        wf_start_line(out, "    return -1;\n");
    }
    write_steps(out, 0, entry->program->step_count, 1);
    if (entry->saves_statistics && wf_has_plan_in(out, WEFT_INFER_CACHED))
        wf_start_line(out, "model->%s[0] = 1;\n", statistics_flag(out));
    write_results(out, entry);
}

void wf_write_entry(wf_generator *out, wf_entry *entry) {
    const size_t first_storage = out->storages.count;
    out->entry = entry;
    out->step_number = 0;
    out->indent = 1;
    wf_place_entry(out, entry);
    if (out->status)
        return;
    write_body(out, entry);
    wf_text body = {0}, *to = &out->functions;
    wf_finish_body(out, first_storage, &body);
    wf_print(
        out, to,
        "\n/* Without `volatile`, compilers would keep many steps' addresses on the stack. */\n");
    wf_print_signature(out, to, entry, "volatile ");
    wf_print(out, to, " {\n%s", entry->uses_model ? "" : "    (void)model;\n");
    for (const wf_parameter *p = entry->parameters; p < entry->parameters + entry->parameter_count;
         p++)
        if (!p->is_output && !(p->storage && p->storage->is_used))
            wf_print(out, to, "    (void)%s;\n", p->name);
    wf_print(out, to, "%s    return 0;\n}\n", wf_characters(&body));
    wf_release_text(out, &body);
}
