/* The norm workloads, named KIND-SHAPE[-f16|-bf16][-last][-infer|-cached]. A step is forward, then
 * dx, dscale and dbias from a given dy; or with the last two words, forward alone in that mode.
 * SHAPE has its channels second in either layout. The kind "memcpy" is the yardstick for bandwidth.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "workload.h"

enum { GROUPS = 8 };

typedef struct request {
    const char *kind;
    weft_shape shape;
    weft_dtype dtype;
    bool channels_last;
    weft_mode mode;
} request;

static bool parse_shape(const char *text, weft_shape *shape) {
    for (char *end; text && shape->rank < WEFT_MAX_RANK; text = end + 1) {
        shape->dims[shape->rank] = strtoll(text, &end, 10);
        if (shape->dims[shape->rank++] < 1 || *end != 'x')
            return *end == '\0' && shape->rank >= 2 && shape->dims[shape->rank - 1] >= 1;
    }
    return false;
}

/* Cuts the text at its first dash. `*rest` is what follows, or NULL after the last word. */
static char *take_word(char **rest) {
    char *word = *rest, *dash = word ? strchr(word, '-') : NULL;
    if (dash)
        *dash = '\0';
    *rest = dash ? dash + 1 : NULL;
    return word;
}

static bool parse(char *name, request *r) {
    *r = (request){take_word(&name), .dtype = WEFT_F32, .mode = WEFT_TRAIN};
    if (!parse_shape(take_word(&name), &r->shape))
        return false;
    for (const char *word; (word = take_word(&name));) {
        if (strcmp(word, "f16") == 0 || strcmp(word, "bf16") == 0)
            r->dtype = *word == 'f' ? WEFT_F16 : WEFT_BF16;
        else if (strcmp(word, "infer") == 0 || strcmp(word, "cached") == 0)
            r->mode = *word == 'i' ? WEFT_INFER : WEFT_INFER_CACHED;
        else if (strcmp(word, "last") == 0)
            r->channels_last = true;
        else
            return false;
    }
    for (int64_t axis = 1; r->channels_last && axis + 1 < r->shape.rank; axis++) {
        const int64_t channels = r->shape.dims[axis];
        r->shape.dims[axis] = r->shape.dims[axis + 1];
        r->shape.dims[axis + 1] = channels;
    }
    return true;
}

static weft_status infer_copy(weft_infer_context *context) {
    const weft_value *x = weft_infer_input(context, 0);
    return weft_infer_output(context, 0, weft_value_dtype(x), weft_value_shape(x));
}

static void copy_bytes(void *context, int64_t begin, int64_t end) {
    memcpy((char *)weft_compute_output(context, 0)->data + begin,
           (char *)weft_compute_input(context, 0)->data + begin, (size_t)(end - begin));
}

static weft_status compute_copy(weft_compute_context *context) {
    const weft_tensor *x = weft_compute_input(context, 0);
    const int64_t bytes = weft_shape_count(x->shape) * (int64_t)weft_dtype_size(x->dtype);
    weft_compute_parallel_for(context, bytes, 1 << 16, copy_bytes, context);
    return WEFT_OK;
}

/* On a GPU, an input that is also an output is copied by the device. */
static weft_value *plain_copy(const workload *w, weft_value *x) {
    const weft_op op = {
        sizeof op, "memcpy", 1, 1, 1, .infer_shape = infer_copy, .compute = compute_copy};
    if (weft_executor_device(w->executor).kind != WEFT_DEVICE_CPU)
        return x;
    return weft_apply(w->g, weft_register_op(w->g, &op), WEFT_VALUES(x), NULL, NULL);
}

static bool build(workload *w, request *r) {
    weft_norm_options options = WEFT_NORM_DEFAULTS;
    options.channels_last = r->channels_last;
    options.scale = 1;
    options.bias = strcmp(r->kind, "rmsnorm") != 0;
    weft_value *x = w->input = weft_input(w->g, "x", r->dtype, r->shape);
    if (strcmp(r->kind, "layernorm") == 0) {
        w->result = weft_nn_layer_norm(w->g, "norm", x, &options);
    } else if (strcmp(r->kind, "rmsnorm") == 0) {
        w->result = weft_nn_rms_norm(w->g, "norm", x, &options);
    } else if (strcmp(r->kind, "groupnorm") == 0) {
        w->result = weft_nn_group_norm(w->g, "norm", x, GROUPS, &options);
    } else if (strcmp(r->kind, "instancenorm") == 0) {
        w->result = weft_nn_instance_norm(w->g, "norm", x, &options);
    } else if (strcmp(r->kind, "batchnorm") == 0) {
        w->result = weft_nn_batch_norm(w->g, "norm", x, &options);
    } else if (strcmp(r->kind, "memcpy") == 0) {
        w->result = plain_copy(w, x);
        r->mode = WEFT_INFER;
    } else {
        return false;
    }
    return true;
}

static weft_plan *fed_plan(workload *w, weft_mode mode, weft_values outputs) {
    weft_plan *plan = weft_compile(w->executor, mode, outputs, &w->plan_options);
    return weft_feed(plan, w->input, w->inputs[0]) ? NULL : plan;
}

static weft_plan *forward_and_backward(workload *w, const request *r) {
    weft_value *dy = weft_input(w->g, "dy", r->dtype, r->shape), *outputs[4] = {w->result};
    weft_value *sources[] = {w->input, weft_find(w->g, "norm.weight"),
                             weft_find(w->g, "norm.bias")};
    const size_t count = sources[2] ? 3 : 2;
    weft_gradients_from(w->g, WEFT_VALUES(w->result), WEFT_VALUES(dy),
                        (weft_values){sources, count}, outputs + 1);
    weft_plan *plan = fed_plan(w, WEFT_TRAIN, (weft_values){outputs, count + 1});
    return weft_feed(plan, dy, random_tensor(w, r->dtype, r->shape, 0)) ? NULL : plan;
}

static weft_status step(workload *w, int64_t index) {
    (void)index;
    return weft_run(w->plan);
}

bool set_up_norm(workload *w, const char *name) {
    char words[256];
    (void)snprintf(words, sizeof words, "%s", name);
    request r;
    if (!parse(words, &r) || !build(w, &r))
        return false;
    w->step = step;
    w->inputs[0] = random_tensor(w, r.dtype, r.shape, 0);
    if (r.mode == WEFT_TRAIN)
        w->plan = forward_and_backward(w, &r);
    else if (r.mode == WEFT_INFER || !weft_run(fed_plan(w, WEFT_TRAIN, WEFT_VALUES(w->result))))
        w->plan = fed_plan(w, r.mode, WEFT_VALUES(w->result));
    return true;
}
