/* Data sets: arrays and tables from files, and shuffled batches of their rows.
 *
 * A reader returns an array that the caller frees, or NULL: WEFT_ERROR_IO if the file cannot be
 * read, WEFT_ERROR_FORMAT if it is damaged, WEFT_ERROR_UNSUPPORTED for a type or rank that Weft
 * lacks. It checks the size that a header claims before it allocates that much. Readers and
 * writers keep no state, so any thread may call them. */
#ifndef WEFT_DATA_H
#define WEFT_DATA_H

#include <weft/executor.h>

/* ---- Arrays ---- */

/* A dense tensor in host memory that owns its elements. */
typedef struct weft_array weft_array;

typedef struct weft_array_options {
    size_t size;
    const weft_allocator *allocator; /* NULL: the C library's */
} weft_array_options;

#define WEFT_ARRAY_DEFAULTS                                                                        \
    { sizeof(weft_array_options), NULL }

/* An array of zeros, which the caller frees. */
WEFT_API weft_array *weft_array_new(weft_dtype dtype, weft_shape shape,
                                    const weft_array_options *options);

/* Frees the array and its elements. */
WEFT_API void weft_array_free(weft_array *array);

/* A writable view, valid until the array is freed. NULL gives a view that every call refuses. */
WEFT_API weft_tensor weft_array_tensor(const weft_array *array);

/* ---- Files ---- */

/* IDX, the format of MNIST, gzipped or not. Signed 8- and 16-bit integers become i32. */
WEFT_API weft_array *weft_read_idx(const char *path, const weft_array_options *options);
WEFT_API weft_array *weft_read_idx_from_memory(const void *bytes, size_t size,
                                               const weft_array_options *options);

/* NumPy's .npy, in either byte order and either axis order. int8, int16 and uint16 become i32, and
 * uint32 becomes i64. "V2", which is how NumPy saves bfloat16, is read and written as bf16. */
WEFT_API weft_array *weft_read_npy(const char *path, const weft_array_options *options);
WEFT_API weft_array *weft_read_npy_from_memory(const void *bytes, size_t size,
                                               const weft_array_options *options);

/* Writes a host tensor. An existing file is replaced in one step, or left as it was on failure,
 * which is WEFT_ERROR_IO if it cannot be written. */
WEFT_API weft_status weft_write_npy(const char *path, weft_tensor tensor);

/* ---- Tables ---- */

/* Named columns of f64. A column of text holds each cell's index among its sorted categories. */
typedef struct weft_table weft_table;

typedef enum weft_csv_header {
    WEFT_CSV_FIND_HEADER = 0,
    WEFT_CSV_HEADER = 1,
    WEFT_CSV_NO_HEADER = 2
} weft_csv_header;

typedef struct weft_csv_options {
    size_t size;
    const weft_allocator *allocator; /* NULL: the C library's */
    int32_t separator;    /* ' ': spaces and tabs. 0: whichever of those and , ; | fits the file */
    int32_t decimal_mark; /* '.' or ','. 0: whichever the numbers show */
    weft_csv_header header;
    int32_t allow_missing; /* 1 reads a missing value as NaN; 0 refuses it */
    /* Columns that are categories whatever they hold. Each is a name, or a number as messages give
     * it: "1" is the first. One that the file lacks is WEFT_ERROR_ARGUMENT. */
    const char *const *text_columns;
    size_t text_column_count;
    /* What stands for a missing value besides an empty cell, in any case, such as "None". A number
     * such as "-999" matches by value. These replace the usual marks. NULL: NA, N/A, #N/A, <NA>,
     * NaN, null, ?, - and, among numbers, a point or --. */
    const char *const *missing_marks;
    size_t missing_mark_count;
} weft_csv_options;

#define WEFT_CSV_DEFAULTS                                                                          \
    { sizeof(weft_csv_options), NULL, 0, 0, WEFT_CSV_FIND_HEADER, 0, NULL, 0, NULL, 0 }

/* Reads a CSV file, gzipped or not, whatever the locale; docs/data.md has the rules. What it cannot
 * read, or could read in two ways, is WEFT_ERROR_FORMAT with the line and column. The caller frees
 * the table. */
WEFT_API weft_table *weft_read_csv(const char *path, const weft_csv_options *options);
WEFT_API weft_table *weft_read_csv_from_memory(const void *bytes, size_t size,
                                               const weft_csv_options *options);

/* Frees the table, with its names and categories. */
WEFT_API void weft_table_free(weft_table *table);

/* ---- Reading a table ----
 *
 * What these return is valid until the table is freed. Columns count from 0. */

/* A writable view of f64 [rows, columns]. NULL gives a view that every call refuses. */
WEFT_API weft_tensor weft_table_tensor(const weft_table *table);

/* The name is "" if the file has no header, and NULL if there is no such column. */
WEFT_API const char *weft_table_column_name(const weft_table *table, int64_t column);

