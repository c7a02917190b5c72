/* What the norms refuse, and how they say so. */
#include "ops/norm/parts.h"
#include "support/fixtures.h"

static weft_graph *g;

/* Starts a new graph. */
static weft_value *x_of(weft_dtype dtype, weft_shape shape) {
    g = weft_graph_new();
    return weft_input(g, "x", dtype, shape);
}

static weft_value *zeros(weft_dtype dtype, weft_shape shape) {
    return weft_constant(g, test_zeros(dtype, shape));
}

#define ASSERT_REFUSED(built, status, part)                                                        \
    do {                                                                                           \
        ck_assert_ptr_null(built);                                                                 \
        ASSERT_FAILS(weft_graph_status(g), (status), (part));                                      \
        weft_graph_free(g);                                                                        \
    } while (0)

TEST(epsilon_must_be_finite_and_positive) {
    const double bad[] = {0, -1e-5, NAN, INFINITY};
    weft_norm_options options = WEFT_NORM_DEFAULTS;
    for (int i = 0; i < 4; i++) {
        options.epsilon = bad[i];
        weft_value *x = x_of(WEFT_F32, WEFT_SHAPE(2, 4));
        ASSERT_REFUSED(weft_rms_norm(g, x, NULL, NULL, &options), WEFT_ERROR_ARGUMENT, "epsilon");
    }
}

TEST(x_must_fit_the_norm) {
    weft_value *x = x_of(WEFT_F32, WEFT_SHAPE(2, 0));
    ASSERT_REFUSED(weft_layer_norm(g, x, NULL, NULL, NULL), WEFT_ERROR_SHAPE, "width of 0");
    x = x_of(WEFT_F32, WEFT_SHAPE(2, 4, 0));
    ASSERT_REFUSED(weft_group_norm(g, x, 2, NULL, NULL, NULL), WEFT_ERROR_SHAPE, "width of 0");
    x = x_of(WEFT_F32, WEFT_SCALAR_SHAPE);
    ASSERT_REFUSED(weft_layer_norm(g, x, NULL, NULL, NULL), WEFT_ERROR_SHAPE, "last 1 axes of []");
    x = x_of(WEFT_F32, WEFT_SHAPE(4));
    ASSERT_REFUSED(weft_batch_norm(g, x, NULL, NULL, NULL, NULL, NULL), WEFT_ERROR_SHAPE,
                   "channel axis");
    x = x_of(WEFT_I32, WEFT_SHAPE(2, 4));
    ASSERT_REFUSED(weft_layer_norm(g, x, NULL, NULL, NULL), WEFT_ERROR_DTYPE, "x is i32");
    x_of(WEFT_F32, WEFT_SHAPE(2, 4));
    ASSERT_REFUSED(weft_layer_norm(g, NULL, NULL, NULL, NULL), WEFT_ERROR_ARGUMENT, "x of a norm");
}

TEST(groups_must_divide_the_channels) {
    const int64_t bad[] = {4, 0, -1, 12};
    for (int i = 0; i < 4; i++) {
        weft_value *x = x_of(WEFT_F32, WEFT_SHAPE(2, 6, 4));
        ASSERT_REFUSED(weft_group_norm(g, x, bad[i], NULL, NULL, NULL), WEFT_ERROR_SHAPE,
                       "groups do not divide the channels, axis 1 of [2, 6, 4]");
    }
}

TEST(operands_must_fit_x) {
    weft_value *x = x_of(WEFT_F32, WEFT_SHAPE(WEFT_ANY, 256));
    ASSERT_REFUSED(weft_layer_norm(g, x, NULL, zeros(WEFT_F32, WEFT_SHAPE(128)), NULL),
                   WEFT_ERROR_SHAPE,
                   "the bias is [128], but for an x of [?, 256] it must be [256]");
    x = x_of(WEFT_F16, WEFT_SHAPE(2, 4));
    ASSERT_REFUSED(weft_layer_norm(g, x, zeros(WEFT_BF16, WEFT_SHAPE(4)), NULL, NULL),
                   WEFT_ERROR_DTYPE,
                   "the scale is bf16, but for an x of f16 it must be f16 or f32");
    x = x_of(WEFT_F32, WEFT_SHAPE(2, 4));
    weft_value *sum = x;
    ASSERT_REFUSED(weft_add_rms_norm(g, x, zeros(WEFT_F32, WEFT_SHAPE(4)), NULL, NULL, &sum, NULL),
                   WEFT_ERROR_SHAPE, "the residual is [4]");
    ck_assert_ptr_null(sum);
}

TEST(shapes_are_checked_again_when_bound) {
    weft_value *x = x_of(WEFT_F32, WEFT_SHAPE(2, WEFT_ANY));
    weft_value *y = weft_layer_norm(g, x, zeros(WEFT_F32, WEFT_SHAPE(4)), NULL, NULL);
    ASSERT_FAILS(test_try(g, y, FEEDS({x, test_zeros(WEFT_F32, WEFT_SHAPE(2, 5))})),
                 WEFT_ERROR_SHAPE, "the scale is [4]");
    ASSERT_FAILS(test_try(g, y, FEEDS({x, test_zeros(WEFT_F32, WEFT_SHAPE(2, 0))})),
                 WEFT_ERROR_SHAPE, "width of 0");
    weft_graph_free(g);
}

