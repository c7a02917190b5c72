#include "dataset.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <weft/data.h>

#include "complain.h"

/* Text with more categories than this is names or notes. A target of whole numbers with no more
 * than FEW_CLASSES different ones is taken for classes. */
enum { MOST_CATEGORIES = 256, FEW_CLASSES = 10, MOST_CLASSES = 4096 };

typedef struct column {
    bool is_ignored, has_gaps;
    int64_t categories;
    double mean, deviation;
    int64_t features;
} column;

typedef struct loader {
    const dataset_request *request;
    dataset *data;
    weft_table *table;
    const double *cells;
    int64_t column_count, target;
    column *columns;
    int64_t *order;  /* the table's row for each of the data's */
    double *classes; /* the target's values, ascending */
} loader;

static double cell(const loader *l, int64_t row, int64_t index) {
    return l->cells[l->order[row] * l->column_count + index];
}

static void name_column(const loader *l, int64_t index, FILE *file) {
    const char *name = weft_table_column_name(l->table, index);
    (void)fprintf(file, "column %" PRId64 "%s%s%s", index + 1, *name ? " (" : "", name,
                  *name ? ")" : "");
}

/* ---- Reading, and choosing columns and rows ---- */

/* The parts of a flag's value between its commas. */
typedef struct word_list {
    char text[4096];
    const char *items[2048];
    size_t count;
} word_list;

static bool split_list(const char *value, word_list *list) {
    list->count = 0;
    if (snprintf(list->text, sizeof list->text, "%s", value ? value : "") >= (int)sizeof list->text)
        return complain("a list is longer than %zu bytes", sizeof list->text - 1);
    for (char *rest = list->text, *item; (item = strtok_r(rest, ",", &rest));)
        list->items[list->count++] = item;
    return true;
}

static bool open_table(loader *l) {
    const char *header = l->request->header, *mark = l->request->decimal_mark;
    weft_csv_options options = WEFT_CSV_DEFAULTS;
    options.allow_missing = 1;
    options.decimal_mark = mark ? (unsigned char)*mark : 0;
    options.separator = l->request->separator ? (unsigned char)*l->request->separator : 0;
    word_list text_columns, missing_marks;
    if (!split_list(l->request->text_columns, &text_columns) ||
        !split_list(l->request->missing_marks, &missing_marks))
        return false;
    options.text_columns = text_columns.items;
    options.text_column_count = text_columns.count;
    options.missing_marks = l->request->missing_marks ? missing_marks.items : NULL;
    options.missing_mark_count = missing_marks.count;
    if (strcmp(header, "yes") == 0)
        options.header = WEFT_CSV_HEADER;
    else if (strcmp(header, "no") == 0)
        options.header = WEFT_CSV_NO_HEADER;
    else if (strcmp(header, "auto") != 0)
        return complain("--header is yes, no or auto, not \"%s\"", header);
    l->table = weft_read_csv(l->request->path, &options);
    return l->table || complain("%s", weft_last_error());
}

static bool read_table(loader *l) {
    if (!open_table(l))
        return false;
    const weft_tensor cells = weft_table_tensor(l->table);
    const size_t rows = (size_t)cells.shape.dims[0] + 1;
    l->cells = cells.data;
    l->data->rows = cells.shape.dims[0];
    l->column_count = cells.shape.dims[1];
    l->columns = calloc((size_t)l->column_count, sizeof *l->columns);
    l->order = calloc(rows, sizeof *l->order);
    l->classes = calloc(rows, sizeof *l->classes);
    l->data->y = calloc(rows, sizeof *l->data->y);
    return (l->columns && l->order && l->classes && l->data->y) || complain("out of memory");
}

static bool find_column(const loader *l, const char *name, int64_t *index) {
    char *end = NULL;
    const int64_t number = strtoll(name, &end, 10);
    *index = *name ? weft_table_find_column(l->table, name) : -1;
    if (*index < 0 && !*end && number >= 1 && number <= l->column_count)
        *index = number - 1;
    if (*index >= 0)
        return true;
    print_error("%s has no column \"%s\". It has:", l->request->path, name);
    for (int64_t i = 0; i < l->column_count; i++) {
        name_column(l, i, stderr);
        (void)fputc('\n', stderr);
    }
    return false;
}

