/* Succeeds if the installed library gives the gradient of x * x at 3. */
#include <stdio.h>

#include <weft/weft.h>

int main(void) {
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_input(g, "x", WEFT_F32, WEFT_SCALAR_SHAPE);
    weft_value *dx = NULL;
    weft_gradients(g, weft_mul(g, x, x), WEFT_VALUES(x), &dx);
    weft_executor *executor = weft_executor_new(g, NULL);
    weft_plan *plan = weft_compile(executor, WEFT_INFER, WEFT_VALUES(dx), NULL);
    const float three = 3;
    float slope = 0;
    if (weft_feed(plan, x, WEFT_SCALAR(&three)) || weft_run(plan) ||
        weft_fetch(plan, dx, WEFT_SCALAR(&slope)))
        puts(weft_last_error());
    weft_executor_free(executor);
    weft_graph_free(g);
    return slope == 6 ? 0 : 1;
}
