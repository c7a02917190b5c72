/* A CSV file as a model's inputs and targets. Numbers are standardised by the training rows alone.
 * A missing one becomes the mean, beside a feature that says so. Text becomes one-hot. */
#ifndef EXAMPLES_DATASET_H
#define EXAMPLES_DATASET_H

#include <stdbool.h>
#include <stdint.h>

/* The flags of examples/tabular.c. Any text but `path`, `task` and `header` may be NULL. */
typedef struct dataset_request {
    const char *path, *target, *ignored, *task, *header, *decimal_mark;
    const char *separator, *text_columns, *missing_marks;
    double held_out;
    int64_t seed;
} dataset_request;

/* The rows that have a target, shuffled. The held-out ones come last. */
typedef struct dataset {
    int64_t rows, training_rows, features;
    int64_t classes;    /* 0 for regression */
    float *x;           /* [rows, features] */
    double *y;          /* a class, or the standardised target */
    double target_unit; /* what a standardised 1 is in the file */
    double baseline;    /* the held-out accuracy or RMSE of a constant guess */
} dataset;

/* Says what it made of the file, or else why it failed. Call free_dataset() either way. */
bool load_dataset(const dataset_request *request, dataset *data);
void free_dataset(const dataset *data);

#endif
