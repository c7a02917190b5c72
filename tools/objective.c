/* Comparing a model's output with labels, and `weft eval`. */
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "training.h"

typedef enum loss_kind { CROSS_ENTROPY, BCE, MSE, L1, LOSS_COUNT } loss_kind;
static const char *const loss_names[LOSS_COUNT] = {"cross-entropy", "bce", "mse", "l1"};

/* ---- The rows ---- */

static bool check_finite(const weft_array *array, const char *name) {
    const weft_tensor tensor = weft_array_tensor(array);
    double numbers[NUMBERS_AT_ONCE];
    for (int64_t at = 0, count; (count = read_numbers(tensor, at, numbers)) > 0; at += count)
        for (int64_t i = 0; i < count; i++)
            if (!isfinite(numbers[i]))
                return refuse("row %" PRId64 " of %s has %g: fill it in, or remove that row",
                              (at + i) / row_length(tensor.shape) + 1, name, numbers[i]);
    return true;
}

static bool check_input(const arguments *given, const session *s, size_t input, int64_t rows) {
    const char *name = s->model.input_names[input];
    const weft_shape wanted = weft_value_shape(s->model.inputs.items[input]);
    if (!wanted.rank)
        return refuse("the input %s is a scalar, but each input needs a row for each label", name);
    if (!check_rows_fit(s, input))
        return false;
    const int64_t found = weft_array_tensor(s->feeds[input]).shape.dims[0];
    const bool may_be_header = is_csv(given->labels) && (found == rows + 1 || found == rows - 1);
    if (found != rows)
        return refuse("the input %s has %" PRId64 " rows, but there are %" PRId64 " labels%s", name,
                      found, rows,
                      may_be_header ? "; --csv header=yes|no says what the first line is" : "");
    return check_finite(s->feeds[input], name);
}

static bool choose_batch(const arguments *given, const session *s, objective *o) {
    o->batch = given->rows_per_step ? given->rows_per_step : 32;
    for (size_t i = 0; i < s->model.inputs.count; i++) {
        const int64_t fixed = weft_value_shape(s->model.inputs.items[i]).dims[0];
        if (fixed == WEFT_ANY)
            continue;
        if (given->rows_per_step && given->rows_per_step != fixed)
            return refuse("the model's batch size is fixed at %" PRId64
                          ": leave out --batch, or export it with a dynamic first axis",
                          fixed);
        o->batch = fixed;
        o->is_batch_fixed = true;
    }
    return o->batch > 0 || refuse("the model's batch size is fixed at 0");
}

static bool read_rows(const arguments *given, session *s, objective *o) {
    if (!given->labels)
        return refuse("--labels is missing: write --labels FILE.npy, or name a column of the CSV");
    if (!read_inputs(given, s) || !read_labels(given, s))
        return false;
    const weft_shape shape = weft_array_tensor(s->labels).shape;
    o->rows = shape.rank ? shape.dims[0] : 0;
    if (!o->rows || !row_length(shape))
        return refuse("%s has no rows of labels", given->labels);
    for (size_t i = 0; i < s->model.inputs.count; i++)
        if (!check_input(given, s, i, o->rows))
            return false;
    return check_finite(s->labels, "the labels") && choose_batch(given, s, o);
}

/* ---- The labels ---- */

typedef struct label_survey {
    int64_t width; /* numbers in a row */
    double least, most;
    bool are_whole;
} label_survey;

static label_survey survey_labels(weft_tensor labels) {
    label_survey found = {row_length(labels.shape), INFINITY, -INFINITY, true};
    double numbers[NUMBERS_AT_ONCE];
    for (int64_t at = 0, count; (count = read_numbers(labels, at, numbers)) > 0; at += count) {
        for (int64_t i = 0; i < count; i++) {
            found.least = fmin(found.least, numbers[i]);
            found.most = fmax(found.most, numbers[i]);
            found.are_whole = found.are_whole && numbers[i] == floor(numbers[i]);
        }
    }
    return found;
}

/* `width` is the output's. Zeros and ones for each output would suit any loss. */
static bool choose_loss(const char *name, label_survey labels, int64_t width, loss_kind *kind) {
    *kind = labels.width == 1 && width > 1 ? CROSS_ENTROPY : MSE;
    if (!name)
        return *kind == CROSS_ENTROPY || !labels.are_whole || labels.least < 0 || labels.most > 1 ||
               refuse("the labels are zeros and ones: write --loss bce for a yes or no per output, "
                      "--loss cross-entropy for one-hot classes, or --loss mse");
    for (int i = 0; i < LOSS_COUNT; i++) {
        *kind = (loss_kind)i;
        if (strcmp(name, loss_names[i]) == 0)
            return true;
    }
    return refuse("--loss is cross-entropy, bce, mse or l1, not \"%s\"", name);
}

