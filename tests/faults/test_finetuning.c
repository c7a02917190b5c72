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

static weft_status begin(story *s, const weft_allocator *allocator) {
    weft_executor_options options = WEFT_EXECUTOR_DEFAULTS;
    options.threads = 1;
    options.allocator = allocator;
    s->g = weft_graph_new_with(&(weft_graph_options){sizeof(weft_graph_options), allocator});
    s->executor = s->g ? weft_executor_new(s->g, &options) : NULL;
    return s->executor ? attempt(s, build_and_replace) : weft_last_status();
}

static weft_status end(const story *s, weft_status status) {
    weft_executor_free(s->executor);
    weft_graph_free(s->g);
    return status;
}

/* It stops at the first failure, since a save that succeeds waits for the disk. */
static weft_status add_and_save(const weft_allocator *allocator, void *argument) {
    (void)argument;
    story s = {0};
    weft_status status = begin(&s, allocator);
    status = status ? status : attempt(&s, add);
    return end(&s, status ? status : weft_save_lora(s.executor, s.lora, test_path("")));
}

static weft_status load_and_merge(const weft_allocator *allocator, void *argument) {
    (void)argument;
    story s = {0};
    const weft_status status = begin(&s, allocator);
    if (status)
        return end(&s, status);
    RETRIED(attempt(&s, load));
    return end(&s, made(weft_merge_lora(s.g, s.executor, s.lora)));
}

TEST(fine_tuning_may_run_out_of_memory) {
    const unsigned points = TEST_ALLOCATOR | TEST_PIECE | TEST_JANSSON;
    ck_assert_int_gt(test_sweep(points, add_and_save, NULL), 100);
    ck_assert_int_gt(test_sweep(points, load_and_merge, NULL), 100);
}
