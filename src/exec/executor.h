/* The executor as the library sees it. Its state is the memory that its plans share: variables and
 * saved statistics. At any time the state has any number of readers, or one writer. */
#ifndef WF_EXEC_EXECUTOR_H
#define WF_EXEC_EXECUTOR_H

#include "cpu/pool.h"
#include "exec/slot.h"
#include "platform/mapping.h"
#include "platform/threads.h"

/* The two kinds of writer: a call such as a load, and a run of a plan that updates variables. */
enum { WF_WRITING_CALL = -1, WF_WRITING_RUN = -2 };

struct weft_executor {
    const weft_graph *graph;
    weft_allocator allocator;
    uint64_t seed;
    wf_device *device;
    char device_note[256]; /* why "auto" chose this device */
    wf_isa isa;
    int threads;
    wf_pool *pool;

    atomic_int users; /* of the state: a count of readers, or one of the writers above */
    uint64_t writers; /* how many have had the state so far */
    atomic_bool faulted;
    atomic_bool is_half_updated; /* this process was forked in the middle of a run's updates */
    bool records_runs;           /* on a device that can replay them */

    wf_mutex mutex; /* guards the two lists, and giving a variable its first value */
    wf_slots state;
    weft_plan *plans;
    wf_watcher watcher;
    WF_LIST(wf_mapping) mappings; /* the files that variables lie in, which only a writer adds to */

    /* Guards derived and published weights: see the folder serving. It is taken before `mutex`. */
    wf_mutex weights_mutex;
    wf_name_map derived;
    wf_slot recipe_workspace;
    struct wf_subscriber *subscribers;
    _Atomic(struct wf_edition *) latest_edition;
};

weft_status wf_open_device(weft_executor *executor, const weft_executor_options *options);

/* The CPU as a device, which borrows the allocator, and its copy and add. */
wf_device *wf_open_cpu(const weft_allocator *allocator);
extern const wf_primitives wf_cpu_primitives;

/* For a NULL value: the graph's error if it has one, since a builder then gave the NULL. Otherwise
 * it came from weft_find(), say, and an older message would mislead. */
weft_status wf_fail_null_value(const weft_executor *executor, const char *what);

/* The error of an executor that `is_half_updated`. */
weft_status wf_fail_half_updated(void);

/* Access to the executor's state. It never waits: a conflict is WEFT_ERROR_BUSY. */
weft_status wf_acquire_state(weft_executor *executor, bool writes);
weft_status wf_acquire_state_as(weft_executor *executor, int writer); /* 0 for a reader */
weft_status wf_upgrade_to_writer(weft_executor *executor); /* for a run that is reading */
void wf_release_state(weft_executor *executor, bool writes);

/* wf_slot_named() on the executor's state, from any thread. */
wf_slot *wf_state_slot(weft_executor *executor, const char *name, weft_role role);

/* Called when an attempt has been undone. A name that is declared again must start afresh. */
void wf_drop_undone_state(weft_executor *executor);

/* Gives a variable of the user's graph its first value, unless it has one. Its memory may be
 * borrowed: see graph/variables/first_value.h. */
weft_status wf_materialize(weft_executor *executor, wf_slot *slot, const weft_value *variable);

/* The same, and gives it memory of its own. The caller is the state's writer. */
weft_status wf_make_writable(weft_executor *executor, wf_slot *slot, const weft_value *variable);

/* Call it, as the state's writer, before a variable changes in any way. Its packed weights get
 * memory of their own, so that no later run has to allocate when it derives them again. */
weft_status wf_own_packed_weights(weft_executor *executor, wf_slot *slot);

/* Whether the variable exists only as the graph's packed first value. wf_materialize() would then
 * make a copy that stays, which weft_read_variable() does not. */
bool wf_is_only_packed(const wf_slot *slot, const weft_value *variable);

/* Checks a caller's tensor, which may be in host memory or on the executor's device. */
weft_status wf_check_transfer(const weft_executor *executor, const weft_tensor *tensor);

/* Checks that a caller's tensor has the type of `expected`, and a shape that it allows. */
weft_status wf_check_fits(const weft_tensor *tensor, const weft_tensor *expected);

/* Between a checked tensor of the caller's and dense device memory. `queue` may be NULL. */
weft_status wf_copy_in(wf_device *device, wf_queue *queue, void *to, const weft_tensor *from);
weft_status wf_copy_out(wf_device *device, const weft_tensor *to, const void *from);

#endif
