/* Jacobians, Hessians and the Laplacian, against gradients that are taken one row at a time. */
#include "exec/program.h"
#include "ops/derivatives/user_ops.h"
#include "support/fixtures.h"

static weft_value *network(weft_graph *g, weft_value *x, int64_t width, int64_t outputs) {
    x = weft_tanh(g, weft_nn_linear(g, "a", x, width, NULL));
    x = weft_gelu(g, weft_nn_linear(g, "b", x, width, NULL));
    return weft_nn_linear(g, "c", weft_sigmoid(g, weft_nn_linear(g, "d", x, width, NULL)), outputs,
                          NULL);
}

static weft_shape joined(weft_shape first, weft_shape second) {
    for (int64_t axis = 0; axis < second.rank; axis++)
        first.dims[first.rank++] = second.dims[axis];
    return first;
}

/* The reference. The shapes are those that y and x have in a run. */
static weft_value *by_rows(weft_graph *g, weft_value *y, weft_shape y_shape, weft_value *x,
                           weft_shape x_shape) {
    const int64_t count = weft_shape_count(y_shape);
    weft_value **rows = test_allocate((size_t)count, sizeof(weft_value *));
    weft_value *flat = weft_reshape(g, y, WEFT_SHAPE(count));
    for (int64_t row = 0; row < count; row++)
        weft_gradients(g, weft_select(g, flat, 0, row), WEFT_VALUES(x), &rows[row]);
    return weft_reshape(g, weft_stack(g, (weft_values){rows, (size_t)count}, 0),
                        joined(y_shape, x_shape));
}

/* Frees the graph. */
static void assert_equal(weft_graph *g, weft_value *actual, weft_value *expected, weft_value *x,
                         weft_shape x_shape) {
    const weft_dtype dtype = weft_value_dtype(x);
    const weft_tensor *results =
        test_evaluate_all(g, WEFT_INFER, WEFT_VALUES(actual, expected),
                          FEEDS({x, test_random(dtype, x_shape, -2, 2, 5)}));
    double largest = 0;
    for (int64_t i = 0; i < weft_shape_count(results[1].shape); i++)
        largest = fmax(largest, fabs(test_at(results[1], i)));
    ck_assert_double_gt(largest, 0);
    ASSERT_CLOSE(results[0], results[1], test_tolerance(dtype) * fmin(largest, 1));
    weft_graph_free(g);
}

/* The low bit chooses the direction, and the next whether the batch's length is known. */
typedef struct model {
    weft_graph *g;
    weft_value *x, *y;
    weft_shape x_shape, y_shape;
} model;

static model batched_model(int variant) {
    const int64_t outputs = variant & 1 ? 2 : 4;
    model m = {weft_graph_new(), .x_shape = WEFT_SHAPE(2, 3), .y_shape = WEFT_SHAPE(2, outputs)};
    m.x = weft_input(m.g, "x", WEFT_F64, WEFT_SHAPE(variant & 2 ? WEFT_ANY : 2, 3));
    m.y = weft_softmax(m.g, network(m.g, m.x, 5, outputs), -1);
    return m;
}

REPEATED_TEST(a_jacobian_has_the_rows_of_gradients, 4) {
    const model m = batched_model(_i);
    weft_value *jacobian = weft_jacobian(m.g, m.y, m.x);
    ASSERT_BUILT(jacobian);
    const weft_shape declared = joined(weft_value_shape(m.y), weft_value_shape(m.x));
    ck_assert(wf_shapes_equal(wf_shape_of(jacobian), &declared));
    assert_equal(m.g, jacobian, by_rows(m.g, m.y, m.y_shape, m.x, m.x_shape), m.x, m.x_shape);
}

static weft_value *hessian_by_rows(const model *m) {
    return by_rows(m->g, by_rows(m->g, m->y, m->y_shape, m->x, m->x_shape),
                   joined(m->y_shape, m->x_shape), m->x, m->x_shape);
}

REPEATED_TEST(a_hessian_has_the_rows_of_second_gradients, 4) {
    model m = batched_model(_i);
    if (_i & 1) { /* a scalar */
        m.y = weft_sum(m.g, weft_square(m.g, m.y), NULL);
        m.y_shape = WEFT_SCALAR_SHAPE;
    } else {
        m.y = weft_slice(m.g, m.y, 1, 0, 1, 1);
        m.y_shape.dims[1] = 1;
    }
    assert_equal(m.g, weft_hessian(m.g, m.y, m.x), hessian_by_rows(&m), m.x, m.x_shape);
}

/* A plan multiplies the layers' matrices together first, when they are much wider than x. */
REPEATED_TEST(the_hessian_of_a_wide_network_is_right, 2) {
    model m = {weft_graph_new(), .x_shape = WEFT_SHAPE(4), .y_shape = WEFT_SHAPE(3)};
    m.x = weft_input(m.g, "x", _i ? WEFT_F32 : WEFT_F64, m.x_shape);
    m.y = network(m.g, m.x, 33, 3);
    assert_equal(m.g, weft_hessian(m.g, m.y, m.x), hessian_by_rows(&m), m.x, m.x_shape);
}

