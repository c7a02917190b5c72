/* The steps of fuzz_builders.c that build layers, gradients and optimizers, and that change how
 * later steps are built. */
#ifndef FUZZ_TRAINING_STEPS_H
#define FUZZ_TRAINING_STEPS_H

#include "layer_steps.h"

/* ---- Layers ---- */

/* Often one that an earlier layer may have had, so that sharing has something to share. */
static const char *layer_name(builder *b) {
    return one_in(b->c, 4) ? "layer" : a_name(b);
}

static weft_initializer scaled_initializer(builder *b) {
    static weft_initializer (*const makers[])(weft_shape, double) = {
        weft_init_xavier_uniform, weft_init_xavier_normal, weft_init_kaiming_uniform,
        weft_init_kaiming_normal};
    const weft_shape shape = nearly(b, WEFT_SHAPE(4, 3));
    const double gain = real(b->c, 1, 2);
    return ONE_OF(b->c, makers)(shape, gain);
}

static weft_value *dense_layer(builder *b) {
    const weft_initializer initializer = scaled_initializer(b);
    const int64_t width = integer(b->c, 1, 8);
    if (one_in(b->c, 4)) {
        weft_embedding_options options = {sizeof options, &initializer, a_dtype(b), 0, NULL};
        const weft_embedding_options *chosen = given(b, &options);
        weft_value *tokens = indices(b, a_shape(b, 0, 2));
        const int64_t vocabulary = integer(b->c, 1, 8);
        return weft_nn_embedding(b->g, layer_name(b), tokens, vocabulary, width, chosen);
    }
    weft_linear_options options = {sizeof options, &initializer, NULL, option(b->c, 0, 1), 0};
    const weft_linear_options *chosen = given(b, &options);
    weft_value *x = floats(b, 1, WEFT_MAX_RANK);
    return weft_nn_linear(b->g, layer_name(b), x, width, chosen);
}

static weft_value *conv_layer(builder *b) {
    const bool transposed = one_in(b->c, 3);
    weft_value *x = floats(b, 3, 4);
    weft_conv_options options = conv_options(b, transposed);
    options.bias = integer(b->c, 0, 1);
    const weft_conv_options *chosen = given(b, &options);
    const weft_shape kernel = a_kernel(b, x);
    const int64_t outputs = a_length(b);
    return (transposed ? weft_nn_conv_transpose : weft_nn_conv)(b->g, layer_name(b), x, outputs,
                                                                kernel, chosen);
}

static weft_value *norm_layer(builder *b) {
    static weft_value *(*const layers[])(weft_graph *, const char *, weft_value *,
                                         const weft_norm_options *) = {
        weft_nn_layer_norm, weft_nn_rms_norm, weft_nn_instance_norm, weft_nn_batch_norm,
        weft_nn_batch_norm};
    weft_value *x = floats(b, 2, 5);
    weft_norm_options options = norm_options(b);
    options.scale = option(b->c, WEFT_NORM_USUAL, 1);
    options.bias = option(b->c, WEFT_NORM_USUAL, 1);
    options.running_statistics = option(b->c, WEFT_NORM_USUAL, 1);
    options.parameter_dtype = one_in(b->c, 8) ? a_dtype(b) : WEFT_NO_DTYPE;
    const weft_norm_options *chosen = given(b, &options);
    const char *name = layer_name(b);
    return one_in(b->c, 6) ? weft_nn_group_norm(b->g, name, x, one_or_more(b), chosen)
                           : ONE_OF(b->c, layers)(b->g, name, x, chosen);
}

static weft_value *attention_layer(builder *b) {
    weft_value *x = floats(b, 2, 4);
    const int64_t heads = one_or_more(b), rows = length_of(x, -2);
    weft_multihead_options options = WEFT_MULTIHEAD_DEFAULTS;
    options.causal = option(b->c, 0, 1);
    options.bias = option(b->c, 0, 1);
    options.dropout = one_in(b->c, 3) ? real(b->c, 0, 1) : 0;
    options.cache_position = one_in(b->c, 4) ? a_position(b) : NULL;
    options.cache_capacity = options.cache_position ? integer(b->c, 4, 9) : 0;
    options.mask = options.cache_position ? NULL : a_mask(b, x, rows, rows);
    if (one_in(b->c, 2)) {
        weft_value *memory =
            one_in(b->c, 2) ? x : shaped(b, weft_value_dtype(x), with_length(x, -1, a_length(b)));
        const weft_multihead_options *chosen = given(b, &options);
        return weft_nn_multihead_attention(b->g, layer_name(b), x, memory, memory, heads, chosen);
    }
    weft_transformer_options block = {
        sizeof block,   options.mask,         options.cache_position,    options.cache_capacity,
        options.causal, .bias = options.bias, .dropout = options.dropout};
    block.norm_first = option(b->c, 0, 1);
    block.epsilon = usually_real(b->c, 1e-5);
    block.activation = one_in(b->c, 2) ? weft_gelu : NULL;
    const weft_transformer_options *chosen = given(b, &block);
    const int64_t hidden = a_length(b);
    return weft_nn_transformer_block(b->g, layer_name(b), x, heads, hidden, chosen);
}

