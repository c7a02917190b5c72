/* Rows for the words that the op table lacks: updates, and the optimizers' options. They have no
 * reference, since only the writer sees them. */
#include "golden/golden.h"
#include "graph/structural.h"
#include "support/op_case.h"

static weft_value *build_updates(op_build *b) {
    weft_graph *g = b->graph;
    weft_value *sum = wf_copy(g, weft_add(g, b->in[0], b->in[1]));
    return weft_group(
        g, WEFT_VALUES(weft_assign(g, b->in[0], sum), weft_assign(g, b->in[1], b->in[0])));
}

static weft_value *build_after(op_build *b) {
    weft_graph *g = b->graph;
    weft_value *first = weft_assign(g, b->in[0], weft_add(g, b->in[0], b->in[1]));
    return weft_assign(g, b->in[0], weft_square(g, weft_after(g, first, b->in[0])));
}

static weft_value *loss_of(op_build *b) {
    return weft_sum(b->graph, weft_square(b->graph, b->in[0]), NULL);
}

static weft_value *build_trainer(op_build *b) {
    return golden_trainers[b->row->ints[0]].optimize(b->graph, loss_of(b));
}

/* The row gives the schedule's kind, and whether the momentum is Nesterov's or dampened. */
static weft_value *build_scheduled(op_build *b) {
    weft_schedule schedule = WEFT_SCHEDULE_DEFAULTS;
    schedule.kind = (weft_schedule_kind)b->row->ints[0];
    schedule.maximize = schedule.kind == WEFT_SCHEDULE_PLATEAU;
    schedule.min_factor = 0.25;
    weft_training_options training = WEFT_TRAINING_DEFAULTS;
    training.schedule = &schedule;
    weft_sgd_options options = WEFT_SGD_DEFAULTS;
    options.training = &training;
    options.learning_rate = 0.1;
    options.momentum = 0.5;
    options.nesterov = (int32_t)b->row->ints[1];
    options.dampening = options.nesterov ? 0 : 0.5;
    return weft_sgd(b->graph, loss_of(b), &options);
}

#define WEIGHTS                                                                                    \
    { DIMS(3), .flags = IN_VARIABLE }
#define FORWARD_F32 .dtypes = OP_TYPE(WEFT_F32), .flags = OP_NO_GRADIENT

static const op_case rows[] = {
    {"updates", build_updates, NULL, {WEIGHTS, WEIGHTS}, FORWARD_F32},
    {"after", build_after, NULL, {WEIGHTS, WEIGHTS}, FORWARD_F32},
    {"step", build_scheduled, NULL, {WEIGHTS}, {WEFT_SCHEDULE_STEP, 1}, FORWARD_F32},
    {"exponential", build_scheduled, NULL, {WEIGHTS}, {WEFT_SCHEDULE_EXPONENTIAL}, FORWARD_F32},
    {"maximize", build_scheduled, NULL, {WEIGHTS}, {WEFT_SCHEDULE_PLATEAU}, FORWARD_F32},
};
OP_CASES(training, rows)

__attribute__((constructor(OP_CASES_PRIORITY))) static void register_trainers(void) {
    static op_case trainer_rows[GOLDEN_TRAINER_COUNT];
    for (int i = 0; i < GOLDEN_TRAINER_COUNT; i++)
        trainer_rows[i] =
            (op_case){golden_trainers[i].name, build_trainer, NULL, {WEIGHTS}, {i}, FORWARD_F32};
    op_register_cases("training", trainer_rows, GOLDEN_TRAINER_COUNT);
}