/* Rows [outputs, inputs, width] must not pass through a product with a square layer. */
TEST(a_hessians_work_does_not_grow_as_its_rows_times_the_weights) {
    enum { INPUTS = 12, WIDTH = 128, OUTPUTS = 8 };
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_input(g, "x", WEFT_F32, WEFT_SHAPE(INPUTS));
    weft_value *hessian = weft_hessian(g, network(g, x, WIDTH, OUTPUTS), x);
    weft_executor *executor = test_executor(g, NULL);
    weft_plan *plan = weft_compile(executor, WEFT_INFER, WEFT_VALUES(hessian), NULL);
    ASSERT_OK(test_run(plan, FEEDS({x, test_zeros(WEFT_F32, WEFT_SHAPE(INPUTS))})));
    const wf_program *program = plan->current;
    double flops = 0;
    for (size_t i = 0; i < program->graph->nodes.count; i++)
        flops += program->live[i] ? program->graph->nodes.items[i]->flops : 0;
    ck_assert_double_lt(flops, 2.0 * OUTPUTS * INPUTS * WIDTH * WIDTH);
    weft_executor_free(executor);
    weft_graph_free(g);
}

/* In training the samples of a BatchNorm affect each other. */
REPEATED_TEST(a_batch_norm_has_a_jacobian_in_each_mode, 4) {
    model m = batched_model(_i & 1);
    weft_graph *g = m.g;
    m.y = weft_nn_batch_norm(g, "norm", m.y, NULL);
    const weft_tensor *results = test_evaluate_all(
        g, _i & 2 ? WEFT_TRAIN : WEFT_INFER,
        WEFT_VALUES(weft_jacobian(g, m.y, m.x), by_rows(g, m.y, m.y_shape, m.x, m.x_shape)),
        FEEDS({m.x, test_random(WEFT_F64, m.x_shape, -2, 2, 5)}));
    ASSERT_CLOSE(results[0], results[1], 1e-11);
    weft_graph_free(g);
}

/* Other samples' entries of the whole Jacobian are zeros, so a sum leaves each sample's own. */
REPEATED_TEST(each_sample_has_its_own_jacobian, 4) {
    const model m = batched_model(_i);
    weft_value *whole = by_rows(m.g, m.y, m.y_shape, m.x, m.x_shape);
    assert_equal(m.g, weft_batch_jacobian(m.g, m.y, m.x), weft_sum(m.g, whole, WEFT_AXES(2)), m.x,
                 m.x_shape);
}

/* The Laplacian of |x|^4 in d dimensions is (4 d + 8) |x|^2. */
REPEATED_TEST(the_laplacian_is_that_of_each_point, 3) {
    const weft_shape declared[] = {WEFT_SHAPE(3), WEFT_SHAPE(WEFT_ANY, WEFT_ANY),
                                   WEFT_SHAPE(2, 4, 3)};
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_input(g, "x", WEFT_F64, declared[_i]);
    weft_value *squares = weft_sum(g, weft_square(g, x), WEFT_AXES(-1));
    assert_equal(g, weft_laplacian(g, weft_square(g, squares), x), weft_mul_scalar(g, squares, 20),
                 x, _i == 1 ? WEFT_SHAPE(5, 3) : declared[_i]);
}

/* Five steps of a recurrent map, of which each takes one side of a branch. */
REPEATED_TEST(they_pass_through_loops_and_norms, 3) {
    model m = {weft_graph_new(), .x_shape = WEFT_SHAPE(3), .y_shape = WEFT_SHAPE(_i ? 2 : 3)};
    weft_graph *g = m.g;
    m.x = weft_input(g, "x", WEFT_F64, m.x_shape);
    weft_loop_options options = WEFT_LOOP_DEFAULTS;
    options.most_trips = 5;
    weft_loop *loop = weft_loop_begin(g, &options);
    weft_value *h = weft_loop_carry(loop, m.x);
    weft_if *branch =
        weft_if_begin(g, weft_less(g, weft_select(g, h, 0, 0), weft_select(g, h, 0, 1)));
    weft_value *swapped = weft_roll(g, weft_sin(g, h), 0, 1);
    weft_if_end(branch);
    weft_value *step = weft_nn_linear(g, "step", weft_if_result(branch, swapped, h), 3, NULL);
    weft_loop_next(loop, h, weft_add(g, h, weft_nn_rms_norm(g, "norm", step, NULL)));
    weft_loop_end(loop);
    m.y = weft_slice(g, weft_loop_final(loop, h), 0, 0, m.y_shape.dims[0], 1);
    if (_i == 2)
        assert_equal(g, weft_hessian(g, m.y, m.x), hessian_by_rows(&m), m.x, m.x_shape);
    else
        assert_equal(g, weft_jacobian(g, m.y, m.x), by_rows(g, m.y, m.y_shape, m.x, m.x_shape), m.x,
                     m.x_shape);
}

