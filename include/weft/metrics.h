/* A log of a training run's numbers, to save as CSV or draw as SVG. One thread uses it at a time.
 */
#ifndef WEFT_METRICS_H
#define WEFT_METRICS_H

#include <weft/base.h>

typedef struct weft_metrics weft_metrics;

typedef struct weft_metrics_options {
    size_t size;
    const weft_allocator *allocator; /* NULL: the C library's */
} weft_metrics_options;

#define WEFT_METRICS_DEFAULTS                                                                      \
    { sizeof(weft_metrics_options), NULL }

/* An empty log, which the caller frees. */
WEFT_API weft_metrics *weft_metrics_new(const weft_metrics_options *options);

/* Frees the log. */
WEFT_API void weft_metrics_free(weft_metrics *metrics);

/* Records a number, which may be NaN. A name is non-empty UTF-8 with no control characters, and its
 * steps must increase. A failure leaves the log as it was. */
WEFT_API weft_status weft_metrics_add(weft_metrics *metrics, const char *name, int64_t step,
                                      double number);

/* ---- Writing ----
 *
 * Both replace an existing file in one step, so they can be called as training goes on, and leave
 * it as it was on failure, which is WEFT_ERROR_IO. */

/* A row for each step and a column for each name, empty where nothing was recorded. A name that a
 * spreadsheet would take for a formula gets an apostrophe in front. */
WEFT_API weft_status weft_metrics_write_csv(const weft_metrics *metrics, const char *path);

/* A chart for each name. Names that agree up to a slash, such as "loss/train" and "loss/test",
 * share one. NaN and infinity leave a gap. */
WEFT_API weft_status weft_metrics_write_svg(const weft_metrics *metrics, const char *path);

#endif