static weft_value *recurrent_layer(builder *b) {
    const bool is_lstm = one_in(b->c, 2);
    weft_value *x = floats(b, 3, 3), *hidden = NULL, *cell = NULL;
    weft_recurrent_options options = WEFT_RECURRENT_DEFAULTS;
    options.layers = one_or_more(b);
    options.bidirectional = one_in(b->c, 4);
    options.batch_first = option(b->c, 0, 1);
    options.bias = option(b->c, 0, 1);
    options.dropout = real(b->c, 0, 1);
    const int64_t width = integer(b->c, 1, 4), batch = length_of(x, !options.batch_first);
    const int64_t layers = wf_min(wf_max(options.layers, 0), 4) << options.bidirectional;
    options.initial_hidden = optional(b, weft_value_dtype(x), WEFT_SHAPE(layers, batch, width));
    options.initial_cell =
        is_lstm ? optional(b, weft_value_dtype(x), WEFT_SHAPE(layers, batch, width)) : NULL;
    options.lengths = optional(b, WEFT_I64, WEFT_SHAPE(batch));
    const double steps = (double)length_of(x, options.batch_first != 0) * (double)options.layers;
    if (steps > 8 && options.layers <= WF_MAX_RECURRENT_LAYERS) /* valid, but slow */
        return NULL;
    const char *name = layer_name(b);
    weft_value *y = is_lstm ? weft_nn_lstm(b->g, name, x, width, &hidden, &cell, &options)
                            : weft_nn_gru(b->g, name, x, width, &hidden, &options);
    keep(b, hidden);
    keep(b, cell);
    return y;
}

/* ---- Gradients and updates ---- */

enum { MOST_NODES_TO_DIFFERENTIATE = 400 }; /* each order multiplies them */

static weft_value *gradients(builder *b) {
    weft_value *y = floats(b, 0, WEFT_MAX_RANK), *sources[MOST_LISTED], *results[MOST_LISTED] = {0};
    weft_values list = {sources, 0};
    for (int i = b->count - 1; i >= 0 && list.count < MOST_LISTED; i--)
        if (wf_is_float(weft_value_dtype(b->values[i])) &&
            one_in(b->c, b->values[i]->node->leaf ? 1 : 8))
            sources[list.count++] = rarely(b->c) ? unsuitable(b) : b->values[i];
    if (b->g->nodes.count > MOST_NODES_TO_DIFFERENTIATE)
        return NULL;
    if (one_in(b->c, 2))
        weft_gradients_from(b->g, WEFT_VALUES(y), WEFT_VALUES(like(b, y)), list, results);
    else
        weft_gradients(b->g, rarely(b->c) ? y : weft_sum(b->g, weft_square(b->g, y), NULL), list,
                       results);
    if (one_in(b->c, 2)) /* which then needs them all */
        return weft_global_norm(b->g, (weft_values){results, list.count});
    for (size_t i = 1; i < list.count; i++)
        keep(b, results[i]);
    return results[0];
}

static weft_schedule a_schedule(builder *b) {
    weft_schedule schedule = WEFT_SCHEDULE_DEFAULTS;
    schedule.kind = (weft_schedule_kind)option(b->c, 0, WEFT_SCHEDULE_PLATEAU);
    schedule.warmup_steps = integer(b->c, 0, 2);
    schedule.total_steps = integer(b->c, 3, 5);
    schedule.period = integer(b->c, 1, 2);
    schedule.gamma = real(b->c, 0, 1);
    schedule.min_factor = real(b->c, 0, 1);
    return schedule;
}

static weft_value *some_optimizer(builder *b, weft_value *loss,
                                  const weft_training_options *training) {
    const int64_t kind = below(b->c, 6);
    const double rate = real(b->c, 0.01, 1), decay = real(b->c, 0, 1), beta = real(b->c, 0, 1);
    const double epsilon = usually_real(b->c, 1e-8);
    const int32_t variant = option(b->c, 0, 1);
    if (kind == 0)
        return weft_sgd(b->g, loss,
                        &(weft_sgd_options){sizeof(weft_sgd_options), training, rate, decay, beta,
                                            0, variant, 0});
    if (kind == 1)
        return weft_adagrad(b->g, loss,
                            &(weft_adagrad_options){sizeof(weft_adagrad_options), training, rate,
                                                    decay, beta, beta, epsilon, variant});
    if (kind == 2)
        return weft_rmsprop(b->g, loss,
                            &(weft_rmsprop_options){sizeof(weft_rmsprop_options), training, rate,
                                                    decay, beta, epsilon, decay, variant, 0});
    if (kind == 3)
        return weft_lamb(b->g, loss,
                         &(weft_lamb_options){sizeof(weft_lamb_options), training, rate, decay,
                                              beta, 0.9, epsilon});
    weft_adam_options options = {sizeof options, training, rate, decay,     beta, 0.9,
                                 epsilon,        variant,  0,    rate > 0.5};
    return (kind == 4 ? weft_adam : weft_adamw)(b->g, loss, given(b, &options));
}