/* Some forms of the op allow only one direction, whichever the shapes favour. */
REPEATED_TEST(a_users_op_has_a_jacobian_in_any_form, 2 * (CUBE_FORMS + 1)) {
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_input(g, "x", WEFT_F64, WEFT_SHAPE(3));
    const int64_t count = _i % 2 ? 2 : 3;
    weft_value *y = weft_slice(g, user_cube(g, x, (cube_form)(_i / 2)), 0, 0, count, 1);
    weft_value *same = weft_slice(g, weft_pow_scalar(g, x, 3), 0, 0, count, 1);
    assert_equal(g, weft_jacobian(g, y, x), by_rows(g, same, WEFT_SHAPE(count), x, WEFT_SHAPE(3)),
                 x, WEFT_SHAPE(3));
}

/* The other direction would need 10^10 elements. */
REPEATED_TEST(the_cheaper_direction_is_taken, 2) {
    enum { MANY = 100000 };
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_input(g, "x", WEFT_F32, WEFT_SHAPE(_i ? MANY : 2));
    weft_value *y = weft_tanh(g, weft_nn_linear(g, "layer", x, _i ? 2 : MANY, NULL));
    weft_executor *executor = test_executor(g, NULL);
    weft_plan *plan = weft_compile(executor, WEFT_INFER, WEFT_VALUES(weft_jacobian(g, y, x)), NULL);
    weft_report report = WEFT_REPORT_DEFAULTS;
    ASSERT_OK(weft_feed_shape(plan, x, weft_value_shape(x)));
    ASSERT_OK(weft_plan_report(plan, &report));
    ck_assert_uint_lt(report.arena_bytes, 100 * MANY);
    weft_executor_free(executor);
    weft_graph_free(g);
}

TEST(the_graph_does_not_grow_with_the_rows) {
    size_t nodes[2];
    for (int i = 0; i < 2; i++) {
        weft_graph *g = weft_graph_new();
        weft_value *x = weft_input(g, "x", WEFT_F32, WEFT_SHAPE(i ? 300 : 3));
        weft_value *y = network(g, x, 8, i ? 200 : 2);
        ASSERT_BUILT(weft_hessian(g, y, x));
        ASSERT_BUILT(weft_laplacian(g, y, x));
        nodes[i] = g->nodes.count;
        weft_graph_free(g);
    }
    ck_assert_uint_eq(nodes[0], nodes[1]);
}

TEST(shapes_that_cannot_serve_are_refused) {
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_input(g, "x", WEFT_F32, WEFT_SHAPE(2, 2, 2));
    weft_attempt_begin(g);
    ck_assert_ptr_null(weft_hessian(g, x, x));
    ASSERT_FAILS(weft_attempt_end(g), WEFT_ERROR_SHAPE, "would have more than 8 axes");
    weft_attempt_begin(g);
    ck_assert_ptr_null(weft_batch_jacobian(g, weft_flatten(g, x, 0, 1), x));
    ASSERT_FAILS(weft_attempt_end(g), WEFT_ERROR_SHAPE, "the same samples");
    ck_assert_ptr_null(weft_laplacian(g, NULL, x));
    ASSERT_FAILS(weft_graph_status(g), WEFT_ERROR_ARGUMENT, "the value to differentiate");
    ck_assert_ptr_null(weft_jacobian(NULL, x, x));
    weft_graph_free(g);
}

static weft_status plan_hessian(const weft_allocator *allocator, void *unused) {
    (void)unused;
    weft_graph_options options = WEFT_GRAPH_DEFAULTS;
    options.allocator = allocator;
    weft_graph *g = weft_graph_new_with(&options);
    weft_value *x = weft_input(g, "x", WEFT_F32, WEFT_SHAPE(4));
    weft_value *y = network(g, x, 32, 3);
    weft_value *hessian = weft_hessian(g, y, x), *laplacian = weft_laplacian(g, y, x);
    weft_executor *executor = weft_executor_new(g, NULL);
    weft_plan *plan = weft_compile(executor, WEFT_INFER, WEFT_VALUES(hessian, laplacian), NULL);
    weft_report report = WEFT_REPORT_DEFAULTS;
    weft_status status = weft_feed_shape(plan, x, WEFT_SHAPE(4));
    status = status ? status : weft_plan_report(plan, &report);
    weft_executor_free(executor);
    weft_graph_free(g);
    return status;
}

TEST(any_allocation_may_fail) {
    test_each_allocation_failing(plan_hessian, NULL);
}