/* The first column with this name, or -1. The name may have a header's # in front. */
WEFT_API int64_t weft_table_find_column(const weft_table *table, const char *name);

/* How many categories a column has: 0 if it holds numbers, and -1 if there is no such column. */
WEFT_API int64_t weft_table_category_count(const weft_table *table, int64_t column);

/* The text that `index` stands for in a column, or NULL if there is none. */
WEFT_API const char *weft_table_category(const weft_table *table, int64_t column, int64_t index);

/* ---- Batches ---- */

/* Cuts data into batches for a graph's inputs, epoch after epoch. Which rows a step gets depends
 * only on the options, the batch size and the number of rows. One thread uses it at a time. A call
 * that needs data before any is added, or a batch before one is gathered, is WEFT_ERROR_STATE.
 *
 *     weft_batcher *batches = weft_batcher_new(128, NULL);
 *     weft_batcher_add_scaled(batches, x, weft_array_tensor(images), 1 / 255.0, 0);
 *     weft_batcher_add(batches, y, weft_array_tensor(labels));
 *     for (int64_t i = 0; i < weft_batcher_steps_per_epoch(batches); i++)
 *         if (weft_batcher_next(batches) || weft_batcher_feed(batches, plan) || weft_run(plan))
 *             return report(weft_last_error());
 */
typedef struct weft_batcher weft_batcher;

typedef struct weft_batcher_options {
    size_t size;
    const weft_allocator *allocator; /* NULL: the C library's */
    uint64_t seed;
    int32_t shuffle;   /* 0 keeps the rows in order; 1 gives each epoch an order of its own */
    int32_t drop_last; /* 1 leaves out an epoch's last batch if it is smaller */
    /* For data parallelism: each batch is cut into `shards` nearly equal parts, and this batcher
     * gives part `shard`. All take the same number of steps; a part of a small batch may be empty.
     */
    int32_t shard, shards;
} weft_batcher_options;

#define WEFT_BATCHER_DEFAULTS                                                                      \
    { sizeof(weft_batcher_options), NULL, 0, 1, 0, 0, 1 }

/* `batch_size` counts the rows of all shards together. The caller frees the result. */
WEFT_API weft_batcher *weft_batcher_new(int64_t batch_size, const weft_batcher_options *options);

/* Frees the batcher, but not the data that it borrowed. */
WEFT_API void weft_batcher_free(weft_batcher *batcher);

/* Supplies `input` from `data`, a host tensor whose first axis counts the rows. Both are borrowed
 * until the batcher is freed. Rows are converted to the input's dtype and take its shape, so u8
 * [60000, 28, 28] can supply f32 [WEFT_ANY, 784]; rows that cannot are WEFT_ERROR_SHAPE. Data that
 * an integer input cannot hold exactly is WEFT_ERROR_DATA. Add each input once, before the first
 * batch, or get WEFT_ERROR_STATE. After a failure the batcher gives no batches, and repeats that
 * error. */
WEFT_API weft_status weft_batcher_add(weft_batcher *batcher, const weft_value *input,
                                      weft_tensor data);

/* The same for a float input, whose elements are data * scale + offset. */
WEFT_API weft_status weft_batcher_add_scaled(weft_batcher *batcher, const weft_value *input,
                                             weft_tensor data, double scale, double offset);

/* The number of batches in an epoch: at least 1, or -1 on failure. */
WEFT_API int64_t weft_batcher_steps_per_epoch(const weft_batcher *batcher);

/* Gathers the next batch. After an epoch's last comes the next epoch's first. */
WEFT_API weft_status weft_batcher_next(weft_batcher *batcher);

/* Has the next weft_batcher_next() gather batch number `step`, counted from 0 over all epochs: the
 * number of steps already taken, to resume a run. */
WEFT_API weft_status weft_batcher_seek(weft_batcher *batcher, int64_t step);

/* Calls weft_feed() for each input, with the batch last gathered. */
WEFT_API weft_status weft_batcher_feed(const weft_batcher *batcher, weft_plan *plan);

/* Sets `view` to an input's part of that batch. It may be changed before it is fed, and is valid
 * until the next batch is gathered. */
WEFT_API weft_status weft_batcher_tensor(const weft_batcher *batcher, const weft_value *input,
                                         weft_tensor *view);

typedef struct weft_batch {
    size_t size;
    int64_t step, epoch;    /* counted from 0; steps go on counting from one epoch to the next */
    int64_t rows;           /* in this shard */
    int64_t total_rows;     /* in all shards */
    const int64_t *indices; /* of this shard's rows in the data; valid until the next batch */
} weft_batch;

#define WEFT_BATCH_DEFAULTS                                                                        \
    { sizeof(weft_batch), 0, 0, 0, 0, NULL }

/* Describes the batch last gathered. */
WEFT_API weft_status weft_batcher_current(const weft_batcher *batcher, weft_batch *batch);

#endif