static weft_value *optimizer(builder *b) {
    weft_value *loss = weft_mean(b->g, floats(b, 0, WEFT_MAX_RANK), NULL);
    const weft_values parameters = weft_parameters_in(b->g, one_in(b->c, 16) ? "layer" : NULL);
    if (parameters.count == 0 || b->g->nodes.count > MOST_NODES_TO_DIFFERENTIATE)
        return NULL;
    const weft_values newest = {parameters.items + parameters.count - 1, 1};
    const weft_schedule schedule = a_schedule(b);
    const weft_parameter_group group = {sizeof group, newest, real(b->c, 0, 2), -1};
    const weft_loss_scaling scaling = {sizeof scaling, real(b->c, 1, 1024), 2, 0.5, 1};
    weft_training_options training = WEFT_TRAINING_DEFAULTS;
    training.name = one_in(b->c, 8) ? "layer" : NULL;
    training.schedule = &schedule;
    training.groups = &group;
    training.group_count = one_in(b->c, 4);
    training.frozen = one_in(b->c, 8) ? newest : (weft_values){0};
    training.max_gradient_norm = real(b->c, 0, 2);
    training.accumulation_steps = one_or_more(b);
    training.batch_weight = optional(b, WEFT_F32, WEFT_SCALAR_SHAPE);
    training.loss_scaling = one_in(b->c, 4) ? &scaling : NULL;
    weft_value *gradient = one_in(b->c, 6) ? like(b, newest.items[0]) : NULL;
    if (gradient) {
        training.parameters = newest;
        training.gradients = (weft_values){&gradient, 1};
    }
    return some_optimizer(b, gradient ? NULL : loss, given(b, &training));
}

static weft_value *assignment(builder *b) {
    const weft_values variables = weft_graph_variables(b->g);
    weft_value *x = anything(b, 0);
    weft_value *variable = NULL;
    if (variables.count && one_in(b->c, 2)) {
        variable = weft_graph_variables(b->g).items[below(b->c, (int64_t)variables.count)];
        x = like(b, variable);
    } else {
        variable = new_variable(b, weft_value_dtype(x), weft_value_shape(x));
    }
    weft_value *updates[MOST_LISTED] = {weft_assign(b->g, variable, x)};
    size_t count = 1;
    for (int i = 0; i < b->count && count < MOST_LISTED; i++)
        if (b->values[i]->is_update)
            updates[count++] = b->values[i];
    return one_in(b->c, 2) ? weft_group(b->g, (weft_values){updates, count}) : updates[0];
}

/* ---- The graph's state ---- */

static weft_value *naming(builder *b) {
    static weft_status (*const calls[])(weft_graph *) = {weft_scope_end, weft_sharing_begin,
                                                         weft_sharing_begin, weft_sharing_end};
    const int64_t kind = below(b->c, 4);
    if (kind == 0) {
        weft_value *x = anything(b, 0);
        return weft_name(b->g, x, a_name(b));
    }
    if (kind == 1)
        weft_scope_begin(b->g, layer_name(b));
    else
        ONE_OF(b->c, calls)(b->g);
    return NULL;
}

static weft_value *precision(builder *b) {
    weft_mixed_precision(b->g, (weft_dtype)option(b->c, WEFT_F32, WEFT_BF16));
    return NULL;
}

static weft_status infer_alike(weft_infer_context *context) {
    const weft_value *x = weft_infer_input(context, 0);
    return weft_infer_output(context, 0, weft_value_dtype(x), weft_value_shape(x));
}

static weft_status decompose_cube(weft_rewrite_context *context) {
    weft_graph *g = weft_rewrite_graph(context);
    weft_value *x = weft_rewrite_input(context, 0);
    return weft_rewrite_set(context, 0, weft_mul(g, x, weft_square(g, x)));
}

static const weft_op cube = {.size = sizeof cube,
                             .name = "cube",
                             .min_inputs = 1,
                             .max_inputs = 1,
                             .output_count = 1,
                             .infer_shape = infer_alike,
                             .decompose = decompose_cube};

static weft_value *user_op(builder *b) {
    const weft_op *op = weft_find_op(b->g, cube.name);
    if (!op)
        op = rarely(b->c) ? &cube : weft_register_op(b->g, &cube);
    weft_value *inputs[] = {anything(b, 0), NULL};
    return weft_apply(b->g, op, (weft_values){inputs, 1 + rarely(b->c)}, NULL, NULL);
}

#endif
