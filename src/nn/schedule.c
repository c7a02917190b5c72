/* Learning rates: a schedule's options, and the calls that change a rate between runs. */
#include "base/options.h"
#include "exec/executor.h"
#include "nn/optimizer.h"

weft_status wf_read_schedule(const weft_schedule *given, wf_step_attributes *attributes) {
    weft_schedule schedule = WEFT_SCHEDULE_DEFAULTS;
    WF_TRY(WF_READ_OPTIONS(&schedule, given));
    WF_TRY(WF_CHECK_RANGE(schedule, kind, 0, WEFT_SCHEDULE_PLATEAU, "a weft_schedule_kind"));
    WF_TRY(WF_CHECK_NOT_NEGATIVE(schedule, warmup_steps));
    WF_TRY(WF_CHECK_AT_LEAST_ONE(schedule, period));
    WF_TRY(WF_CHECK_NOT_NEGATIVE(schedule, gamma));
    WF_TRY(WF_CHECK_RANGE(schedule, min_factor, 0, 1, "from 0 to 1"));
    WF_TRY(WF_CHECK_NOT_NEGATIVE(schedule, patience));
    WF_TRY(WF_CHECK_NOT_NEGATIVE(schedule, cooldown));
    WF_TRY(WF_CHECK_NOT_NEGATIVE(schedule, threshold));
    if (schedule.kind == WEFT_SCHEDULE_COSINE && schedule.total_steps <= schedule.warmup_steps)
        return wf_fail(WEFT_ERROR_ARGUMENT,
                       "a cosine schedule's total_steps, %lld, must exceed its warmup_steps, %lld",
                       (long long)schedule.total_steps, (long long)schedule.warmup_steps);
    attributes->schedule = schedule.kind;
    attributes->maximize = schedule.maximize != 0;
    attributes->warmup_steps = schedule.warmup_steps;
    attributes->total_steps = schedule.kind == WEFT_SCHEDULE_COSINE ? schedule.total_steps : 0;
    attributes->period = schedule.period;
    attributes->patience = schedule.patience;
    attributes->cooldown = schedule.cooldown;
    attributes->gamma = schedule.gamma;
    attributes->min_factor = schedule.min_factor;
    attributes->threshold = schedule.threshold;
    return WEFT_OK;
}

static weft_status check_update(const weft_executor *executor, const weft_value *update) {
    if (!executor)
        return wf_fail_null("executor");
    if (!update)
        return wf_fail_null_value(executor, "optimizer's update");
    if (update->node->op != &wf_optimizer_step_op && update->node->op != &wf_lazy_optimizer_step_op)
        return wf_fail(
            WEFT_ERROR_ARGUMENT,
            "%s (%s) is not the update of an optimizer that has a learning rate: give what "
            "weft_sgd, weft_adamw or the like returned, and no group or average of it",
            wf_node_label(update->node).text, update->node->op->name);
    return WEFT_OK;
}

/* A view of `data` in the type and shape of a variable. */
static weft_tensor view_for(const weft_value *variable, void *data) {
    return weft_tensor_view(data, wf_dtype_of(variable), *wf_shape_of(variable), 0);
}

/* Leaves `data` alone if the optimizer has no such variable. */
static weft_status read_control(weft_executor *executor, const weft_value *update, int input,
                                void *data) {
    const weft_value *variable = update->node->inputs[input];
    return variable ? weft_read_variable(executor, variable, view_for(variable, data)) : WEFT_OK;
}

static weft_status write_control(weft_executor *executor, const weft_value *update, int input,
                                 void *data) {
    const weft_value *variable = update->node->inputs[input];
    return weft_write_variable(executor, variable, view_for(variable, data));
}

weft_status weft_set_learning_rate(weft_executor *executor, const weft_value *update,
                                   double learning_rate) {
    WF_TRY(check_update(executor, update));
    WF_TRY(wf_check_option("learning_rate", learning_rate, 0, DBL_MAX, "finite and not negative"));
    return write_control(executor, update, WF_STEP_LEARNING_RATE, &learning_rate);
}

/* Lowers the rate's factor once more than `patience` reports in a row have failed to improve on the
 * best. `cost` is the metric, negated if higher is better. A NaN counts as no improvement. */
static void advance_plateau(const wf_step_attributes *schedule, double cost, wf_plateau *plateau) {
    const double margin = isinf(plateau->best) ? 0 : schedule->threshold * fabs(plateau->best);
    if (cost < plateau->best - margin) {
        plateau->best = cost;
        plateau->bad_reports = 0;
    } else {
        plateau->bad_reports++;
    }
    if (plateau->cooldown_left > 0) {
        plateau->cooldown_left--;
        plateau->bad_reports = 0;
    }
    if (plateau->bad_reports > (double)schedule->patience) {
        plateau->factor = fmax(plateau->factor * schedule->gamma, schedule->min_factor);
        plateau->cooldown_left = (double)schedule->cooldown;
        plateau->bad_reports = 0;
    }
}

weft_status weft_report_metric(weft_executor *executor, const weft_value *update, double metric) {
    WF_TRY(check_update(executor, update));
    const wf_step_attributes *schedule = update->node->attributes;
    if (!update->node->inputs[WF_STEP_PLATEAU])
        return wf_fail(WEFT_ERROR_ARGUMENT,
                       "only an optimizer with WEFT_SCHEDULE_PLATEAU takes a metric");
    wf_plateau plateau = {0};
    WF_TRY(read_control(executor, update, WF_STEP_PLATEAU, &plateau));
    advance_plateau(schedule, schedule->maximize ? -metric : metric, &plateau);
    return write_control(executor, update, WF_STEP_PLATEAU, &plateau);
}

weft_status weft_read_optimizer(weft_executor *executor, const weft_value *update,
                                weft_optimizer_state *state) {
    WF_TRY(check_update(executor, update));
    int64_t steps = 0;
    double rate = 0;
    float loss_scale = 1;
    wf_plateau plateau = {.factor = 1};
    WF_TRY(read_control(executor, update, WF_STEP_COUNT, &steps));
    WF_TRY(read_control(executor, update, WF_STEP_LEARNING_RATE, &rate));
    WF_TRY(read_control(executor, update, WF_STEP_LOSS_SCALE, &loss_scale));
    WF_TRY(read_control(executor, update, WF_STEP_PLATEAU, &plateau));
    const weft_optimizer_state known = {
        sizeof known, steps, wf_scheduled_rate(update->node->attributes, rate, steps, &plateau),
        loss_scale};
    return wf_write_sized(state, &known, sizeof known);
}
