/* Prints why it gets no GPU: alone through an executor, and on several ranks through NCCL. */
#include <stdio.h>

#include <weft/distributed.h>

int main(void) {
    weft_communicator_options options = WEFT_COMMUNICATOR_DEFAULTS;
    options.device = "cuda";
    weft_communicator *communicator = weft_communicator_new(&options);
    weft_graph *graph = weft_graph_new();
    weft_executor_free(weft_distributed_executor_new(graph, communicator, NULL));
    puts(weft_last_error());
    weft_graph_free(graph);
    weft_communicator_free(communicator);
    return 0;
}
