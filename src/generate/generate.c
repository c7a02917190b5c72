/* weft_generate(): checking the request, naming what is public, and the order of the work. */
#include <stdio.h>
#include <string.h>

#include "base/options.h"
#include "base/text.h"
#include "generate/generator.h"
#include "graph/leaf.h"
#include "platform/c_locale.h"

/* What the caller gets is the first member. */
typedef struct owned_code {
    weft_code code;
    weft_allocator allocator;
} owned_code;

/* ---- Failures and memory ---- */

bool wf_goes_on(wf_generator *out, weft_status status) {
    out->status = out->status ? out->status : status;
    return !out->status;
}

void wf_refuse_step(wf_generator *out, const char *format, ...) {
    if (out->status)
        return;
    va_list arguments;
    va_start(arguments, format);
    wf_set_error_from_list(WEFT_ERROR_UNSUPPORTED, format, arguments);
    va_end(arguments);
    out->status = out->node ? wf_fail_at(out->node) : WEFT_ERROR_UNSUPPORTED;
}

void *wf_generator_allocate(wf_generator *out, size_t count, size_t item_size) {
    void *memory = out->status ? NULL : wf_region_allocate(&out->region, count, item_size);
    wf_goes_on(out, memory ? WEFT_OK : WEFT_ERROR_MEMORY);
    return memory;
}

void wf_remember(wf_generator *out, wf_name_map *map, const char *name, void *item) {
    if (!out->status)
        out->status = wf_name_map_put(map, out->region.allocator, name, item);
}

/* ---- Names ---- */

static void refuse(wf_generator *out, const char *reason, const char *name) {
    if (!out->status)
        out->status = wf_fail(WEFT_ERROR_ARGUMENT, "\"%s\" %s", name, reason);
}

static const char *add_public_name(wf_generator *out, const char *name) {
    if (wf_name_map_get(&out->public_names, name))
        refuse(out, "would name two things: give each function a name of its own", name);
    wf_take_identifier(out, &out->public_names, name);
    wf_take_identifier(out, &out->identifiers, name);
    return name;
}

/* Whether the headers that the source includes declare the word on some system, or have it as
 * their own name. */
static bool is_in_the_c_library(wf_generator *out, const char *word) {
    static const char others[][10] = {
        "bcopy",    "bzero",  "drem",    "ffs",    "finite",  "gamma",    "index",
        "isfinite", "isinf",  "isnan",   "j0",     "j1",      "jn",       "main",
        "memchr",   "memcmp", "memmove", "rindex", "signbit", "signgam",  "strlen",
        "y0",       "y1",     "yn",      "NULL",   "NAN",     "INFINITY", "math",
        "stdint",   "string", "assert",  "ctype",  "errno",   "features", "inttypes",
        "limits",   "signal", "std",     "stddef", "stdio",   "stdlib",   "time"};
    for (size_t i = 0; i < WF_LENGTH(others); i++)
        if (strcmp(word, others[i]) == 0)
            return true;
    const size_t last = strlen(word) - 1;
    return wf_is_math_function(word) ||
           (strchr("fl", word[last]) &&
            wf_is_math_function(wf_format(out, "%.*s", (int)last, word)));
}

/* The name goes into an #include, which has no escapes. */
static void name_model(wf_generator *out, const char *name) {
    static const char suffixes[][18] = {"init",   "reset",   "set_learning_rate", "save",
                                        "tensor", "tensors", "has_its_size"};
    for (const char *at = name; *at; at++)
        if ((unsigned char)*at < ' ' || strchr("\"'\\/?*\x7f", *at))
            refuse(out, "has a character that the name of a C file cannot have", name);
    out->file_name = name;
    out->name = add_public_name(out, wf_as_identifier(out, name, true));
    out->macro_prefix = wf_upper_case(out, out->name);
    if (!out->status && (wf_is_reserved_word(out->name) || is_in_the_c_library(out, out->name)))
        refuse(out, "is a name that C or C++ has taken: choose another", out->name);
    for (size_t i = 0; i < WF_LENGTH(suffixes); i++)
        add_public_name(out, wf_format(out, "%s_%s", out->name, suffixes[i]));
    wf_take_identifier(out, &out->identifiers, "model");
}

/* ---- The functions' parameters ---- */