static bool choose_columns(loader *l) {
    l->target = l->column_count - 1;
    if (l->request->target && !find_column(l, l->request->target, &l->target))
        return false;
    l->columns[l->target].is_ignored = true;
    word_list ignored;
    if (!split_list(l->request->ignored, &ignored))
        return false;
    for (size_t i = 0; i < ignored.count; i++) {
        int64_t index;
        if (!find_column(l, ignored.items[i], &index))
            return false;
        l->columns[index].is_ignored = true;
    }
    return true;
}

static bool check_finite(const loader *l) {
    for (int64_t i = 0; i < l->data->rows * l->column_count; i++) {
        const int64_t index = i % l->column_count;
        if (isinf(l->cells[i]) && (index == l->target || !l->columns[index].is_ignored))
            return complain("column %" PRId64
                            " has an infinite number: set --missing-marks or --ignore",
                            index + 1);
    }
    return true;
}

/* Files are often sorted by their target, so the rows are shuffled before they are split. */
static bool choose_rows(const loader *l) {
    dataset *data = l->data;
    const double share = l->request->held_out;
    if (!(share > 0 && share < 1))
        return complain("--held-out must be above 0 and below 1");
    uint64_t random = (uint64_t)l->request->seed;
    int64_t kept = 0;
    for (int64_t row = 0; row < data->rows; row++) {
        if (isnan(l->cells[row * l->column_count + l->target]))
            continue;
        random = random * UINT64_C(6364136223846793005) + 1;
        const int64_t place = (int64_t)((double)(random >> 11) * 0x1p-53 * (double)(kept + 1));
        l->order[kept++] = l->order[place];
        l->order[place] = row;
    }
    if (kept < data->rows)
        printf("rows left out for having no target: %" PRId64 "\n", data->rows - kept);
    data->rows = kept;
    data->training_rows = kept - (int64_t)ceil(share * (double)kept);
    return data->training_rows > 0 ||
           complain("too few rows to train on some and hold some out: %" PRId64, kept);
}

/* ---- Features ---- */

/* Welford's recurrence, over the training rows. */
static void measure(const loader *l, int64_t index) {
    column *c = &l->columns[index];
    double count = 0, squares = 0;
    for (int64_t row = 0; row < l->data->training_rows; row++) {
        const double number = cell(l, row, index), step = number - c->mean;
        c->has_gaps |= isnan(number) != 0;
        if (isnan(number))
            continue;
        c->mean += step / ++count;
        squares += step * (number - c->mean);
    }
    c->deviation = squares > 0 ? sqrt(squares / count) : 0;
    c->categories = weft_table_category_count(l->table, index);
}

static int64_t count_features(const loader *l, int64_t index) {
    const column *c = &l->columns[index];
    if (c->is_ignored)
        return 0;
    const bool is_names = c->categories > MOST_CATEGORIES ||
                          (c->categories > FEW_CLASSES && 2 * c->categories > l->data->rows);
    if (!is_names && (c->deviation > 0 || c->has_gaps))
        return c->categories ? c->categories : 1 + c->has_gaps;
    printf("left out ");
    name_column(l, index, stdout);
    printf(": %s\n", is_names ? "too many different texts" : "it does not vary");
    return 0;
}

static double standardised(const column *c, double number) {
    return c->deviation > 0 ? (number - c->mean) / c->deviation : 0;
}

/* The features start as zeros, which is what missing text stays. */
static void encode(const column *c, double number, float *features) {
    if (c->features == 0)
        return;
    if (isnan(number) && !c->categories && c->has_gaps)
        features[1] = 1;
    else if (!isnan(number) && c->categories)
        features[(int64_t)number] = 1;
    else if (!isnan(number))
        features[0] = (float)standardised(c, number);
}

static bool make_features(const loader *l) {
    dataset *data = l->data;
    for (int64_t i = 0; i < l->column_count; i++) {
        measure(l, i);
        data->features += l->columns[i].features = count_features(l, i);
    }
    if (data->features == 0)
        return complain("no column is left to predict from");
    float *next = data->x = calloc((size_t)data->rows, (size_t)data->features * sizeof(float));
    for (int64_t row = 0; next && row < data->rows; row++)
        for (int64_t i = 0; i < l->column_count; next += l->columns[i++].features)
            encode(&l->columns[i], cell(l, row, i), next);
    return data->x || complain("out of memory");
}

