/* The checkpoint of `weft train`: the executor's variables, with the run's history as metadata. */
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "training.h"

enum { ROW_SIZE = 96 };

static size_t print_row(char *text, double a, double b, double c) {
    return (size_t)snprintf(text, ROW_SIZE, " %.17g %.17g %.17g", a, b, c);
}

bool add_epoch(history *h, epoch_record record) {
    epoch_record *longer = realloc(h->epochs, (size_t)(h->epoch_count + 1) * sizeof *longer);
    if (!longer)
        return refuse("out of memory");
    h->epochs = longer;
    h->epochs[h->epoch_count++] = record;
    return true;
}

/* ---- The fingerprint, which tells a repeated command from a changed one ---- */

/* FNV-1a. */
static void mix(uint64_t *hash, const void *bytes, size_t size) {
    for (size_t i = 0; i < size; i++)
        *hash = (*hash ^ ((const unsigned char *)bytes)[i]) * 0x100000001b3;
}

static void mix_array(uint64_t *hash, const weft_array *array) {
    const weft_tensor tensor = weft_array_tensor(array);
    mix(hash, tensor.data, (size_t)weft_shape_count(tensor.shape) * weft_dtype_size(tensor.dtype));
}

static bool mix_file(uint64_t *hash, const char *path) {
    char block[16384];
    FILE *file = fopen(path, "rb");
    if (!file)
        return refuse("cannot read %s: %s", path, strerror(errno));
    while (!feof(file) && !ferror(file))
        mix(hash, block, fread(block, 1, sizeof block, file));
    (void)fclose(file);
    return true;
}

/* The plan's signature covers the batch size, the loss, the optimizer and what is frozen. */
bool take_fingerprint(const arguments *given, const session *s, weft_plan *plan, history *h) {
    if (!check(weft_plan_signature(plan, &h->fingerprint) == WEFT_OK))
        return false;
    char numbers[ROW_SIZE];
    const double rate = given->has_rate ? given->rate : -1;
    mix(&h->fingerprint, numbers, print_row(numbers, rate, given->clip, given->validation));
    for (size_t i = 0; i < s->model.inputs.count; i++)
        mix_array(&h->fingerprint, s->feeds[i]);
    mix_array(&h->fingerprint, s->labels);
    return mix_file(&h->fingerprint, given->model);
}

/* ---- The file ----
 *
 * Its history is the fingerprint, then rows of three numbers: the step and the two sums, and one
 * row for each epoch. */

bool save_checkpoint(const session *s, const history *h, const char *path) {
    char *text = allocate((size_t)h->epoch_count + 2, ROW_SIZE);
    if (!text)
        return false;
    char *end = text + snprintf(text, ROW_SIZE, "%" PRIu64, h->fingerprint);
    end += print_row(end, (double)h->step, h->loss_sum, h->row_sum);
    for (int64_t i = 0; i < h->epoch_count; i++) {
        const epoch_record *e = &h->epochs[i];
        end += print_row(end, e->training_loss, e->validation.loss, e->validation.accuracy);
    }
    weft_save_options options = WEFT_SAVE_DEFAULTS;
    options.metadata = &(weft_metadata){"history", text};
    options.metadata_count = 1;
    const bool succeeded = check(weft_save(s->executor, path, &options) == WEFT_OK);
    free(text);
    return succeeded;
}

static bool read_row(char **text, double row[3]) {
    for (int i = 0; i < 3; i++) {
        const char *start = *text;
        row[i] = strtod(start, text);
        if (*text == start)
            return false;
    }
    return true;
}

static bool read_history(const char *text, history *h) {
    char *rest;
    double row[3];
    if (!text || strtoull(text, &rest, 10) != h->fingerprint || !read_row(&rest, row) ||
        !(row[0] >= 0 && row[0] < 0x1p53))
        return false;
    h->step = (int64_t)row[0];
    h->loss_sum = row[1];
    h->row_sum = row[2];
    while (*rest)
        if (!read_row(&rest, row) || !add_epoch(h, (epoch_record){row[0], {row[1], row[2]}}))
            return false;
    return true;
}

bool load_checkpoint(const session *s, history *h, const char *path) {
    if (access(path, F_OK) != 0)
        return true;
    weft_tensor_file *file = weft_tensor_file_open(path, NULL);
    const bool is_this_run = file && read_history(weft_tensor_file_metadata(file, "history"), h);
    weft_tensor_file_free(file);
    if (!is_this_run)
        return refuse("%s is not from a run with this model, data and options: repeat the command "
                      "that was stopped, or remove that file to start again",
                      path);
    return check(weft_load(s->executor, path, NULL) == WEFT_OK);
}
