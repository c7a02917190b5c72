/* The part of fuzz_safetensors.c that loads a folder of LoRA adapters. */
#ifndef FUZZ_ADAPTER_FILES_H
#define FUZZ_ADAPTER_FILES_H

#include "folder.h"
#include "reader_checks.h"

/* head(fc(x)), with the weights "fc.weight" [3, 2] and "head.weight" [1, 3]. */
static weft_value *build_layers(weft_graph *g) {
    static const float x[] = {1, 2};
    weft_value *fc = weft_parameter(g, "fc.weight", WEFT_F32, WEFT_SHAPE(3, 2), weft_init_fill(1));
    weft_value *head =
        weft_parameter(g, "head.weight", WEFT_F32, WEFT_SHAPE(1, 3), weft_init_fill(1));
    weft_value *hidden = weft_linear(g, weft_constant(g, WEFT_TENSOR(x, 1, 2)), fc, NULL);
    return weft_linear(g, hidden, head, NULL);
}

static float result_of(weft_executor *executor, weft_mode mode, const weft_model *model) {
    REQUIRE(model != NULL);
    float y[1];
    weft_plan *plan = weft_compile(executor, mode, model->outputs, NULL);
    REQUIRE(plan && weft_run(plan) == WEFT_OK);
    REQUIRE(weft_fetch(plan, model->outputs.items[0], WEFT_TENSOR(y, 1, 1)) == WEFT_OK);
    weft_plan_free(plan);
    return y[0];
}

/* Adapters that load also run and merge. Otherwise a file is blamed, and the model is as it was. */
static void try_adapters(const char *config, const uint8_t *tensors, size_t size) {
    weft_graph *g = weft_graph_new();
    weft_model model = WEFT_MODEL_DEFAULTS;
    model.outputs = WEFT_VALUES(build_layers(g));
    weft_executor_options options = WEFT_EXECUTOR_DEFAULTS;
    options.allocator = &bounded_allocator;
    options.threads = 1;
    weft_executor *executor = weft_executor_new(g, &options);
    folder f;
    make_folder(&f, (file_contents[]){{"adapter_config.json", config, strlen(config)},
                                      {"adapter_model.safetensors", tensors, size}});
    forget_last_error();
    weft_attempt_begin(g);
    const weft_lora *lora = weft_load_lora(g, executor, &model, f.path);
    const weft_status status = weft_attempt_end(g);
    remove_folder(&f);
    if (lora) {
        REQUIRE(status == WEFT_OK);
        result_of(executor, WEFT_TRAIN, lora->model);
        result_of(executor, WEFT_INFER, weft_merge_lora(g, executor, lora));
    } else {
        REQUIRE(status == WEFT_ERROR_FORMAT || status == WEFT_ERROR_UNSUPPORTED ||
                status == WEFT_ERROR_MEMORY);
        REQUIRE(status == WEFT_ERROR_MEMORY || strstr(weft_last_error(), "/adapter_"));
        REQUIRE(result_of(executor, WEFT_INFER, &model) == 9);
    }
    weft_executor_free(executor);
    weft_graph_free(g);
}

#endif
