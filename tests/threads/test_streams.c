/* Streams on several threads share one executor's weights. */
#include "threads/together.h"

enum { SAMPLES = 240 };

typedef struct streams {
    weft_executor *executor;
    weft_value *x, *y;
    float signal[SAMPLES], results[THREADS][SAMPLES];
} streams;

/* Each thread has blocks of another size. */
static weft_status stream(void *shared, int index) {
    streams *s = shared;
    const int64_t block = 1 + index;
    weft_plan *plan = weft_compile(s->executor, WEFT_INFER, WEFT_VALUES(s->y), NULL);
    for (int64_t at = 0; at < SAMPLES; at += block) {
        WF_TRY(weft_feed(plan, s->x, WEFT_TENSOR(s->signal + at, 1, 1, block)));
        WF_TRY(weft_run(plan));
        WF_TRY(weft_fetch(plan, s->y, WEFT_TENSOR(s->results[index] + at, 1, 1, block)));
    }
    return WEFT_OK;
}

TEST(each_plan_has_its_own_state_and_none_is_a_writer) {
    weft_graph *g = weft_graph_new();
    streams *s = test_allocate(1, sizeof *s);
    weft_conv_options options = WEFT_CONV_DEFAULTS;
    options.padding_rule = WEFT_PADDING_STREAM;
    options.dilation[0] = 5;
    s->x = weft_input(g, "x", WEFT_F32, WEFT_SHAPE(1, 1, WEFT_ANY));
    weft_value *total = weft_state(g, "total", WEFT_F32, WEFT_SHAPE(1, 1, 1), NULL);
    weft_value *sums = weft_add(g, total, weft_cumsum(g, s->x, 2));
    weft_state_next(g, total, weft_slice(g, sums, 2, -1, WEFT_END, 1));
    s->y = weft_nn_conv(g, "conv", sums, 1, WEFT_SHAPE(3), &options);
    for (int t = 0; t < SAMPLES; t++)
        s->signal[t] = (float)(t * 7 % 11 - 5);
    const weft_tensor expected =
        test_evaluate(g, s->y, FEEDS({s->x, WEFT_TENSOR(s->signal, 1, 1, SAMPLES)}));
    s->executor = test_executor(g, NULL);
    run_together(stream, s);
    for (int i = 0; i < THREADS; i++)
        ASSERT_CLOSE(WEFT_TENSOR(s->results[i], 1, 1, SAMPLES), expected, 1e-5);
    weft_executor_free(s->executor);
    weft_graph_free(g);
}