static weft_status check_parameter(const wf_entry *entry, const weft_value *value, bool is_output) {
    if (!value || value->node->graph != entry->plan->executor->graph)
        return wf_fail(WEFT_ERROR_ARGUMENT, "a parameter of %s is NULL, or of another graph",
                       entry->name);
    const wf_port *port = wf_port_of(entry->plan, value);
    if (is_output ? !port || !port->is_output || value->is_update : value->node->op != &wf_input_op)
        wf_set_error(WEFT_ERROR_ARGUMENT, "it is not %s",
                     is_output ? "a tensor among the plan's outputs" : "an input");
    else if (!is_output && wf_name_map_get(&entry->inputs, value->name))
        wf_set_error(WEFT_ERROR_ARGUMENT, "it is listed twice as an input");
    else if (wf_is_half(wf_dtype_of(value)))
        wf_set_error(WEFT_ERROR_UNSUPPORTED, "generated code cannot take or give %s: cast to f32",
                     weft_dtype_name(wf_dtype_of(value)));
    else
        return WEFT_OK;
    return wf_fail_at(value->node);
}

/* `taken` has the names that this function's parameters must avoid. */
static void add_parameter(wf_generator *out, wf_entry *entry, wf_name_map *taken,
                          wf_parameter parameter) {
    const weft_value *value = parameter.value;
    if (out->status || !wf_goes_on(out, check_parameter(entry, value, parameter.is_output)) ||
        !value)
        return;
    const wf_port *port = wf_port_of(entry->plan, value);
    parameter.shape = port ? port->tensor.shape : *wf_shape_of(value);
    parameter.label = parameter.label ? parameter.label : value->name ? value->name : "output";
    parameter.name = wf_new_identifier(out, taken, parameter.label);
    wf_take_identifier(out, &out->identifiers, parameter.name);
    wf_parameter *added = &entry->parameters[entry->parameter_count++];
    *added = parameter;
    if (!parameter.is_output)
        wf_remember(out, &entry->inputs, value->name, added);
}

static void add_parameters(wf_generator *out, wf_entry *entry, const weft_code_function *given) {
    const weft_plan *plan = entry->plan;
    wf_name_map taken = {0};
    if ((given->input_names && !given->inputs.items) ||
        (given->output_names && !given->outputs.items)) {
        refuse(out, "has names for inputs or outputs that it does not list", entry->name);
        return;
    }
    wf_take_identifier(out, &taken, "model");
    for (size_t i = 0; i < given->inputs.count; i++)
        add_parameter(out, entry, &taken,
                      (wf_parameter){given->inputs.items[i],
                                     .label = given->input_names ? given->input_names[i] : NULL});
    for (const wf_port *port = plan->ports; port < plan->ports + plan->port_count; port++) {
        if (port->is_input && given->inputs.count == 0)
            add_parameter(out, entry, &taken, (wf_parameter){.value = port->value});
        else if (port->is_input && !wf_name_map_get(&entry->inputs, port->value->name))
            refuse(out, "is an input that the plan needs, so it must be listed", port->value->name);
    }
    const weft_values outputs = given->outputs.count ? given->outputs : plan->outputs;
    const char *const *names = given->output_names;
    for (size_t i = 0; i < outputs.count; i++)
        if (!outputs.items[i] || !outputs.items[i]->is_update)
            add_parameter(
                out, entry, &taken,
                (wf_parameter){outputs.items[i], names ? names[i] : NULL, .is_output = true});
    wf_name_map_release(&taken, out->region.allocator);
}

/* The caller's array has items of the size that its first one states. */
static weft_status read_function(const weft_code_function *functions, size_t index,
                                 weft_code_function *function) {
    *function = (weft_code_function)WEFT_CODE_FUNCTION_DEFAULTS;
    WF_TRY(wf_read_options(function, sizeof *function,
                           (const char *)functions + index * functions->size));
    if ((function->inputs.count && !function->inputs.items) ||
        (function->outputs.count && !function->outputs.items))
        return wf_fail(WEFT_ERROR_ARGUMENT, "a list of function %zu has a count but no items",
                       index);
    return wf_check_idle(function->plan);
}

static void add_entry(wf_generator *out, const weft_code_function *given) {
    const weft_plan *plan = given->plan;
    if (plan->executor != out->executor) {
        out->status = wf_fail(WEFT_ERROR_ARGUMENT, "the plans belong to different executors");
        return;
    }
    const char *name = given->name ? given->name : plan->mode == WEFT_TRAIN ? "train" : "run";
    wf_entry *entry = &out->entries[out->entry_count++];
    entry->plan = plan;
    entry->name =
        add_public_name(out, wf_format(out, "%s_%s", out->name, wf_as_identifier(out, name, true)));
    entry->parameters = wf_generator_allocate(
        out, given->inputs.count + given->outputs.count + plan->port_count + plan->outputs.count,
        sizeof *entry->parameters);
    add_parameters(out, entry, given);
}

