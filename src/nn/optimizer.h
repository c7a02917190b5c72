/* What the optimizers share. optim.c describes each one, optimizer_parameters.c chooses what it
 * trains, optimizer.c builds its update, and schedule.c has the calls made between runs. */
#ifndef WF_NN_OPTIMIZER_H
#define WF_NN_OPTIMIZER_H

#include "graph/graph.h"
#include "ops/optimizer/optimizer.h"

typedef struct wf_optimizer {
    const weft_training_options *training; /* the caller's, unchecked */
    double learning_rate, weight_decay;
    wf_step_attributes attributes;        /* the algorithm's own; the rest are filled in */
    const char *moment_names[WF_MOMENTS]; /* NULL for those that it does not keep */
    double initial_second_moment;
    bool is_lazy;
} wf_optimizer;

weft_status wf_build_optimizer(weft_graph *graph, weft_value *loss, wf_optimizer *optimizer,
                               weft_value **update);

/* Checks the caller's `name` for an optimizer's state. If that is NULL, it becomes the first of
 * "stem", "stem_2" and so on that has no such `variable` in the current scope. `taken` counts those
 * that are known to have one. */
weft_status wf_name_optimizer(weft_graph *graph, wf_region *scratch, const char *stem,
                              const char *variable, int32_t *taken, const char **name);

/* The parameters to train. Each array has `count` items, one for each parameter. */
typedef struct wf_trained {
    size_t count;
    weft_value **parameters;
    weft_value **gradients; /* NULL unless the options give them */
    wf_parameter_setting *settings;
} wf_trained;

/* Checks the options' lists and groups, and leaves out the frozen parameters. */
weft_status wf_choose_parameters(weft_graph *graph, wf_region *scratch,
                                 const weft_training_options *training, double weight_decay,
                                 wf_trained *trained);

/* Fills in the gradients, and drops the parameters that the loss does not depend on. */
weft_status wf_differentiate_trained(weft_graph *graph, weft_value *loss, wf_trained *trained);

/* Checks the caller's schedule, which may be NULL, and stores it in `attributes`. */
weft_status wf_read_schedule(const weft_schedule *given, wf_step_attributes *attributes);

/* Refuses NaN, and a number outside [low, high]. The message gives `range`. */
WF_INLINE weft_status wf_check_option(const char *name, double number, double low, double high,
                                      const char *range) {
    if (!(number >= low && number <= high))
        return wf_fail(WEFT_ERROR_ARGUMENT, "%s must be %s, not %g", name, range, number);
    return WEFT_OK;
}

/* These name the field in their message. */
#define WF_CHECK_RANGE(options, field, low, high, range)                                           \
    wf_check_option(#field, (double)(options).field, (low), (high), (range))
#define WF_CHECK_NOT_NEGATIVE(options, field)                                                      \
    WF_CHECK_RANGE(options, field, 0, DBL_MAX, "finite and not negative")
#define WF_CHECK_AT_LEAST_ONE(options, field)                                                      \
    WF_CHECK_RANGE(options, field, 1, DBL_MAX, "finite and at least 1")

#endif
