/* Eight causal convolutions on a stream: "stream-conv-N" gives the plan N samples a call. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "workload.h"

enum { LAYERS = 8, CHANNELS = 16, TAPS = 3 };

static weft_value *build_network(weft_graph *g, weft_value *x) {
    weft_conv_options options = WEFT_CONV_DEFAULTS;
    options.padding_rule = WEFT_PADDING_STREAM;
    options.channels_last = 1;
    for (int layer = 0; layer < LAYERS; layer++) {
        char name[16];
        (void)snprintf(name, sizeof name, "conv%d", layer);
        options.dilation[0] = 1 << layer;
        x = weft_tanh(g, weft_nn_conv(g, name, x, CHANNELS, WEFT_SHAPE(TAPS), &options));
    }
    return x;
}

weft_status stream_step(workload *w, int64_t index) {
    (void)index;
    weft_status status = WEFT_OK;
    for (int64_t call = 0; !status && call < SAMPLES_A_STEP / w->block; call++) {
        status = weft_feed(w->plan, w->input, w->inputs[call % BATCHES]);
        status = status ? status : weft_run(w->plan);
        status = status ? status : weft_fetch(w->plan, w->result, w->targets[0]);
    }
    return status;
}

void start_stream(workload *w, int64_t block) {
    w->plan = weft_compile(w->executor, WEFT_INFER, WEFT_VALUES(w->result), &w->plan_options);
    const bool is_on_cpu = weft_executor_device(w->executor).kind == WEFT_DEVICE_CPU;
    if (is_on_cpu && !w->plan_options.profile && weft_prepare(w->plan, NULL, block))
        w->plan = NULL;
    w->block = block;
    w->step = stream_step;
}

bool set_up_stream_conv(workload *w, const char *name) {
    static const char prefix[] = "stream-conv-";
    if (strncmp(name, prefix, strlen(prefix)) != 0)
        return false;
    char *end = NULL;
    const int64_t block = strtol(name + strlen(prefix), &end, 10);
    if (*end || block < 1 || SAMPLES_A_STEP % block)
        return false;
    w->input = weft_input(w->g, "x", WEFT_F32, WEFT_SHAPE(1, WEFT_ANY, CHANNELS));
    w->result = weft_cast(w->g, build_network(w->g, w->input), WEFT_F32);
    for (int i = 0; i < BATCHES; i++)
        w->inputs[i] = random_tensor(w, WEFT_F32, WEFT_SHAPE(1, block, CHANNELS), 0);
    w->targets[0] = random_tensor(w, WEFT_F32, WEFT_SHAPE(1, block, CHANNELS), 0);
    start_stream(w, block);
    return true;
}