TEST(running_statistics_must_be_usable) {
    weft_norm_options options = WEFT_NORM_DEFAULTS;
    weft_value *x = x_of(WEFT_F32, WEFT_SHAPE(2, 3)), *three = zeros(WEFT_F32, WEFT_SHAPE(3));
    weft_value *y = weft_batch_norm(g, x, NULL, NULL, three, three, NULL);
    ASSERT_FAILS(test_try(g, y, FEEDS({x, test_zeros(WEFT_F32, WEFT_SHAPE(2, 3))})),
                 WEFT_ERROR_ARGUMENT, "must be variables");
    ASSERT_REFUSED(weft_batch_norm(g, x, NULL, NULL, three, NULL, NULL), WEFT_ERROR_ARGUMENT,
                   "both running statistics or neither");

    x = x_of(WEFT_F32, WEFT_SHAPE(2, 4));
    three = zeros(WEFT_F32, WEFT_SHAPE(3));
    ASSERT_REFUSED(weft_batch_norm(g, x, NULL, NULL, three, three, NULL), WEFT_ERROR_SHAPE,
                   "the running mean is [3]");

    x = x_of(WEFT_F32, WEFT_SHAPE(2, 3));
    three = zeros(WEFT_F32, WEFT_SHAPE(3));
    options.momentum = 1.5;
    ASSERT_REFUSED(weft_batch_norm(g, x, NULL, NULL, three, three, &options), WEFT_ERROR_ARGUMENT,
                   "momentum");

    x = x_of(WEFT_F32, WEFT_SHAPE(2, 3));
    options.frozen = 1;
    ASSERT_REFUSED(weft_batch_norm(g, x, NULL, NULL, NULL, NULL, &options), WEFT_ERROR_ARGUMENT,
                   "to be frozen");
}

TEST(given_statistics_must_fit) {
    weft_value *x = x_of(WEFT_F32, WEFT_SHAPE(2, 4)), *gradients[3] = {x, x, x};
    weft_value *four = zeros(WEFT_F32, WEFT_SHAPE(4));
    weft_norm_backward(g, WEFT_LAYER_NORM, x, x, NULL, four, four, gradients, NULL);
    ASSERT_REFUSED(gradients[2], WEFT_ERROR_SHAPE,
                   "the variance is [4], but for an x of [2, 4] it must be [2]");
    x = x_of(WEFT_F32, WEFT_SHAPE(2, 4));
    ASSERT_REFUSED(weft_norm_forward(g, (weft_norm_kind)9, x, NULL, NULL, x, x, NULL),
                   WEFT_ERROR_ARGUMENT, "no kind of norm");
    x = x_of(WEFT_F32, WEFT_SHAPE(2, 4));
    ASSERT_REFUSED(weft_norm_mean(g, x), WEFT_ERROR_ARGUMENT, "x is no norm");
}

/* A damaged model file can wire them in any way. */
TEST(private_ops_check_their_operands) {
    struct {
        wf_norm_attributes norm;
        int64_t extent;
    } view = {{.kind = WEFT_GROUP_NORM, .epsilon = 1}, 0};
    weft_value *x = x_of(WEFT_F32, WEFT_SHAPE(2, 4));
    ASSERT_REFUSED(wf_apply(g, &wf_norm_view_op, WEFT_VALUES(x, x), &view, NULL), WEFT_ERROR_SHAPE,
                   "0 groups");
    view.norm.groups = 2;
    x = x_of(WEFT_F32, WEFT_SHAPE(2, 4));
    weft_value *few = zeros(WEFT_F32, WEFT_SHAPE(1));
    ASSERT_FAILS(test_try(g, wf_apply(g, &wf_norm_view_op, WEFT_VALUES(few, x), &view, NULL), NULL),
                 WEFT_ERROR_SHAPE, "cannot view [1] as");
    view.extent = 1000;
    ASSERT_REFUSED(wf_apply(g, &wf_norm_view_op, WEFT_VALUES(x, x), &view, NULL),
                   WEFT_ERROR_ARGUMENT, "extent");
    x = x_of(WEFT_F32, WEFT_SHAPE(2, 4));
    weft_value *w = weft_parameter(g, "w", WEFT_F32, WEFT_SHAPE(1), weft_init_fill(0));
    ASSERT_REFUSED(wf_apply(g, &wf_norm_track_op, WEFT_VALUES(x, w, w, w), &view, NULL),
                   WEFT_ERROR_ARGUMENT, "only a plan");
}

/* Only a saved graph can give `axes` to a norm with channels. It means nothing there. */
TEST(a_factor_along_the_last_axis_is_never_taken_for_a_scale_per_channel) {
    const wf_norm_attributes norm = {
        .kind = WEFT_GROUP_NORM, .axes = 1, .groups = 1, .epsilon = 1e-12};
    weft_value *x = x_of(WEFT_F32, WEFT_SHAPE(1, 2, 2));
    weft_value *y = weft_mul(g, wf_apply(g, &wf_norm_op, WEFT_VALUES(x), &norm, NULL),
                             weft_constant(g, TENSOR_OF(WEFT_F32, WEFT_SHAPE(2), 2, 3)));
    ASSERT_ELEMENTS(
        test_evaluate(g, y, FEEDS({x, TENSOR_OF(WEFT_F32, WEFT_SHAPE(1, 2, 2), -1, 1)})), 1e-5, -2,
        3);
    weft_graph_free(g);
}