/* ---- The whole ---- */

static void write_files(wf_generator *out, wf_text *header, wf_text *source) {
    wf_index_pieces(out);
    wf_compile_entries(out);
    const wf_storage *nothing = wf_add_storage(out, WF_IN_CALLER, WEFT_F32, WEFT_SHAPE(0), NULL);
    if (nothing)
        out->nothing = nothing->tensor;
    for (size_t i = 0; i < out->entry_count && !out->status; i++)
        wf_write_entry(out, &out->entries[i]);
    if (out->status)
        return;
    wf_lay_out_struct(out);
    wf_write_header(out, header);
    wf_write_source(out, source);
}

/* The result takes the texts over. The operations and the name follow it in its block. */
static weft_code *hand_over(const wf_generator *out, const char *header, const char *source) {
    const size_t name_bytes = strlen(out->file_name) + 1;
    owned_code *owned = wf_allocate(out->region.allocator,
                                    sizeof *owned + out->entry_count * sizeof(double) + name_bytes);
    if (!owned)
        return NULL;
    double *operations = (double *)(owned + 1);
    for (size_t i = 0; i < out->entry_count; i++)
        operations[i] = out->entries[i].operations;
    const char *name = memcpy(operations + out->entry_count, out->file_name, name_bytes);
    *owned = (owned_code){
        {name, header, source, out->flash_bytes, out->ram_bytes, WF_STACK_BYTES, operations},
        *out->region.allocator};
    return &owned->code;
}

static void release_generator(wf_generator *out) {
    const weft_allocator *allocator = out->region.allocator;
    wf_name_map *const maps[] = {&out->identifiers, &out->public_names, &out->pieces,
                                 &out->tables,      &out->instances,    &out->written,
                                 &out->variables};
    void *const lists[] = {(void *)out->storages.items,
                           (void *)out->members.items,
                           out->kernels.items,
                           out->functions.items,
                           out->body.items,
                           out->gaps.items};
    for (size_t i = 0; i < WF_LENGTH(maps); i++)
        wf_name_map_release(maps[i], allocator);
    for (size_t i = 0; i < WF_LENGTH(lists); i++)
        wf_release(allocator, lists[i]);
    for (size_t i = 0; i < out->entry_count; i++)
        wf_name_map_release(&out->entries[i].inputs, allocator);
    weft_executor_free(out->compiler);
    wf_region_release(&out->region);
}

static weft_code *generate(wf_generator *out, const char *name, const weft_code_function *functions,
                           size_t count) {
    name_model(out, name);
    out->entries = wf_generator_allocate(out, count, sizeof *out->entries);
    weft_code_function function;
    for (size_t i = 0; i < count && !out->status; i++)
        if (wf_goes_on(out, read_function(functions, i, &function)))
            add_entry(out, &function);
    wf_text header = {0}, source = {0};
    write_files(out, &header, &source);
    weft_code *code = out->status ? NULL : hand_over(out, header.items, source.items);
    if (!code) {
        wf_release_text(out, &header);
        wf_release_text(out, &source);
    }
    release_generator(out);
    return code;
}

weft_code *weft_generate(const char *name, const weft_code_function *functions, size_t count) {
    if (!functions || count == 0) {
        wf_set_error(WEFT_ERROR_ARGUMENT, "there are no functions to generate");
        return NULL;
    }
    weft_code_function first;
    if (read_function(functions, 0, &first) || wf_check_name(name))
        return NULL;
    void *locale = wf_enter_c_locale();
    if (!locale) {
        wf_set_error(WEFT_ERROR_MEMORY, "out of memory for the C locale");
        return NULL;
    }
    weft_executor *executor = first.plan->executor;
    wf_generator out = {.executor = executor, .region = {.allocator = &executor->allocator}};
    out.nothing = weft_tensor_view(&out, WEFT_F32, WEFT_SHAPE(0), 0);
    weft_code *code = generate(&out, name, functions, count);
    wf_leave_c_locale(locale);
    return code;
}

void weft_code_free(weft_code *code) {
    if (!code)
        return;
    const weft_allocator allocator = ((owned_code *)code)->allocator;
    wf_release(&allocator, (void *)code->header);
    wf_release(&allocator, (void *)code->source);
    wf_release(&allocator, code);
}
