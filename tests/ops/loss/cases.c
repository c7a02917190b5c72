#include "support/op_case.h"

static double *loss_output(op_reference *r, weft_shape shape) {
    double *loss = op_output(r, 0, shape);
    r->out[0].dtype = r->dtype == WEFT_F64 ? WEFT_F64 : WEFT_F32;
    return loss;
}

/* ints[0] is always the reduction. */
static void reduce(op_reference *r, weft_shape shape, const double *losses, double divisor) {
    const bool keeps = r->row->ints[0] == WEFT_LOSS_NONE;
    double *output = loss_output(r, keeps ? shape : WEFT_SCALAR_SHAPE);
    for (int64_t i = 0; i < weft_shape_count(shape); i++)
        output[keeps ? i : 0] += losses[i];
    if (r->row->ints[0] == WEFT_LOSS_MEAN && divisor != 0)
        output[0] /= divisor;
}

/* ---- Over classes. Inputs: scores, targets, class weights. reals[0]: the smoothing ---- */

enum { REDUCTION, AXIS, IGNORED, IS_NLL };

static weft_value *build_classes(op_build *b) {
    weft_cross_entropy_options options = WEFT_CROSS_ENTROPY_DEFAULTS;
    options.reduction = (weft_loss_reduction)b->row->ints[REDUCTION];
    options.class_axis = (int32_t)b->row->ints[AXIS];
    options.ignore_index = b->row->ints[IGNORED];
    options.label_smoothing = b->row->reals[0];
    options.class_weights = b->in[2];
    return (b->row->ints[IS_NLL] ? weft_nll_loss : weft_cross_entropy)(b->graph, b->in[0], b->in[1],
                                                                       &options);
}

static double log_sum_exp(const double *x, int64_t count, int64_t stride) {
    double largest = -INFINITY, total = 0;
    for (int64_t c = 0; c < count; c++)
        largest = fmax(largest, x[c * stride]);
    for (int64_t c = 0; c < count; c++)
        total += exp(x[c * stride] - largest);
    return largest + log(total);
}

static void classes_reference(op_reference *r) {
    const op_array *scores = &r->in[0], *targets = &r->in[1];
    const double *weights = r->in[2].data, smoothing = r->row->reals[0];
    const int64_t rank = scores->shape.rank, axis = (r->row->ints[AXIS] + rank) % rank;
    const int64_t classes = scores->shape.dims[axis];
    const bool soft = targets->shape.rank == rank;
    weft_shape shape = {0};
    int64_t stride = 1;
    for (int64_t i = 0; i < rank; i++) {
        if (i != axis)
            shape.dims[shape.rank++] = scores->shape.dims[i];
        stride *= i > axis ? scores->shape.dims[i] : 1;
    }
    double *losses = test_allocate((size_t)weft_shape_count(shape), sizeof *losses), divisor = 0;
    for (int64_t sample = 0; sample < weft_shape_count(shape); sample++) {
        const int64_t first = sample / stride * classes * stride + sample % stride;
        const int64_t label = (int64_t)targets->data[sample];
        if (!soft && label == r->row->ints[IGNORED])
            continue;
        divisor += soft || !weights ? 1 : weights[label];
        const double shift =
            r->row->ints[IS_NLL] ? 0 : log_sum_exp(scores->data + first, classes, stride);
        for (int64_t c = 0; c < classes; c++) {
            const double given = soft ? targets->data[first + c * stride] : c == label;
            const double target = given * (1 - smoothing) + smoothing / (double)classes;
            losses[sample] +=
                target * (weights ? weights[c] : 1) * (shift - scores->data[first + c * stride]);
        }
    }
    reduce(r, shape, losses, divisor);
}

static const op_excuse class_excuses[] = {
    {"Each sample's weighted loss, and the sum of the weights, must fit in f32.", OP_AT_LARGEST,
     .dtypes = OP_RANGE_OF_F32},
    {"Each sample's loss times its weight must fit in f32.", OP_AT_HUGE,
     .inputs = OP_INPUT(0) | OP_INPUT(2), .dtypes = OP_RANGE_OF_F32},
    {0}};

#define CLASSES(name) name, build_classes, .excuses = class_excuses, .reference = classes_reference
#define LABELS(type, classes, ...)                                                                 \
    { __VA_ARGS__, .dtype = (type), .high = (classes) }
#define WEIGHTS(classes)                                                                           \
    { DIMS(classes), .low = 0.2, .high = 2, .flags = IN_NO_GRADIENT | IN_FIXED }
#define PROBABILITIES(...)                                                                         \
    { DIMS(__VA_ARGS__), .low = 0.05, .high = 0.4 }

