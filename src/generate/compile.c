/* Compiling plans for the generator. It has an executor of its own, whose device claims a kernel
 * for just those nodes that have a template. So binding decomposes all others, and the rewrites
 * that serve only the CPU's kernels do not apply. Nothing is ever run on that device. */
#include <string.h>

#include "exec/cuts/cuts.h"
#include "generate/generator.h"
#include "ops/elementwise/elementwise.h"

const wf_template *wf_template_of(const wf_node *node) {
    if (node->op->flags & WF_OP_FROM_USER)
        return NULL;
    const char *name = wf_is_elementwise(node) ? "elementwise_chain" : node->op->name;
    for (const wf_template *const *list = wf_template_lists; *list; list++)
        for (const wf_template *each = *list; each->op; each++)
            if (strcmp(each->op, name) == 0 && (!each->accepts || each->accepts(node)))
                return each;
    return NULL;
}

static bool has_kernel(const wf_device *device, const wf_node *node) {
    (void)device;
    return wf_template_of(node) != NULL;
}

/* A step with no template is not refused yet, since its result may turn out to be a constant. */
static weft_status choose_kernel(wf_device *device, const weft_compute_context *context,
                                 wf_kernel *kernel) {
    (void)device;
    (void)context;
    (void)kernel;
    return WEFT_OK;
}

/* Constants are computed with the baseline kernels, so that they do not depend on the processor. */
static weft_status open_compiler(wf_generator *out) {
    weft_executor_options options = WEFT_EXECUTOR_DEFAULTS;
    options.isa = wf_isa_name(WF_ISA_BASELINE);
    options.allocator = &out->executor->allocator;
    options.seed = out->executor->seed;
    options.threads = 1;
    out->compiler = weft_executor_new(out->executor->graph, &options);
    if (!out->compiler)
        return weft_last_status();
    wf_device *device = out->compiler->device;
    out->device_functions = *device->functions;
    out->device_functions.has_kernel = has_kernel;
    out->device_functions.choose_kernel = choose_kernel;
    *device = (wf_device){.functions = &out->device_functions,
                          .primitives = device->primitives,
                          .id = {(weft_device_kind)(WEFT_DEVICE_CUDA + 1), 0}, /* no CPU, no GPU */
                          .stream_count = 1,
                          .alignment = WF_VECTOR_BYTES,
                          .routines = WF_NO_ROUTINES};
    return WEFT_OK;
}

static weft_status give_shapes(weft_plan *plan, const weft_plan *original) {
    for (const wf_port *port = original->ports; port < original->ports + original->port_count;
         port++) {
        if (port->is_input && !port->has_shape)
            return wf_fail(WEFT_ERROR_STATE,
                           "input %s has no shape yet: feed it, or call weft_feed_shape",
                           port->value->name);
        if (port->is_input)
            WF_TRY(weft_feed_shape(plan, port->value, port->tensor.shape));
    }
    return WEFT_OK;
}

/* Every input has a shape and none has elements, so only a wish for those is WEFT_ERROR_STATE. */
static weft_status refuse_shape_from_data(void) {
    wf_fail_within("generated code cannot have a shape that depends on data");
    char message[WF_MESSAGE_BYTES];
    memcpy(message, weft_last_error(), strlen(weft_last_error()) + 1);
    char *unfed = strstr(message, " has not been fed");
    if (unfed)
        *unfed = '\0';
    return wf_fail(WEFT_ERROR_UNSUPPORTED, "%s", message);
}

bool wf_has_plan_in(const wf_generator *out, weft_mode mode) {
    bool has = false;
    for (size_t i = 0; i < out->entry_count; i++)
        has |= out->entries[i].plan->mode == mode;
    return has;
}

/* A norm whose statistics change would be folded into a copy of the weights in every call. */
static weft_status compile(wf_generator *out, wf_entry *entry) {
    const weft_plan *original = entry->plan;
    if (original->collective)
        return wf_fail(WEFT_ERROR_UNSUPPORTED,
                       "op %s needs other processes, so it cannot be generated",
                       original->collective->name);
    weft_plan_options options = original->options;
    if (wf_has_plan_in(out, WEFT_TRAIN))
        options.disabled_rewrites |= WEFT_REWRITE_NORM_INTO_CONV;
    options.guard_buffers = 0;
    options.profile = options.check_finite = 0;
    weft_plan *plan = weft_compile(out->compiler, original->mode, original->outputs, &options);
    if (!plan)
        return weft_last_status();
    WF_TRY(give_shapes(plan, original));
    const weft_status status = wf_choose_program(plan);
    if (plan->stages)
        return wf_fail_for_cuts(plan, "be generated as C");
    entry->program = plan->current;
    return status == WEFT_ERROR_STATE ? refuse_shape_from_data() : status;
}

static void note_writes(wf_generator *out, wf_entry *entry) {
    for (size_t i = 0; i < entry->program->externals.count; i++) {
        const wf_external *external = &entry->program->externals.items[i];
        if (external->kind != WF_STATE || !external->is_written)
            continue;
        if (!wf_name_map_get(&out->written, external->slot->name))
            wf_remember(out, &out->written, external->slot->name, external->slot);
        out->trains |= external->slot->role == WEFT_PARAMETER;
    }
}

void wf_compile_entries(wf_generator *out) {
    if (!out->status)
        wf_goes_on(out, open_compiler(out));
    for (size_t i = 0; i < out->entry_count && !out->status; i++)
        if (wf_goes_on(out, compile(out, &out->entries[i])))
            note_writes(out, &out->entries[i]);
}
