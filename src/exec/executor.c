/* An executor's life, and access to its state. */
#include "exec/executor.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/options.h"
#include "platform/cores.h"

static weft_status choose_threads(int64_t requested, int *threads) {
    const char *setting = requested ? NULL : getenv("WEFT_THREADS");
    if (setting && *setting) {
        char *end;
        requested = strtoll(setting, &end, 10);
        if (*end)
            return wf_fail(WEFT_ERROR_ARGUMENT, "WEFT_THREADS is \"%s\", not a number", setting);
    }
    if (requested < 0 || requested > WF_MAX_THREADS)
        return wf_fail(WEFT_ERROR_ARGUMENT, "%" PRId64 " threads is outside 0 to %d", requested,
                       WF_MAX_THREADS);
    if (!wf_has_threads()) /* the results are the same with one */
        requested = 1;
    *threads = (int)(requested ? requested : wf_min(wf_usable_cpus(), WF_MAX_THREADS));
    return WEFT_OK;
}

static weft_status start(weft_executor *executor, const weft_executor_options *options) {
    WF_TRY(wf_choose_isa(options->isa, &executor->isa));
    WF_TRY(choose_threads(options->threads, &executor->threads));
    WF_TRY(wf_open_device(executor, options));
    if (executor->threads == 1)
        return WEFT_OK;
    executor->pool = wf_pool_new(&executor->allocator, executor->threads);
    return executor->pool ? WEFT_OK : WEFT_ERROR_MEMORY;
}

weft_executor *weft_executor_new(const weft_graph *graph, const weft_executor_options *given) {
    weft_executor_options options = WEFT_EXECUTOR_DEFAULTS;
    weft_allocator allocator;
    if (weft_graph_status(graph) || WF_READ_OPTIONS(&options, given) ||
        wf_choose_allocator(&allocator, options.allocator, &graph->allocator))
        return NULL;
    weft_executor *executor = wf_allocate(&allocator, sizeof *executor);
    if (!executor)
        return NULL;
    *executor =
        (weft_executor){.graph = graph,
                        .allocator = allocator,
                        .seed = options.seed,
                        .watcher = {.after_undo = wf_drop_undone_state, .executor = executor},
                        .state = {.region = {.allocator = &executor->allocator}}};
    if (start(executor, &options)) {
        weft_executor_free(executor);
        return NULL;
    }
    return executor;
}

void weft_executor_free(weft_executor *executor) {
    if (!executor)
        return;
    wf_stop_watching(executor->graph, &executor->watcher);
    while (executor->plans)
        weft_plan_free(executor->plans);
    wf_release_slots(executor->device, &executor->state);
    for (size_t i = 0; i < executor->mappings.count; i++)
        wf_unmap_file(executor->mappings.items[i]);
    wf_release(&executor->allocator, executor->mappings.items);
    if (executor->device)
        executor->device->functions->close(executor->device);
    wf_pool_free(executor->pool);
    const weft_allocator allocator = executor->allocator;
    wf_release(&allocator, executor);
}

const weft_graph *weft_executor_graph(const weft_executor *executor) {
    return executor ? executor->graph : NULL;
}

weft_device weft_executor_device(const weft_executor *executor) {
    return executor ? executor->device->id : (weft_device){WEFT_DEVICE_CPU, 0};
}

const char *weft_executor_isa(const weft_executor *executor) {
    return executor ? wf_isa_name(executor->isa) : "";
}

int weft_executor_threads(const weft_executor *executor) {
    return executor ? executor->threads : 0;
}

weft_status wf_fail_null_value(const weft_executor *executor, const char *what) {
    WF_TRY(weft_graph_status(executor->graph));
    return wf_fail(WEFT_ERROR_ARGUMENT, "the %s is NULL", what);
}

weft_status wf_fail_half_updated(void) {
    return wf_fail(WEFT_ERROR_STATE,
                   "this process was forked while a started run was changing state, so free this "
                   "executor: call weft_wait before fork");
}

static weft_status fail_busy(int users) {
    return wf_fail(WEFT_ERROR_BUSY, "the executor is busy: another call is %s its state",
                   users < 0 ? "writing" : "reading");
}

weft_status wf_acquire_state_as(weft_executor *executor, int writer) {
    if (executor->faulted)
        return wf_fail(WEFT_ERROR_DEVICE, "the device has faulted: free this executor");
    if (executor->is_half_updated)
        return wf_fail_half_updated();
    int users = atomic_load(&executor->users);
    do {
        if (users < 0 || (writer && users > 0))
            return fail_busy(users);
    } while (!atomic_compare_exchange_weak(&executor->users, &users, writer ? writer : users + 1));
    if (writer)
        executor->writers++;
    return WEFT_OK;
}

weft_status wf_acquire_state(weft_executor *executor, bool writes) {
    return wf_acquire_state_as(executor, writes ? WF_WRITING_CALL : 0);
}

weft_status wf_upgrade_to_writer(weft_executor *executor) {
    int users = 1;
    if (!atomic_compare_exchange_strong(&executor->users, &users, WF_WRITING_RUN))
        return fail_busy(users);
    executor->writers++;
    return WEFT_OK;
}

void wf_release_state(weft_executor *executor, bool writes) {
    if (writes)
        atomic_store_explicit(&executor->users, 0, memory_order_release);
    else
        atomic_fetch_sub(&executor->users, 1);
}

wf_slot *wf_state_slot(weft_executor *executor, const char *name, weft_role role) {
    wf_lock(&executor->mutex);
    wf_watch_attempts(executor->graph, &executor->watcher);
    const size_t earlier = executor->state.all.count;
    wf_slot *slot = wf_slot_named(&executor->state, name, role);
    if (executor->state.all.count > earlier)
        executor->state.all.items[earlier]->nodes_at_birth = executor->graph->nodes.count;
    wf_unlock(&executor->mutex);
    return slot;
}
