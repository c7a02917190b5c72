/* Loads the one file that fine_tune.c saved, with no model-building code, and classifies the test
 * images on several threads. Each has a plan of its own, over one executor's weights. */
#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>

#include "common/fashion.h"
#include "common/flags.h"
#include "common/progress.h"

enum { MOST_WORKERS = 64, REQUEST = 16 /* images */ };

typedef struct service {
    weft_value *pixels, *class;
    weft_tensor images, labels;
    int64_t count;
    atomic_int_fast64_t next, right;
    atomic_bool failed;
} service;

typedef struct worker {
    service *service;
    weft_plan *plan;
    pthread_t thread;
} worker;

static bool answer(service *s, weft_plan *plan, int64_t first) {
    const int64_t count = s->count - first < REQUEST ? s->count - first : REQUEST;
    weft_tensor request;
    int64_t classes[REQUEST] = {0};
    if (weft_tensor_slice(s->images, 0, first, first + count, 1, &request) ||
        weft_bind(plan, s->pixels, request) || weft_run(plan) ||
        weft_fetch(plan, s->class, WEFT_TENSOR(classes, count)))
        return false;
    for (int64_t i = 0; i < count; i++)
        s->right += classes[i] == ((const uint8_t *)s->labels.data)[first + i];
    return true;
}

static void *work(void *argument) {
    const worker *w = argument;
    service *s = w->service;
    for (int64_t first; !s->failed && (first = atomic_fetch_add(&s->next, REQUEST)) < s->count;)
        if (!answer(s, w->plan, first) && !atomic_exchange(&s->failed, true))
            (void)fprintf(stderr, "%s\n", weft_last_error()); /* each thread has its own */
    return NULL;
}

/* Returns false, having said why, on failure. */
static bool serve(service *s, worker *workers, int64_t count) {
    const double began = seconds_now();
    int64_t started = 0;
    while (started < count &&
           pthread_create(&workers[started].thread, NULL, work, &workers[started]) == 0)
        started++;
    for (int64_t i = 0; i < started; i++)
        pthread_join(workers[i].thread, NULL);
    if (started < count)
        (void)fprintf(stderr, "cannot start %" PRId64 " threads\n", count);
    if (started < count || s->failed)
        return false;
    printf("%" PRId64 " images at %.0f a second\ntest accuracy %.4f\n", s->count,
           (double)s->count / (seconds_now() - began), (double)s->right / (double)s->count);
    return true;
}

static bool prepare(service *s, weft_executor *executor, bool folds, worker *workers,
                    int64_t count) {
    /* Folding is faster, but the executor then holds the weights a second time, packed. */
    weft_plan_options options = WEFT_PLAN_DEFAULTS;
    options.disabled_rewrites = folds ? 0 : WEFT_REWRITE_CONSTANT_FOLDING;
    weft_report report = WEFT_REPORT_DEFAULTS;
    for (int64_t i = 0; i < count; i++) {
        weft_plan *plan = weft_compile(executor, WEFT_INFER, WEFT_VALUES(s->class), &options);
        if (weft_feed_shape(plan, s->pixels, WEFT_SHAPE(REQUEST, 28, 28)) ||
            weft_plan_report(plan, &report))
            return false;
        workers[i] = (worker){.service = s, .plan = plan};
    }
    printf("%.1f MB of weights, shared by %" PRId64 " plans of %.1f MB each\n",
           (double)report.variable_bytes / 1e6, count, (double)report.arena_bytes / 1e6);
    return true;
}

static bool take_requests(service *s, const weft_array *images, const weft_array *labels) {
    s->images = weft_array_tensor(images);
    s->labels = weft_array_tensor(labels);
    const int64_t available = weft_shape_count(s->labels.shape);
    s->count = s->count && s->count < available ? s->count : available;
    if (s->labels.dtype == WEFT_U8 && s->count > 0 && s->images.shape.dims[0] == available)
        return true;
    weft_op_fail(WEFT_ERROR_FORMAT, "the data needs one u8 label for each image");
    return false;
}

int main(int argc, char **argv) {
    const char *path = "fine_tuned.safetensors", *folder = FASHION_FOLDER;
    int64_t count = 2;
    bool folds = false;
    service s = {0};
    parse_flags(argc, argv, "Serves the model that fine_tune saved, from several threads.",
                (flag[]){{"model", "the saved graph", .text = &path},
                         {"data", "the folder of the IDX files", .text = &folder},
                         {"images", "how many to classify; 0 is all", .count = &s.count},
                         {"workers", "threads that take requests", .count = &count},
                         {"fold", "spend memory on packed weights", .present = &folds},
                         {0}});
    if (count < 1 || count > MOST_WORKERS) {
        (void)fprintf(stderr, "--workers is from 1 to %d\n", MOST_WORKERS);
        return 2;
    }

    weft_executor_options options = WEFT_EXECUTOR_DEFAULTS;
    options.threads = 1; /* the workers fill the cores */
    weft_graph *g = weft_graph_new();
    weft_executor *executor = weft_executor_new(g, &options);
    const weft_model *model = executor ? weft_load_model(g, executor, path, NULL) : NULL;
    s.pixels = weft_find(g, "pixels");
    s.class = weft_find(g, "class");

    weft_array *images = model ? fashion_read(folder, "t10k", "images-idx3") : NULL;
    weft_array *labels = images ? fashion_read(folder, "t10k", "labels-idx1") : NULL;
    worker workers[MOST_WORKERS];
    const bool ready =
        labels && take_requests(&s, images, labels) && prepare(&s, executor, folds, workers, count);
    if (!ready)
        (void)fprintf(stderr, "%s\n", weft_last_error());
    const bool succeeded = ready && serve(&s, workers, count);
    weft_array_free(labels);
    weft_array_free(images);
    weft_executor_free(executor);
    weft_graph_free(g);
    return !succeeded;
}
