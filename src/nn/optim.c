/* Checks each optimizer's options and turns them into a wf_optimizer. The moments, which are the
 * running averages that an optimizer keeps for each parameter, have PyTorch's names. */
#include "base/options.h"
#include "nn/optimizer.h"

#define CHECK_BELOW_ONE(options, field)                                                            \
    WF_CHECK_RANGE(options, field, 0, 1 - DBL_EPSILON / 2, "at least 0 and below 1")
#define CHECK_RESERVED(options) WF_CHECK_RANGE(options, reserved, 0, 0, "zero")

/* The fields that every optimizer's options have. */
#define COMMON_FIELDS(options)                                                                     \
    .training = (options).training, .learning_rate = (options).learning_rate,                      \
    .weight_decay = (options).weight_decay

static weft_status describe_sgd(const void *given, wf_optimizer *optimizer) {
    weft_sgd_options options = WEFT_SGD_DEFAULTS;
    WF_TRY(WF_READ_OPTIONS(&options, given));
    WF_TRY(WF_CHECK_NOT_NEGATIVE(options, momentum));
    WF_TRY(WF_CHECK_NOT_NEGATIVE(options, dampening));
    WF_TRY(CHECK_RESERVED(options));
    if (options.nesterov && (options.momentum == 0 || options.dampening != 0))
        return wf_fail(WEFT_ERROR_ARGUMENT, "nesterov needs momentum, and no dampening");
    *optimizer = (wf_optimizer){
        COMMON_FIELDS(options),
        .attributes = {.algorithm = WF_SGD,
                       .beta1 = options.momentum,
                       .dampening = options.dampening,
                       .nesterov = options.nesterov != 0},
        .moment_names = {options.momentum > 0 ? "momentum_buffer" : NULL},
    };
    return WEFT_OK;
}

static weft_status describe_like_adam(wf_algorithm algorithm, weft_adam_options options,
                                      wf_optimizer *optimizer) {
    WF_TRY(CHECK_BELOW_ONE(options, beta1));
    WF_TRY(CHECK_BELOW_ONE(options, beta2));
    WF_TRY(CHECK_RESERVED(options));
    *optimizer = (wf_optimizer){
        COMMON_FIELDS(options),
        .attributes = {.algorithm = algorithm,
                       .beta1 = options.beta1,
                       .beta2 = options.beta2,
                       .epsilon = options.epsilon},
        .moment_names = {"exp_avg", "exp_avg_sq", options.amsgrad ? "max_exp_avg_sq" : NULL},
        .is_lazy = options.lazy != 0,
    };
    return WEFT_OK;
}

static weft_status describe_adam(const void *given, wf_optimizer *optimizer) {
    weft_adam_options options = WEFT_ADAM_DEFAULTS;
    WF_TRY(WF_READ_OPTIONS(&options, given));
    return describe_like_adam(WF_ADAM, options, optimizer);
}

static weft_status describe_adamw(const void *given, wf_optimizer *optimizer) {
    weft_adamw_options options = WEFT_ADAMW_DEFAULTS;
    WF_TRY(WF_READ_OPTIONS(&options, given));
    return describe_like_adam(WF_ADAMW, options, optimizer);
}

static weft_status describe_lamb(const void *given, wf_optimizer *optimizer) {
    weft_lamb_options options = WEFT_LAMB_DEFAULTS;
    WF_TRY(WF_READ_OPTIONS(&options, given));
    const weft_adam_options adam = {COMMON_FIELDS(options), .beta1 = options.beta1,
                                    .beta2 = options.beta2, .epsilon = options.epsilon};
    return describe_like_adam(WF_LAMB, adam, optimizer);
}

static weft_status describe_adagrad(const void *given, wf_optimizer *optimizer) {
    weft_adagrad_options options = WEFT_ADAGRAD_DEFAULTS;
    WF_TRY(WF_READ_OPTIONS(&options, given));
    WF_TRY(WF_CHECK_NOT_NEGATIVE(options, learning_rate_decay));
    WF_TRY(WF_CHECK_NOT_NEGATIVE(options, initial_accumulator));
    *optimizer = (wf_optimizer){
        COMMON_FIELDS(options),
        .attributes = {.algorithm = WF_ADAGRAD,
                       .epsilon = options.epsilon,
                       .learning_rate_decay = options.learning_rate_decay},
        .moment_names = {NULL, "sum"},
        .initial_second_moment = options.initial_accumulator,
        .is_lazy = options.lazy != 0,
    };
    return WEFT_OK;
}

static weft_status describe_rmsprop(const void *given, wf_optimizer *optimizer) {
    weft_rmsprop_options options = WEFT_RMSPROP_DEFAULTS;
    WF_TRY(WF_READ_OPTIONS(&options, given));
    WF_TRY(CHECK_BELOW_ONE(options, alpha));
    WF_TRY(WF_CHECK_NOT_NEGATIVE(options, momentum));
    WF_TRY(CHECK_RESERVED(options));
    *optimizer = (wf_optimizer){
        COMMON_FIELDS(options),
        .attributes = {.algorithm = WF_RMSPROP,
                       .beta1 = options.momentum,
                       .beta2 = options.alpha,
                       .epsilon = options.epsilon},
        .moment_names = {options.momentum > 0 ? "momentum_buffer" : NULL, "square_avg",
                         options.centered ? "grad_avg" : NULL},
    };
    return WEFT_OK;
}

static weft_value *build(weft_graph *graph, weft_value *loss, const void *options, const char *name,
                         weft_status (*describe)(const void *, wf_optimizer *)) {
    if (weft_graph_status(graph))
        return NULL;
    wf_optimizer optimizer;
    weft_value *update = NULL;
    if (describe(options, &optimizer) || wf_build_optimizer(graph, loss, &optimizer, &update)) {
        wf_fail_within("%s", name);
        wf_graph_failed(graph);
        weft_graph_status(graph); /* This makes the graph's first error the last error again. */
        return NULL;
    }
    return update;
}

weft_value *weft_sgd(weft_graph *graph, weft_value *loss, const weft_sgd_options *options) {
    return build(graph, loss, options, "sgd", describe_sgd);
}

weft_value *weft_adam(weft_graph *graph, weft_value *loss, const weft_adam_options *options) {
    return build(graph, loss, options, "adam", describe_adam);
}

weft_value *weft_adamw(weft_graph *graph, weft_value *loss, const weft_adamw_options *options) {
    return build(graph, loss, options, "adamw", describe_adamw);
}

weft_value *weft_adagrad(weft_graph *graph, weft_value *loss, const weft_adagrad_options *options) {
    return build(graph, loss, options, "adagrad", describe_adagrad);
}

weft_value *weft_rmsprop(weft_graph *graph, weft_value *loss, const weft_rmsprop_options *options) {
    return build(graph, loss, options, "rmsprop", describe_rmsprop);
}

weft_value *weft_lamb(weft_graph *graph, weft_value *loss, const weft_lamb_options *options) {
    return build(graph, loss, options, "lamb", describe_lamb);
}
