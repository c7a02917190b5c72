/* --quantize, of `weft convert` and `weft generate`. */
#include <inttypes.h>
#include <stdlib.h>

#include "command.h"

static int64_t count_elements(const weft_value *value) {
    const weft_shape shape = weft_value_shape(value);
    return shape.dims[0] * row_length(shape);
}

/* The new buffers are the graph's last variables. */
static void report(const arguments *given, weft_values variables, size_t first_new) {
    int64_t weights = 0, elements = 0;
    for (size_t i = first_new; i < variables.count; i++)
        if (weft_value_dtype(variables.items[i]) == WEFT_I8) {
            weights++;
            elements += count_elements(variables.items[i]);
        }
    if (weights > 0)
        printf("quantised %" PRId64 " weight%s with %" PRId64 " elements\n", weights,
               weights == 1 ? "" : "s", elements);
    else if (given->train_on)
        printf("quantised no weight: those that train stay floats, so freeze some with --frozen\n");
    else
        printf("quantised no weight: none is a large float matrix, kernel or table\n");
}

bool quantize_weights(const arguments *given, session *s) {
    if (!given->quantizes)
        return true;
    const weft_values variables = weft_graph_variables(s->graph);
    weft_value **trained = allocate(variables.count, sizeof(weft_value *));
    if (!trained)
        return false;
    size_t count = 0;
    for (size_t i = 0; given->train_on && i < variables.count; i++)
        if (is_trained(given, s, variables.items[i]))
            trained[count++] = variables.items[i];
    const weft_model *model =
        weft_quantize_weights(s->graph, s->executor, &s->model, (weft_values){trained, count});
    free((void *)trained);
    if (!model)
        return check(false);
    s->model = *model;
    report(given, weft_graph_variables(s->graph), variables.count);
    return true;
}
