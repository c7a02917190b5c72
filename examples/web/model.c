/* Usage: web_model FOLDER. This part runs on your computer. It writes network.c and network.h: an
 * untrained classifier of points in the plane, and its training step. */
#include <stdio.h>

#include <weft/weft.h>

#include "sizes.h"

static bool generate(weft_graph *g, weft_executor *executor, const char *folder) {
    weft_value *points = weft_input(g, "points", WEFT_F32, WEFT_SHAPE(WEFT_ANY, 2));
    weft_value *labels = weft_input(g, "labels", WEFT_F32, WEFT_SHAPE(WEFT_ANY, 1));
    /* The points lie within 1 of the origin, where a new tanh layer is nearly linear. */
    weft_value *x = weft_mul_scalar(g, points, 4);
    x = weft_tanh(g, weft_nn_linear(g, "fc1", x, 32, NULL));
    x = weft_tanh(g, weft_nn_linear(g, "fc2", x, 32, NULL));
    weft_value *logits = weft_nn_linear(g, "head", x, 1, NULL);
    weft_value *loss = weft_bce_with_logits(g, logits, labels, NULL);
    weft_value *update = weft_adamw(g, loss, NULL);

    weft_plan *run = weft_compile(executor, WEFT_INFER, WEFT_VALUES(weft_sigmoid(g, logits)), NULL);
    weft_plan *train = weft_compile(executor, WEFT_TRAIN, WEFT_VALUES(loss, update), NULL);
    if (!run || !train || weft_feed_shape(run, points, WEFT_SHAPE(GRID, 2)) ||
        weft_feed_shape(train, points, WEFT_SHAPE(BATCH, 2)) ||
        weft_feed_shape(train, labels, WEFT_SHAPE(BATCH, 1)))
        return false;

    weft_code_function functions[] = {WEFT_CODE_FUNCTION_DEFAULTS, WEFT_CODE_FUNCTION_DEFAULTS};
    functions[0].plan = run;   /* network_run() */
    functions[1].plan = train; /* network_train() */
    weft_code *code = weft_generate("network", functions, 2);
    const bool is_saved = code && weft_save_code(code, folder) == WEFT_OK;
    weft_code_free(code);
    return is_saved;
}

int main(int argc, char **argv) {
    if (argc != 2) {
        (void)fputs("Usage: web_model FOLDER\n", stderr);
        return 2;
    }
    weft_graph *g = weft_graph_new();
    weft_executor *executor = weft_executor_new(g, NULL);
    const bool succeeded = executor && generate(g, executor, argv[1]);
    if (!succeeded)
        (void)fprintf(stderr, "%s\n", weft_last_error());
    weft_executor_free(executor);
    weft_graph_free(g);
    return !succeeded;
}
