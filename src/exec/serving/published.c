/* Invariants:
 *
 * 1. executor->latest_edition has every weight of every subscriber, all from one state of the
 *    variables. Older editions follow it in a list. Nothing in an edition changes but that link.
 * 2. A weight that did not change between two editions is one block of memory, which both share.
 * 3. A subscriber announces the edition that it wants, and then checks that this is still the
 *    latest. A publisher replaces the latest, and then frees those that nobody has announced. All
 *    four accesses are sequentially consistent, so no edition is freed while a run reads it.
 * 4. All else here is guarded by weights_mutex, which a subscriber's run never takes. */
#include "exec/serving/published.h"

#include <string.h>

#include "base/random.h"
#include "exec/serving/derived.h"

typedef struct block {
    int64_t editions; /* that share it */
    uint64_t version; /* of the variable, or the sum of the versions that it was derived from */
    _Alignas(WF_ALIGNMENT) char elements[];
} block;

typedef struct entry {
    wf_weight weight;
    block *block; /* NULL in an empty entry */
} entry;

struct wf_edition {
    wf_edition *older;
    uint64_t number; /* counts from 1 */
    size_t mask;
    entry entries[]; /* a hash table, by the address of the slot */
};

static size_t position_of(const wf_edition *edition, const wf_slot *slot) {
    size_t at = wf_scramble((uintptr_t)slot) & edition->mask;
    while (edition->entries[at].block && edition->entries[at].weight.slot != slot)
        at = (at + 1) & edition->mask;
    return at;
}

static block *block_of(const wf_edition *edition, const wf_slot *slot) {
    return edition ? edition->entries[position_of(edition, slot)].block : NULL;
}

size_t wf_weight_bytes(const wf_weight *weight) {
    const weft_value *value =
        weight->variable ? weight->variable : wf_derived_of(weight->slot)->recipe.result;
    return (size_t)wf_tensor_bytes(&value->tensor);
}

/* ---- A subscriber's run ---- */

static const wf_edition *take_latest(const weft_executor *executor, wf_subscriber *subscriber) {
    const wf_edition *announced = atomic_load_explicit(&subscriber->edition, memory_order_relaxed);
    for (const wf_edition *latest; (latest = executor->latest_edition) != announced;)
        subscriber->edition = announced = latest;
    return announced;
}

void wf_place_published(wf_program *program, wf_subscriber *subscriber) {
    const wf_edition *edition = take_latest(program->plan->executor, subscriber);
    if (program->versions == edition->number)
        return;
    program->versions = edition->number;
    program->steady_runs = 0;
    for (size_t i = 0; i < program->externals.count; i++) {
        const wf_external *external = &program->externals.items[i];
        if (wf_is_weight(external))
            external->value->tensor.data = block_of(edition, external->slot)->elements;
    }
}

/* ---- Freeing editions ---- */

static void free_edition(weft_executor *executor, wf_edition *edition) {
    for (const entry *each = edition->entries; each <= edition->entries + edition->mask; each++) {
        if (!each->block)
            continue;
        if (--each->block->editions == 0)
            wf_release(&executor->allocator, each->block);
        if (!each->weight.variable)
            wf_release_derived(executor, wf_derived_of(each->weight.slot));
    }
    wf_release(&executor->allocator, edition);
}

static bool is_announced(const weft_executor *executor, const wf_edition *edition) {
    for (const wf_subscriber *each = executor->subscribers; each; each = each->next)
        if (each->edition == edition)
            return true;
    return false;
}

static void free_unread_editions(weft_executor *executor) {
    wf_edition *latest = executor->latest_edition;
    if (!latest)
        return;
    for (wf_edition **link = &latest->older; *link;) {
        wf_edition *edition = *link;
        if (is_announced(executor, edition)) {
            link = &edition->older;
        } else {
            *link = edition->older;
            free_edition(executor, edition);
        }
    }
    if (!executor->subscribers) {
        executor->latest_edition = NULL;
        free_edition(executor, latest);
    }
}

/* ---- Making an edition ---- */

typedef struct publisher {
    weft_executor *executor;
    const wf_edition *latest;
    wf_edition *next;
    bool reads_variables; /* or else takes them from the latest edition */
} publisher;

static block *new_block(const publisher *p, const wf_weight *weight, uint64_t version) {
    block *added = wf_allocate(&p->executor->allocator, sizeof *added + wf_weight_bytes(weight));
    if (added)
        *added = (block){.version = version};
    return added;
}

static block *block_of_variable(const publisher *p, const wf_weight *weight) {
    const wf_slot *slot = weight->slot;
    block *old = block_of(p->latest, slot);
    if (old && (!p->reads_variables || old->version == slot->version))
        return old;
    if (wf_materialize(p->executor, weight->slot, weight->variable))
        return NULL;
    block *copy = new_block(p, weight, slot->version);
    if (copy)
        memcpy(copy->elements, slot->tensor.data, wf_weight_bytes(weight));
    return copy;
}