/* ---- Targets ---- */

static int ascending(const void *first, const void *second) {
    const double a = *(const double *)first, b = *(const double *)second;
    return (a > b) - (a < b);
}

/* Returns how many different targets there are. */
static int64_t list_classes(const loader *l, bool *are_whole) {
    *are_whole = true;
    for (int64_t row = 0; row < l->data->rows; row++) {
        l->classes[row] = cell(l, row, l->target);
        *are_whole &= l->classes[row] == floor(l->classes[row]);
    }
    qsort(l->classes, (size_t)l->data->rows, sizeof *l->classes, ascending);
    int64_t count = 1;
    for (int64_t row = 1; row < l->data->rows; row++)
        if (l->classes[row] != l->classes[count - 1])
            l->classes[count++] = l->classes[row];
    return count;
}

static bool choose_task(const loader *l) {
    const char *task = l->request->task;
    bool are_whole;
    const int64_t count = list_classes(l, &are_whole);
    const bool is_text = l->columns[l->target].categories > 0;
    bool classifies = strcmp(task, "classification") == 0;
    if (strcmp(task, "auto") == 0)
        classifies = is_text || (are_whole && count <= FEW_CLASSES);
    else if (!classifies && strcmp(task, "regression") != 0)
        return complain("--task is classification, regression or auto, not \"%s\"", task);
    if (is_text && !classifies)
        return complain("the target is text, but regression needs numbers");
    if (count < 2)
        return complain("the target is the same in every row");
    if (classifies && count > MOST_CLASSES)
        return complain("the target has %" PRId64 " values, too many for classes", count);
    l->data->classes = classifies ? count : 0;
    return true;
}

static void make_labels(const loader *l) {
    dataset *data = l->data;
    int64_t counts[MOST_CLASSES] = {0}, commonest = 0;
    for (int64_t row = 0; row < data->rows; row++) {
        const double target = cell(l, row, l->target);
        const double *found =
            bsearch(&target, l->classes, (size_t)data->classes, sizeof target, ascending);
        const int64_t label = found - l->classes;
        data->y[row] = (double)label;
        if (row >= data->training_rows)
            data->baseline += label == commonest;
        else if (++counts[label] > counts[commonest])
            commonest = label;
    }
    data->baseline /= (double)(data->rows - data->training_rows);
}

static void make_numbers(const loader *l) {
    dataset *data = l->data;
    const column *c = &l->columns[l->target];
    data->target_unit = c->deviation > 0 ? c->deviation : 1;
    double squares = 0;
    for (int64_t row = 0; row < data->rows; row++) {
        data->y[row] = (cell(l, row, l->target) - c->mean) / data->target_unit;
        squares += row < data->training_rows ? 0 : data->y[row] * data->y[row];
    }
    data->baseline = data->target_unit * sqrt(squares / (double)(data->rows - data->training_rows));
}

static void describe(const loader *l) {
    const dataset *data = l->data;
    printf("predicting ");
    name_column(l, l->target, stdout);
    if (data->classes)
        printf(", one of %" PRId64 " classes,", data->classes);
    else
        printf(", a number,");
    printf(" from %" PRId64 " features; %" PRId64 " rows to train on, %" PRId64 " held out\n",
           data->features, data->training_rows, data->rows - data->training_rows);
}

bool load_dataset(const dataset_request *request, dataset *data) {
    loader l = {request, .data = data};
    *data = (dataset){0};
    const bool loaded = read_table(&l) && choose_columns(&l) && check_finite(&l) &&
                        choose_rows(&l) && make_features(&l) && choose_task(&l);
    if (loaded) {
        (data->classes ? make_labels : make_numbers)(&l);
        describe(&l);
    }
    free(l.classes);
    free(l.order);
    free(l.columns);
    weft_table_free(l.table);
    return loaded;
}

void free_dataset(const dataset *data) {
    free(data->x);
    free(data->y);
}
