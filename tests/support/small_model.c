#include "support/small_model.h"

#include "base/error.h"
#include "base/random.h"

small_model small_model_new(const weft_allocator *allocator) {
    weft_graph *g =
        weft_graph_new_with(&(weft_graph_options){sizeof(weft_graph_options), allocator});
    small_model m = {g};
    m.x = weft_input(g, "x", WEFT_F32, WEFT_SHAPE(WEFT_ANY, SMALL_MODEL_FEATURES));
    m.labels = weft_input(g, "labels", WEFT_I32, WEFT_SHAPE(WEFT_ANY));
    weft_value *h = weft_nn_batch_norm(g, "norm", weft_mul_scalar(g, m.x, 2), NULL);
    m.logits = weft_nn_linear(g, "head", weft_dropout(g, weft_gelu(g, h), 0.25),
                              SMALL_MODEL_CLASSES, NULL);
    m.loss = weft_cross_entropy(g, m.logits, m.labels, NULL);
    m.update = weft_adamw(g, m.loss, NULL);
    return m;
}

weft_status small_model_feed(const small_model *model, weft_plan *plan, int64_t rows,
                             uint64_t seed) {
    float x[SMALL_MODEL_ROWS * SMALL_MODEL_FEATURES];
    int32_t labels[SMALL_MODEL_ROWS];
    for (int64_t i = 0; i < rows * SMALL_MODEL_FEATURES; i++)
        x[i] = (float)wf_random_unit(seed, (uint64_t)i) - 0.5F;
    for (int64_t row = 0; row < rows; row++) /* by the signs of two features, so it can be learnt */
        labels[row] =
            (x[row * SMALL_MODEL_FEATURES] > 0) + 2 * (x[row * SMALL_MODEL_FEATURES + 1] > 0);
    WF_TRY(weft_feed(plan, model->x, WEFT_TENSOR(x, rows, SMALL_MODEL_FEATURES)));
    return weft_feed(plan, model->labels, WEFT_TENSOR(labels, rows));
}