/* clang-format off */
static const op_case class_rows[] = {
    {CLASSES("cross_entropy"), {{DIMS(21, 10)}, LABELS(WEFT_I32, 10, DIMS(21))},
     .ints = {WEFT_LOSS_MEAN, 1, -100}, .flags = OP_SECOND_DERIVATIVE},
    {CLASSES("cross_entropy_sum"), {{DIMS(5, 65)}, LABELS(WEFT_I64, 65, DIMS(5))},
     .ints = {WEFT_LOSS_SUM, 1, -100}},
    {CLASSES("cross_entropy_of_sequences"), {{DIMS(2, 3, 16)}, LABELS(WEFT_U8, 16, DIMS(2, 3))},
     .ints = {WEFT_LOSS_NONE, -1, -100}, .flags = OP_SECOND_DERIVATIVE},
    {CLASSES("cross_entropy_of_signed_bytes"), {{DIMS(9, 3)}, {DIMS(9), .dtype = WEFT_I8, .low = -1, .high = 3}},
     .ints = {WEFT_LOSS_SUM, 1, -1}, .dtypes = OP_TYPE(WEFT_F32)},
    {CLASSES("cross_entropy_of_one_sample"), {{DIMS(7)}, LABELS(WEFT_I32, 7, NO_DIMS)},
     .ints = {WEFT_LOSS_MEAN, 1, -100}},
    {CLASSES("cross_entropy_ignoring"),
     {{DIMS(6, 5)}, {DIMS(6), .dtype = WEFT_I64, ELEMENTS(4, -100, 0, 2, -100, 1)}},
     .ints = {WEFT_LOSS_MEAN, 1, -100}},
    {CLASSES("cross_entropy_weighted"), {{DIMS(9, 4)}, LABELS(WEFT_I32, 4, DIMS(9)), WEIGHTS(4)},
     .ints = {WEFT_LOSS_MEAN, 1, -100}},
    {CLASSES("cross_entropy_smoothed"), {{DIMS(4, 19)}, LABELS(WEFT_I32, 19, DIMS(4))},
     .ints = {WEFT_LOSS_NONE, 1, -100}, .reals = {0.1}},
    {CLASSES("cross_entropy_with_everything"),
     {{DIMS(6, 18)}, {DIMS(6), .dtype = WEFT_I32, ELEMENTS(17, 3, 0, 16, 3, 9)}, WEIGHTS(18)},
     .ints = {WEFT_LOSS_MEAN, 1, 3}, .reals = {0.3}, .flags = OP_SECOND_DERIVATIVE},
    {CLASSES("cross_entropy_of_images"),
     {{DIMS(2, 4, 3, 7)}, LABELS(WEFT_I64, 4, DIMS(2, 3, 7)), WEIGHTS(4)},
     .ints = {WEFT_LOSS_MEAN, 1, 2}, .reals = {0.2}, .flags = OP_SECOND_DERIVATIVE},
    {CLASSES("cross_entropy_of_nothing"), {{DIMS(0, 5)}, LABELS(WEFT_I32, 5, DIMS(0))},
     .ints = {WEFT_LOSS_MEAN, 1, -100}},
    {CLASSES("cross_entropy_far_from_zero"),
     {{DIMS(4, 9), .low = 20000, .high = 20008}, LABELS(WEFT_I32, 9, DIMS(4))},
     .ints = {WEFT_LOSS_NONE, 1, -100}, .flags = OP_NO_GRADIENT},
    {CLASSES("cross_entropy_threaded"), {{DIMS(70, 601)}, LABELS(WEFT_I32, 601, DIMS(70))},
     .ints = {WEFT_LOSS_MEAN, 1, -100}, .dtypes = OP_TYPE(WEFT_F32)},
    {CLASSES("cross_entropy_soft"), {{DIMS(4, 5)}, PROBABILITIES(4, 5)},
     .ints = {WEFT_LOSS_MEAN, 1}, .flags = OP_SECOND_DERIVATIVE},
    {CLASSES("cross_entropy_soft_with_everything"),
     {{DIMS(2, 5, 3)}, PROBABILITIES(2, 5, 3), WEIGHTS(5)},
     .ints = {WEFT_LOSS_NONE, 1}, .reals = {0.2}},
    {CLASSES("nll"), {{DIMS(7, 5), .low = -4, .high = -1}, LABELS(WEFT_I32, 5, DIMS(7))},
     .ints = {WEFT_LOSS_MEAN, 1, -100, 1}, .flags = OP_SECOND_DERIVATIVE},
    {CLASSES("nll_of_images"),
     {{DIMS(2, 3, 5), .low = -4, .high = -1}, LABELS(WEFT_I64, 3, DIMS(2, 5)), WEIGHTS(3)},
     .ints = {WEFT_LOSS_NONE, 1, 0, 1}},
};
/* clang-format on */
OP_CASES(loss, class_rows)

