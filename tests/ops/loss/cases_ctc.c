/* Inputs: log-probabilities, targets, input lengths and target lengths. */
#include "support/op_case.h"

enum { REDUCTION, BLANK, ZERO_INFINITY };

static weft_value *build_ctc(op_build *b) {
    weft_ctc_loss_options options = WEFT_CTC_LOSS_DEFAULTS;
    options.reduction = (weft_loss_reduction)b->row->ints[REDUCTION];
    options.blank = b->row->ints[BLANK];
    options.zero_infinity = (int32_t)b->row->ints[ZERO_INFINITY];
    return weft_ctc_loss(b->graph, b->in[0], b->in[1], b->in[2], b->in[3], &options);
}

static double log_of_sum(double a, double b) {
    return a == -INFINITY ? b : b == -INFINITY ? a : fmax(a, b) + log1p(exp(-fabs(a - b)));
}

static double sequence_loss(const op_reference *r, int64_t sequence, int64_t labels) {
    const int64_t *dims = r->in[0].shape.dims, states = 2 * labels + 1;
    const int64_t frames = r->in[2].data ? (int64_t)r->in[2].data[sequence] : dims[0];
    const double *target = r->in[1].data + sequence * r->in[1].shape.dims[1];
    double *alpha = test_allocate((size_t)states, sizeof *alpha);
    for (int64_t s = 1; s < states; s++)
        alpha[s] = -INFINITY;
    for (int64_t t = 0; t < frames; t++) {
        for (int64_t s = states - 1; s >= 0; s--) {
            const int64_t c = s % 2 ? (int64_t)target[s / 2] : r->row->ints[BLANK];
            if (s > 0)
                alpha[s] = log_of_sum(alpha[s], alpha[s - 1]);
            if (s % 2 && s > 1 && target[s / 2] != target[s / 2 - 1])
                alpha[s] = log_of_sum(alpha[s], alpha[s - 2]);
            alpha[s] += r->in[0].data[(t * dims[1] + sequence) * dims[2] + c];
        }
    }
    return -log_of_sum(alpha[states - 1], labels ? alpha[states - 2] : -INFINITY);
}

static void ctc_reference(op_reference *r) {
    const int64_t batch = r->in[0].shape.dims[1], reduction = r->row->ints[REDUCTION];
    const bool keeps = reduction == WEFT_LOSS_NONE;
    double *output = op_output(r, 0, keeps ? WEFT_SHAPE(batch) : WEFT_SCALAR_SHAPE);
    r->out[0].dtype = r->dtype == WEFT_F64 ? WEFT_F64 : WEFT_F32;
    for (int64_t i = 0; i < batch; i++) {
        const int64_t labels = r->in[3].data ? (int64_t)r->in[3].data[i] : r->in[1].shape.dims[1];
        double loss = sequence_loss(r, i, labels);
        if (loss == INFINITY && r->row->ints[ZERO_INFINITY])
            loss = 0;
        if (reduction == WEFT_LOSS_MEAN)
            loss /= (double)batch * fmax(1, (double)labels);
        output[keeps ? i : 0] += loss;
    }
}

static const op_excuse excuses[] = {
    {"+infinity is no log-probability, and gives NaN. test_ctc.c covers -infinity.",
     .edges = OP_AT_INFINITIES},
    {"A probability near 1 is rounded in f64, so a loss below 1e-16 is lost.", .edges = OP_AT_TINY},
    {"A sequence's loss is a sum that must fit the type.", .edges = OP_AT_LARGEST},
    {"Paths that tie in f64 share the gradient, and huge sums round to ties.", OP_AT_HUGE,
     .from = OP_FIRST_DERIVATIVES},
    {0}};

#define CTC(name) name, build_ctc, ctc_reference, .excuses = excuses, .inputs =
#define SCORES(...)                                                                                \
    { DIMS(__VA_ARGS__), .low = -4, .high = 0 }

/* clang-format off */
static const op_case ctc_rows[] = {
    {CTC("ctc") {SCORES(7, 4, 5), {DIMS(4, 3), WEFT_I64, ELEMENTS(1, 1, 2, 4, 3, 4, 2, -9, 99)},
                 {DIMS(4), WEFT_I64, ELEMENTS(7, 5, 3, 4)}, {DIMS(4), WEFT_I32, ELEMENTS(3, 3, 1, 0)}}},
    {CTC("ctc_whole_axes") {SCORES(21, 2, 4), {DIMS(2, 9), WEFT_I32, 0, 3}},
     .ints = {WEFT_LOSS_MEAN, 3}, .dtypes = OP_TYPE(WEFT_F32) | OP_TYPE(WEFT_F64)},
    {CTC("ctc_impossible") {SCORES(3, 4, 3), {DIMS(4, 2), WEFT_I64, ELEMENTS(2)},
                            {DIMS(4), WEFT_I32, ELEMENTS(3, 2, 0, 0)},
                            {DIMS(4), WEFT_I64, ELEMENTS(2, 2, 1, 0)}},
     .ints = {WEFT_LOSS_NONE, 1, true}, .dtypes = OP_TYPE(WEFT_F32)},
    {CTC("ctc_no_labels") {SCORES(3, 2, 1), {DIMS(2, 0), WEFT_I64}}, .ints = {WEFT_LOSS_SUM},
     .dtypes = OP_TYPE(WEFT_F32)},
};
/* clang-format on */
OP_CASES(loss, ctc_rows)