static weft_status follow_recipe(const weft_executor *executor, const wf_recipe *recipe,
                                 void *result) {
    const size_t scratch_bytes = wf_granted_scratch(recipe->scratch_bytes);
    char *memory = wf_allocate(&executor->allocator, scratch_bytes + recipe->workspace_bytes);
    if (!memory)
        return WEFT_ERROR_MEMORY;
    const wf_cpu cpu = {.isa = executor->isa,
                        .threads = executor->threads,
                        .pool = executor->pool,
                        .scratch = memory,
                        .scratch_bytes = scratch_bytes};
    const weft_status status = wf_follow_recipe(recipe, &cpu, memory + scratch_bytes, result);
    wf_release(&executor->allocator, memory);
    return status;
}

static block *block_of_derived(const publisher *p, const wf_weight *weight) {
    const wf_recipe *recipe = &wf_derived_of(weight->slot)->recipe;
    uint64_t versions = 0;
    for (wf_ingredient *each = recipe->first; each; each = each->next) {
        if (each->slot) {
            block *variable = block_of(p->next, each->slot);
            each->value.tensor.data = variable->elements;
            versions += variable->version;
        }
    }
    block *old = block_of(p->latest, weight->slot);
    if (old && old->version == versions)
        return old;
    block *made = new_block(p, weight, versions);
    if (made && follow_recipe(p->executor, recipe, made->elements)) {
        wf_release(&p->executor->allocator, made);
        return NULL;
    }
    return made;
}

static weft_status add_weight(const publisher *p, const wf_weight *weight) {
    entry *place = &p->next->entries[position_of(p->next, weight->slot)];
    if (place->block)
        return WEFT_OK;
    *place = (entry){*weight,
                     weight->variable ? block_of_variable(p, weight) : block_of_derived(p, weight)};
    if (!place->block)
        return weft_last_status();
    place->block->editions++;
    if (!weight->variable)
        wf_derived_of(weight->slot)->users++;
    return WEFT_OK;
}

static weft_status add_weights(const publisher *p, bool are_variables) {
    for (const wf_subscriber *each = p->executor->subscribers; each; each = each->next)
        for (size_t i = 0; i < each->weights.count; i++)
            if ((each->weights.items[i].variable != NULL) == are_variables)
                WF_TRY(add_weight(p, &each->weights.items[i]));
    return WEFT_OK;
}

/* The executor's state is held only while the variables are copied. Packing reads the copies, so a
 * writer may go on meanwhile. */
static weft_status fill_edition(const publisher *p) {
    if (p->reads_variables)
        WF_TRY(wf_acquire_state(p->executor, false));
    const weft_status status = add_weights(p, true);
    if (p->reads_variables)
        wf_release_state(p->executor, false);
    return status ? status : add_weights(p, false);
}

static wf_edition *new_edition(const weft_executor *executor) {
    size_t weights = 0, capacity = 1;
    for (const wf_subscriber *each = executor->subscribers; each; each = each->next)
        weights += each->weights.count;
    while (capacity <= 2 * weights)
        capacity *= 2;
    wf_edition *edition =
        wf_allocate_zeroed(&executor->allocator, 1, sizeof *edition + capacity * sizeof(entry));
    if (!edition)
        return NULL;
    edition->older = executor->latest_edition;
    edition->number = edition->older ? edition->older->number + 1 : 1;
    edition->mask = capacity - 1;
    return edition;
}

static weft_status publish(weft_executor *executor, bool reads_variables) {
    const publisher p = {executor, executor->latest_edition, new_edition(executor),
                         reads_variables};
    if (!p.next)
        return WEFT_ERROR_MEMORY;
    const weft_status status = fill_edition(&p);
    if (status)
        free_edition(executor, p.next);
    else
        executor->latest_edition = p.next;
    free_unread_editions(executor);
    return status;
}

weft_status weft_publish(weft_executor *executor) {
    if (!executor)
        return wf_fail_null("executor");
    wf_lock(&executor->weights_mutex);
    const weft_status status = executor->subscribers ? publish(executor, true) : WEFT_OK;
    wf_unlock(&executor->weights_mutex);
    return status;
}

/* ---- Subscribers ---- */

weft_status wf_subscribe(weft_executor *executor, wf_subscriber *subscriber) {
    wf_lock(&executor->weights_mutex);
    bool lacks_variable = false;
    for (size_t i = 0; i < subscriber->weights.count; i++) {
        const wf_weight *weight = &subscriber->weights.items[i];
        lacks_variable |= weight->variable && !block_of(executor->latest_edition, weight->slot);
    }
    subscriber->next = executor->subscribers;
    executor->subscribers = subscriber;
    const weft_status status = publish(executor, lacks_variable);
    if (status)
        executor->subscribers = subscriber->next;
    wf_unlock(&executor->weights_mutex);
    return status;
}

void wf_unsubscribe(weft_executor *executor, const wf_subscriber *subscriber) {
    wf_lock(&executor->weights_mutex);
    wf_subscriber **link = &executor->subscribers;
    while (*link != subscriber)
        link = &(*link)->next;
    *link = subscriber->next;
    free_unread_editions(executor);
    wf_unlock(&executor->weights_mutex);
}
