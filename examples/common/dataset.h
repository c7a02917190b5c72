/* A CSV file as a model's inputs and targets. Numbers are standardised by the training rows alone.
 * A missing one becomes the mean, beside a feature that says so. Text becomes one-hot. */
#ifndef EXAMPLES_DATASET_H
#define EXAMPLES_DATASET_H

#include <stdbool.h>
#include <stdint.h>

/* Any text but `path`, `task` and `header` may be NULL. */
typedef struct dataset_request {
    const char *path, *target, *ignored, *task, *header, *decimal_mark;
    const char *separator, *text_columns, *missing_marks;
    double held_out;
    int64_t seed;
} dataset_request;

/* The flags of common/flags.h that fill in a request, apart from its task and seed. */
/* clang-format off */
#define DATASET_FLAGS(request)                                                                     \
    {"csv", "the file", .text = &(request).path},                                                  \
    {"target", "a column's name, or its number from 1; else the last", .text = &(request).target}, \
    {"ignore", "columns to leave out, with commas between", .text = &(request).ignored},           \
    {"header", "whether the file has one: yes, no or auto", .text = &(request).header},            \
    {"decimal-mark", ". or , where the numbers leave it open", .text = &(request).decimal_mark},   \
    {"separator", "the character between cells, if the file leaves it open",                       \
     .text = &(request).separator},                                                                \
    {"text-columns", "columns of categories that look like numbers",                               \
     .text = &(request).text_columns},                                                             \
    {"missing-marks", "what marks a gap, in place of NA and the like",                             \
     .text = &(request).missing_marks},                                                            \
    {"held-out", "the share of rows that is only scored", .number = &(request).held_out}
/* clang-format on */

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
