/* Running out of memory while values are replaced, and adapters added, saved, loaded and merged. */
#include "support/sweep.h"

typedef struct story {
    weft_graph *g;
    weft_executor *executor;
    const weft_model *model;
    const weft_lora *lora;
} story;

/* The weight has a reader that is no product, so a merge makes a new one. */
static void build_and_replace(story *s) {
    weft_graph *g = s->g;
    weft_value *w = weft_parameter(g, "fc.weight", WEFT_F32, WEFT_SHAPE(2, 2), weft_init_fill(1));
    weft_value *x = weft_name(g, weft_neg(g, w), "x");
    weft_model model = WEFT_MODEL_DEFAULTS;
    model.outputs = WEFT_VALUES(weft_name(g, weft_linear(g, x, w, NULL), "y"));
    s->model = weft_replace(g, &model, WEFT_VALUES(x), WEFT_VALUES(weft_exp(g, x)));
}

static void add(story *s) {
    const weft_lora_options options = {sizeof options, (const char *[]){"fc"}, 1, NULL, 0, 1, 2, 0};
    s->lora = weft_add_lora(s->g, s->model, &options);
}

static void load(story *s) {
    weft_scope_begin(s->g, "loaded");
    s->lora = weft_load_lora(s->g, s->executor, s->model, test_path(""));
    weft_scope_end(s->g);
}

static weft_status attempt(story *s, void (*build)(story *s)) {
    weft_attempt_begin(s->g);
    build(s);
    return weft_attempt_end(s->g);
}

static weft_status fine_tune(const weft_allocator *allocator, void *argument) {
    (void)argument;
    story s = {0};
    weft_executor_options options = WEFT_EXECUTOR_DEFAULTS;
    options.threads = 1;
    options.allocator = allocator;
    RETRIED(made(
        s.g = weft_graph_new_with(&(weft_graph_options){sizeof(weft_graph_options), allocator})));
    RETRIED(made(s.executor = weft_executor_new(s.g, &options)));
    RETRIED(attempt(&s, build_and_replace));
    RETRIED(attempt(&s, add));
    RETRIED(weft_save_lora(s.executor, s.lora, test_path("")));
    RETRIED(attempt(&s, load));
    const weft_status status = made(weft_merge_lora(s.g, s.executor, s.lora));
    weft_executor_free(s.executor);
    weft_graph_free(s.g);
    return status;
}

TEST(fine_tuning_may_run_out_of_memory) {
    ck_assert_int_gt(test_sweep(TEST_ALLOCATOR | TEST_PIECE | TEST_JANSSON, fine_tune, NULL), 100);
}
