/* The module that nvcc built is found, and either opens a GPU or says why it cannot. */
#include "support/fixtures.h"

TEST(it_loads) {
    weft_graph *graph = weft_graph_new();
    weft_executor_options options = WEFT_EXECUTOR_DEFAULTS;
    options.device = "auto";
    weft_executor *executor = weft_executor_new(graph, &options);
    ASSERT_BUILT(executor);
    const char *note = weft_executor_device_note(executor);
    ck_assert_msg(weft_executor_device(executor).kind == WEFT_DEVICE_CUDA ||
                      strstr(note, "cannot use cuda:0"),
                  "the note is \"%s\"", note);
    weft_executor_free(executor);
    weft_graph_free(graph);
}