/* ---- Element by element. ints[1]: which loss. reals[0]: Huber's delta ---- */

enum { MSE, L1, HUBER, BCE };

static weft_value *build_elements(op_build *b) {
    const weft_loss_reduction reduction = (weft_loss_reduction)b->row->ints[0];
    const weft_loss_options plain = {sizeof plain, reduction, 0};
    const weft_huber_loss_options huber = {sizeof huber, reduction, 0, b->row->reals[0]};
    const weft_bce_with_logits_options bce = {sizeof bce, reduction, 0, b->in[2], b->in[3]};
    switch (b->row->ints[1]) {
    case MSE:
        return weft_mse_loss(b->graph, b->in[0], b->in[1], &plain);
    case L1:
        return weft_l1_loss(b->graph, b->in[0], b->in[1], &plain);
    case HUBER:
        return weft_huber_loss(b->graph, b->in[0], b->in[1], &huber);
    default:
        return weft_bce_with_logits(b->graph, b->in[0], b->in[1], &bce);
    }
}

static double weight_at(const op_reference *r, int input, int64_t i) {
    return r->in[input].data ? op_broadcast_at(&r->in[input], r->in[0].shape, i) : 1;
}

static double element_loss(const op_reference *r, int64_t i) {
    const double x = r->in[0].data[i], target = r->in[1].data[i], delta = r->row->reals[0];
    const double distance = fabs(x - target);
    switch (r->row->ints[1]) {
    case MSE:
        return distance * distance;
    case L1:
        return distance;
    case HUBER:
        return distance < delta ? distance * distance / 2 : delta * (distance - delta / 2);
    default:
        return weight_at(r, 2, i) *
               (weight_at(r, 3, i) * target * log1p(exp(-x)) + (1 - target) * log1p(exp(x)));
    }
}

static void elements_reference(op_reference *r) {
    double *losses = test_allocate((size_t)r->in[0].count, sizeof *losses);
    for (int64_t i = 0; i < r->in[0].count; i++)
        losses[i] = element_loss(r, i);
    reduce(r, r->in[0].shape, losses, (double)r->in[0].count);
}

static const op_excuse bce_excuses[] = {
    {"A target is a probability. The two terms of a huge one overflow before they cancel.",
     OP_AT_LARGEST, .inputs = OP_INPUT(1), .dtypes = OP_RANGE_OF_F32},
    {0}};

#define PAIR(name) name, build_elements, elements_reference

/* L1 and Huber get elements that keep finite differences off their corners. */
/* clang-format off */
static const op_case element_rows[] = {
    {PAIR("mse"), {{DIMS(3, 7)}, {DIMS(3, 7)}}, .ints = {WEFT_LOSS_MEAN, MSE},
     .flags = OP_SECOND_DERIVATIVE},
    {PAIR("mse_none"), {{DIMS(5)}, {DIMS(5)}}, .ints = {WEFT_LOSS_NONE, MSE}},
    {PAIR("l1"), {{DIMS(2, 3), ELEMENTS(-2, 0.5, 3)}, {DIMS(2, 3), ELEMENTS(1, -1)}},
     .ints = {WEFT_LOSS_SUM, L1}},
    {PAIR("huber"), {{DIMS(2, 3), ELEMENTS(-2, 0.5, 3)}, {DIMS(2, 3), ELEMENTS(1, -1)}},
     .ints = {WEFT_LOSS_MEAN, HUBER}, .reals = {1.25}, .flags = OP_SECOND_DERIVATIVE},
    {PAIR("bce"), {{DIMS(4, 5)}, {DIMS(4, 5), .high = 1}}, .ints = {WEFT_LOSS_MEAN, BCE},
     .flags = OP_SECOND_DERIVATIVE, .excuses = bce_excuses},
    {PAIR("bce_weighted"),
     {{DIMS(4, 5)}, {DIMS(4, 5), .high = 1}, {DIMS(4, 1), .high = 2}, {DIMS(5), .high = 3}},
     .ints = {WEFT_LOSS_NONE, BCE}},
    {PAIR("bce_confident"), {{DIMS(6), ELEMENTS(-300, 20, 300)}, {DIMS(6), ELEMENTS(0, 1)}},
     .ints = {WEFT_LOSS_NONE, BCE}, .flags = OP_NO_GRADIENT},
};
/* clang-format on */
OP_CASES(loss, element_rows)
