/* The steps of fuzz_builders.c that replace values and add adapters. */
#ifndef FUZZ_FINETUNING_STEPS_H
#define FUZZ_FINETUNING_STEPS_H

#include "solver_steps.h"

static weft_value *replacement(builder *b) {
    weft_value *y = anything(b, 0), *old = one_in(b->c, 2) ? a_source(b) : anything(b, 0);
    weft_value *fresh = one_in(b->c, 2) ? like(b, old) : weft_add(b->g, old, like(b, old));
    weft_model model = WEFT_MODEL_DEFAULTS;
    model.outputs = WEFT_VALUES(y);
    const weft_model *changed =
        is_large(b) ? NULL : weft_replace(b->g, &model, WEFT_VALUES(old), WEFT_VALUES(fresh));
    return changed ? changed->outputs.items[0] : NULL;
}

static weft_value *adapters(builder *b) {
    static const char *const patterns[] = {"*", "*", "*", "layer*", "*.bias", "[", ""};
    weft_value *y = one_in(b->c, 2) ? dense_layer(b) : floats(b, 0, WEFT_MAX_RANK);
    const char *target = ONE_OF(b->c, patterns), *trained = ONE_OF(b->c, patterns);
    weft_model model = WEFT_MODEL_DEFAULTS;
    model.outputs = WEFT_VALUES(y);
    weft_lora_options options = {sizeof options, &target, 1, &trained, one_in(b->c, 8), 0, 0, 0};
    options.rank = integer(b->c, 1, 3);
    options.alpha = real(b->c, 0, 4);
    options.dropout = usually_real(b->c, 0);
    const weft_lora *lora = is_large(b) ? NULL : weft_add_lora(b->g, &model, given(b, &options));
    return lora ? lora->model->outputs.items[0] : NULL;
}

#endif