/* Labels that are numbers may give the classes new meanings, so the model then loses its words. */
static bool settle_words(const arguments *given, session *s, loss_kind kind, int64_t width) {
    if (!s->label_table) {
        free(s->classes);
        s->classes = NULL;
        return true;
    }
    if (kind == MSE || kind == L1)
        return refuse("the labels are words, which need --loss cross-entropy or --loss bce");
    return number_words(given, s, kind == BCE ? 2 : width);
}

/* An output with a dynamic length in its rows can only be compared with labels of that shape. */
static bool check_has_scores(const weft_value *output, label_survey labels) {
    const weft_shape shape = weft_value_shape(output);
    return row_length(shape) >= 0 || labels.width > 1 || shape.dims[shape.rank - 1] <= 1 ||
           refuse(
               "the output %s is %s, which is not one row of scores for each label: " POOLING_ADVICE
               ", or choose another output with --train-on NAME",
               weft_value_name(output), text_of_shape(shape).text);
}

static bool check_labels(label_survey labels, loss_kind kind, int64_t width) {
    if (kind == CROSS_ENTROPY && width < 2)
        return refuse(
            "cross-entropy needs an output of [rows, classes]; for one score write --loss bce");
    if (kind == CROSS_ENTROPY && labels.width == 1) {
        if (!labels.are_whole || labels.least < 0)
            return refuse("the model has %" PRId64 " classes, so labels are whole numbers from 0; "
                          "to predict a number, train with --head 1",
                          width);
        return labels.most < (double)width ||
               refuse("a label is %.15g, but the model's classes are 0 to %" PRId64
                      ": number them from 0, or train with --head %.15g",
                      labels.most, width - 1, labels.most + 1);
    }
    if (labels.width != width)
        return refuse("a row has %" PRId64 " labels and %" PRId64 " outputs; to match them, train "
                      "with --head %" PRId64,
                      labels.width, width, labels.width);
    return kind == MSE || kind == L1 || (labels.least >= 0 && labels.most <= 1) ||
           refuse("%s needs labels from 0 to 1 here, not from %g to %g", loss_names[kind],
                  labels.least, labels.most);
}

/* ---- The loss ---- */

static bool is_made_by(const weft_value *value, const char *op) {
    return strcmp(weft_node_op_name(weft_value_node(value)), op) == 0;
}

static weft_value *first_operand(const weft_value *value) {
    return weft_node_inputs(weft_value_node(value)).items[0];
}

/* These losses apply the function themselves, so a model that ends with it is read before it. */
static weft_value *before(weft_value *output, const char *function) {
    const weft_value *last = output;
    while (is_made_by(last, "identity") || is_made_by(last, "reshape") ||
           is_made_by(last, "reshape_like"))
        last = first_operand(last);
    return is_made_by(last, function) ? first_operand(last) : output;
}

static weft_value *is_above(weft_graph *g, weft_value *x, double bound) {
    return weft_greater(g, x, weft_scalar(g, weft_value_dtype(x), bound));
}

static void add_loss(weft_graph *g, loss_kind kind, weft_value *output, int64_t width,
                     objective *o) {
    if (kind == CROSS_ENTROPY || kind == BCE)
        output = before(output, kind == BCE ? "sigmoid" : "softmax");
    weft_value *scores = weft_reshape(g, output, WEFT_SHAPE(WEFT_ANY, width)), *hits = NULL;
    if (kind == CROSS_ENTROPY) {
        const bool is_one_hot = weft_value_shape(o->labels).rank == 2;
        o->loss = weft_cross_entropy(g, scores, o->labels, NULL);
        hits = weft_equal(g, weft_argmax(g, scores, WEFT_AXES(1)),
                          is_one_hot ? weft_argmax(g, o->labels, WEFT_AXES(1)) : o->labels);
    } else if (kind == BCE) {
        o->loss = weft_bce_with_logits(g, scores, o->labels, NULL);
        hits = weft_equal(g, is_above(g, scores, 0), is_above(g, o->labels, 0.5));
    } else {
        o->loss = (kind == MSE ? weft_mse_loss : weft_l1_loss)(g, scores, o->labels, NULL);
    }
    weft_value *accuracy =
        hits ? weft_mean(g, weft_cast(g, hits, WEFT_F64), NULL) : weft_scalar(g, WEFT_F64, NAN);
    o->measures = weft_stack(g, WEFT_VALUES(weft_cast(g, o->loss, WEFT_F64), accuracy), 0);
}

/* Classes are i64 [rows], and other labels [rows, width] of the output's type. */
static bool declare_labels(session *s, weft_dtype dtype, weft_shape shape, objective *o) {
    weft_array *as_read = s->labels;
    s->labels = converted(weft_array_tensor(as_read), dtype, shape, "a label");
    weft_array_free(as_read);
    shape.dims[0] = WEFT_ANY;
    o->labels = weft_input(s->graph, "weft_labels", dtype, shape);
    return s->labels;
}

static weft_value *scored_output(const arguments *given, const session *s) {
    if (given->train_on && !given->head)
        return find_output(s, given->train_on);
    if (s->model.outputs.count)
        return s->model.outputs.items[0];
    refuse("the model has no outputs");
    return NULL;
}

