/* What `weft train` and `weft eval` share. A function that returns false has printed why. */
#ifndef TOOLS_TRAINING_H
#define TOOLS_TRAINING_H

#include "command.h"

/* A model's loss on the labels. */
typedef struct objective {
    const char *loss_name;
    weft_value *labels;   /* an input of the graph */
    weft_value *loss;     /* for the optimizer */
    weft_value *measures; /* f64 [2]: a batch's mean loss, and its accuracy or else NaN */
    int64_t rows;         /* in the files */
    int64_t batch;        /* rows in a step */
    bool is_batch_fixed;  /* by the model, so a smaller batch cannot be run */
} objective;

typedef struct score {
    double loss, accuracy; /* the accuracy of a regression is NaN */
} score;

/* Reads the inputs and labels, checks them against the model, and adds the loss to its graph. */
bool build_objective(const arguments *given, session *s, objective *o);

/* Batches of the rows from `start` to `stop`: those of `source`'s present batch, or of the files if
 * that is NULL. NULL, with a message, on failure. */
weft_batcher *batch_rows(const session *s, const objective *o, const weft_batcher *source,
                         int64_t start, int64_t stop, int64_t batch,
                         const weft_batcher_options *options);

/* Runs the plan on the next batch, and sets `rows` to its size. */
bool run_batch(const objective *o, weft_batcher *batches, weft_plan *plan, score *result,
               int64_t *rows);

/* The means over one epoch. */
bool measure(const objective *o, weft_batcher *batches, weft_plan *plan, score *result);

void print_score(score result);

typedef struct epoch_record {
    double training_loss;
    score validation; /* NaN if no rows are held out */
} epoch_record;

/* With the executor's variables, all that is needed to go on with a run. */
typedef struct history {
    uint64_t fingerprint; /* of the model, the data and the options */
    int64_t step;
    double loss_sum, row_sum; /* of the epoch that is under way */
    epoch_record *epochs;
    int64_t epoch_count;
} history;

bool add_epoch(history *h, epoch_record record);

/* Prints nothing for a single epoch. */
void print_curve(const history *h);

/* The plan must have been fed. */
bool take_fingerprint(const arguments *given, const session *s, weft_plan *plan, history *h);

bool save_checkpoint(const session *s, const history *h, const char *path);

/* Does nothing if there is no such file, and refuses one with another fingerprint. */
bool load_checkpoint(const session *s, history *h, const char *path);

#endif
