/* A user's program. It succeeds if a small network learns exclusive or. */
#include <stdio.h>

#include <weft/weft.h>

static bool learns(weft_executor *executor, weft_graph *g) {
    weft_value *x = weft_input(g, "x", WEFT_F32, WEFT_SHAPE(WEFT_ANY, 2));
    weft_value *y = weft_input(g, "y", WEFT_I32, WEFT_SHAPE(WEFT_ANY));
    weft_value *h = weft_nn_layer_norm(g, "norm", weft_nn_linear(g, "fc", x, 32, NULL), NULL);
    weft_value *logits = weft_nn_linear(g, "head", weft_gelu(g, h), 2, NULL);
    weft_value *loss = weft_cross_entropy(g, logits, y, NULL);
    weft_value *update = weft_adamw(g, loss, NULL);
    weft_plan *plan = weft_compile(executor, WEFT_TRAIN, WEFT_VALUES(loss, update), NULL);
    const float inputs[] = {0, 0, 0, 1, 1, 0, 1, 1};
    const int32_t labels[] = {0, 1, 1, 0};
    if (weft_feed(plan, x, WEFT_TENSOR(inputs, 4, 2)) || weft_feed(plan, y, WEFT_TENSOR(labels, 4)))
        return false;
    for (int step = 0; step < 1000; step++)
        if (weft_start(plan, NULL, NULL) || weft_wait(plan)) /* which needs threads */
            return false;
    float last = 1;
    return !weft_fetch(plan, loss, WEFT_SCALAR(&last)) && last < 0.01F;
}

/* An argument names the device. If "auto" chooses the CPU, the reason is printed. */
int main(int argc, char **argv) {
    weft_executor_options options = WEFT_EXECUTOR_DEFAULTS;
    options.device = argc > 1 ? argv[1] : NULL;
    weft_graph *g = weft_graph_new();
    weft_executor *executor = weft_executor_new(g, &options);
    bool passed = learns(executor, g);
#if FILE_FORMATS
    passed = passed && !weft_save(executor, "xor.safetensors", NULL) &&
             !weft_load(executor, "xor.safetensors", NULL);
#endif
    if (passed)
        printf("%s", weft_executor_device_note(executor));
    else
        printf("It did not learn. %s\n", weft_last_error());
    weft_executor_free(executor);
    weft_graph_free(g);
    return !passed;
}