bool build_objective(const arguments *given, session *s, objective *o) {
    weft_value *output = scored_output(given, s);
    if (!output || !read_rows(given, s, o))
        return false;
    const weft_shape shape = weft_value_shape(output);
    if (!is_float_type(weft_value_dtype(output)) || !shape.rank)
        return refuse(
            "the output %s is not a row of floats for each label; --train-on NAME chooses "
            "another",
            weft_value_name(output));
    const label_survey labels = survey_labels(weft_array_tensor(s->labels));
    const int64_t width = row_length(shape) < 0 ? labels.width : row_length(shape);
    loss_kind kind;
    if (!check_has_scores(output, labels) || !choose_loss(given->loss, labels, width, &kind) ||
        !settle_words(given, s, kind, width) || !check_labels(labels, kind, width))
        return false;
    if (kind == CROSS_ENTROPY && shape.dims[1] != width && shape.dims[shape.rank - 1] != width)
        return refuse("cross-entropy needs an output of [rows, classes], not %s",
                      text_of_shape(shape).text);
    const bool are_classes = kind == CROSS_ENTROPY && labels.width == 1;
    if (!declare_labels(s, are_classes ? WEFT_I64 : weft_value_dtype(output),
                        are_classes ? WEFT_SHAPE(o->rows) : WEFT_SHAPE(o->rows, width), o))
        return false;
    o->loss_name = loss_names[kind];
    add_loss(s->graph, kind, output, width, o);
    return check(o->measures);
}

/* ---- Running ---- */

weft_batcher *batch_rows(const session *s, const objective *o, const weft_batcher *source,
                         int64_t start, int64_t stop, int64_t batch,
                         const weft_batcher_options *options) {
    weft_batcher *batches = weft_batcher_new(batch, options);
    bool succeeded = batches;
    for (size_t i = 0; succeeded && i <= s->model.inputs.count; i++) {
        const bool is_input = i < s->model.inputs.count;
        const weft_value *value = is_input ? s->model.inputs.items[i] : o->labels;
        weft_tensor all = weft_array_tensor(is_input ? s->feeds[i] : s->labels), part;
        succeeded = !(source && weft_batcher_tensor(source, value, &all)) &&
                    !weft_tensor_slice(all, 0, start, stop, 1, &part) &&
                    !weft_batcher_add(batches, value, part);
    }
    if (check(succeeded))
        return batches;
    weft_batcher_free(batches);
    return NULL;
}

bool run_batch(const objective *o, weft_batcher *batches, weft_plan *plan, score *result,
               int64_t *rows) {
    weft_batch batch = WEFT_BATCH_DEFAULTS;
    double measures[2] = {0};
    const bool succeeded = !weft_batcher_next(batches) && !weft_batcher_current(batches, &batch) &&
                           !weft_batcher_feed(batches, plan) && !weft_run(plan) &&
                           !weft_fetch(plan, o->measures, WEFT_TENSOR(measures, 2));
    *result = (score){measures[0], measures[1]};
    *rows = batch.rows;
    return check(succeeded);
}

bool measure(const objective *o, weft_batcher *batches, weft_plan *plan, score *result) {
    score sum = {0}, batch;
    double all_rows = 0;
    for (int64_t i = 0, rows; i < weft_batcher_steps_per_epoch(batches); i++) {
        if (!run_batch(o, batches, plan, &batch, &rows))
            return false;
        sum.loss += batch.loss * (double)rows;
        sum.accuracy += batch.accuracy * (double)rows;
        all_rows += (double)rows;
    }
    *result = (score){sum.loss / all_rows, sum.accuracy / all_rows};
    return true;
}

void print_score(score result) {
    printf("loss %.6g", result.loss);
    if (!isnan(result.accuracy))
        printf("  accuracy %.2f%%", 100 * result.accuracy);
}

bool evaluate_model(const arguments *given, session *s) {
    objective o = {0};
    if (!build_objective(given, s, &o))
        return false;
    if (o.is_batch_fixed && o.rows % o.batch)
        return refuse("the model's batch size is fixed at %" PRId64
                      ", which does not divide %" PRId64
                      " rows: export it with a dynamic first axis",
                      o.batch, o.rows);
    weft_batcher_options in_order = WEFT_BATCHER_DEFAULTS;
    in_order.shuffle = 0;
    weft_plan *plan = weft_compile(s->executor, WEFT_INFER, WEFT_VALUES(o.measures), NULL);
    weft_batcher *batches =
        check(plan) ? batch_rows(s, &o, NULL, 0, o.rows, o.batch, &in_order) : NULL;
    score result;
    const bool succeeded = batches && measure(&o, batches, plan, &result);
    if (succeeded) {
        printf("%" PRId64 " rows  %s ", o.rows, o.loss_name);
        print_score(result);
        printf("\n");
    }
    weft_batcher_free(batches);
    return succeeded;
}
