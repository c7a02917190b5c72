/* An op of your own: snake(x) = x + sin(a x)^2 / a, an activation for periodic signals. This
 * defines it, runs it, and checks its gradient against finite differences. */
#include <math.h>
#include <stdio.h>

#include <weft/weft.h>

typedef struct snake_attributes {
    double frequency;
} snake_attributes;

static weft_status infer_snake(weft_infer_context *context) {
    const weft_value *x = weft_infer_input(context, 0);
    const snake_attributes *attributes = weft_infer_attributes(context);
    if (weft_value_dtype(x) != WEFT_F32)
        return weft_op_fail(WEFT_ERROR_DTYPE, "takes f32, not %s",
                            weft_dtype_name(weft_value_dtype(x)));
    if (!(attributes->frequency > 0))
        return weft_op_fail(WEFT_ERROR_ARGUMENT, "the frequency must be positive");
    const weft_status status = weft_infer_output(context, 0, WEFT_F32, weft_value_shape(x));
    weft_infer_in_place(context, 0, 0); /* each element is read before it is written */
    return status;
}

static void compute_range(void *argument, int64_t begin, int64_t end) {
    const weft_compute_context *context = argument;
    const snake_attributes *attributes = weft_compute_attributes(context);
    const float *x = weft_compute_input(context, 0)->data;
    float *y = weft_compute_output(context, 0)->data;
    const float a = (float)attributes->frequency;
    for (int64_t i = begin; i < end; i++) {
        const float wave = sinf(a * x[i]);
        y[i] = x[i] + wave * wave / a;
    }
}

static weft_status compute_snake(weft_compute_context *context) {
    enum { ELEMENTS_WORTH_A_THREAD = 2048 };
    const int64_t count = weft_shape_count(weft_compute_input(context, 0)->shape);
    weft_compute_parallel_for(context, count, ELEMENTS_WORTH_A_THREAD, compute_range, context);
    return WEFT_OK;
}

/* dx = dy (1 + sin(2 a x)), built from ordinary ops, so it can be differentiated again. */
static weft_status differentiate_snake(weft_gradient_context *context) {
    weft_graph *g = weft_gradient_graph(context);
    const snake_attributes *attributes = weft_gradient_attributes(context);
    weft_value *dy = weft_gradient_upstream(context, 0);
    weft_value *phase = weft_mul(g, weft_gradient_input(context, 0),
                                 weft_scalar(g, WEFT_F32, 2 * attributes->frequency));
    return weft_gradient_set(context, 0, weft_add(g, dy, weft_mul(g, dy, weft_sin(g, phase))));
}

/* The same function from built-in ops, for ONNX export and for devices that have no kernel. */
static weft_status decompose_snake(weft_rewrite_context *context) {
    weft_graph *g = weft_rewrite_graph(context);
    const snake_attributes *attributes = weft_rewrite_attributes(context);
    weft_value *x = weft_rewrite_input(context, 0);
    weft_value *wave = weft_sin(g, weft_mul_scalar(g, x, attributes->frequency));
    weft_value *ripple = weft_mul_scalar(g, weft_square(g, wave), 1 / attributes->frequency);
    return weft_rewrite_set(context, 0, weft_add(g, x, ripple));
}

static const weft_op snake_op = {
    .size = sizeof(weft_op),
    .name = "snake",
    .min_inputs = 1,
    .max_inputs = 1,
    .output_count = 1,
    .attributes = (const weft_attribute[]){WEFT_ATTRIBUTE(snake_attributes, frequency), {0}},
    .infer_shape = infer_snake,
    .gradient = differentiate_snake,
    .compute = compute_snake,
    .decompose = decompose_snake,
};

/* A builder like any other. */
static weft_value *snake(weft_graph *g, weft_value *x, double frequency) {
    const weft_op *op = weft_find_op(g, snake_op.name);
    if (!op)
        op = weft_register_op(g, &snake_op);
    return weft_apply(g, op, WEFT_VALUES(x), &(snake_attributes){frequency}, NULL);
}

static weft_status print_snake(weft_tensor points) {
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_input(g, "x", WEFT_F32, WEFT_SHAPE(WEFT_ANY));
    weft_value *y = snake(g, x, 2);
    weft_executor *executor = weft_executor_new(g, NULL);
    weft_plan *plan = weft_compile(executor, WEFT_INFER, WEFT_VALUES(y), NULL);
    weft_tensor result;
    const bool failed =
        weft_feed(plan, x, points) || weft_run(plan) || weft_result(plan, y, &result);
    for (int64_t i = 0; !failed && i < result.shape.dims[0]; i++)
        printf("snake(%5.2f) = %9.6f\n", ((float *)points.data)[i], ((float *)result.data)[i]);
    weft_executor_free(executor);
    weft_graph_free(g);
    return failed ? weft_last_status() : WEFT_OK;
}

static weft_value *build_snake(weft_graph *g, weft_values inputs, void *argument) {
    (void)argument;
    return snake(g, inputs.items[0], 2);
}

int main(void) {
    const float numbers[] = {-1.5F, -0.25F, 0, 0.5F, 2};
    const weft_tensor points = WEFT_TENSOR(numbers, 5);
    if (print_snake(points) || weft_check_gradients(build_snake, NULL, &points, 1, NULL)) {
        (void)fprintf(stderr, "custom_op: %s\n", weft_last_error());
        return 1;
    }
    puts("The gradient agrees with finite differences.");
    return 0;
}
