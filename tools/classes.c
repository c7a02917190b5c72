/* The words that a model's classes stand for.
 *
 * A table numbers its words in sorted order, so a file that lacks a class, or spells one another
 * way, would shift the others. A trained model therefore keeps its words, under the metadata key
 * CLASSES_KEY. Each ends with a comma, and %XX stands for a comma, a % or a byte outside printable
 * ASCII.
 */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "command.h"

static int64_t word_count(const session *s) {
    return weft_table_category_count(s->label_table, s->label_column);
}

static const char *word_at(const session *s, int64_t index) {
    return weft_table_category(s->label_table, s->label_column, index);
}

/* The labels' words as a model keeps them. NULL, with a message, on failure. */
static char *encode_words(const session *s) {
    size_t size = 1;
    for (int64_t i = 0; i < word_count(s); i++)
        size += 3 * strlen(word_at(s, i)) + 1;
    char *text = allocate(size, 1), *end = text;
    for (int64_t i = 0; text && i < word_count(s); i++) {
        for (const unsigned char *c = (const unsigned char *)word_at(s, i); *c; c++) {
            const bool is_plain = *c >= ' ' && *c <= '~' && *c != ',' && *c != '%';
            end += snprintf(end, 4, is_plain ? "%c" : "%%%02X", *c);
        }
        *end++ = ',';
    }
    return text;
}

/* ---- Files ---- */

bool read_saved_classes(const char *path, session *s) {
    weft_tensor_file *file = weft_tensor_file_open(path, NULL);
    if (!check(file))
        return false;
    const char *classes = weft_tensor_file_metadata(file, CLASSES_KEY);
    const bool succeeded = !classes || (s->classes = strdup(classes)) || refuse("out of memory");
    weft_tensor_file_free(file);
    return succeeded;
}

bool write_with_classes(const session *s, const char *path) {
    const weft_metadata note = {CLASSES_KEY, s->classes};
    if (has_extension(path, "onnx")) {
        weft_export_onnx_options options = WEFT_EXPORT_ONNX_DEFAULTS;
        options.metadata = &note;
        options.metadata_count = s->classes != NULL;
        return check(weft_export_onnx(s->executor, &s->model, path, &options) == WEFT_OK);
    }
    weft_save_options options = WEFT_SAVE_DEFAULTS;
    options.metadata = &note;
    options.metadata_count = s->classes != NULL;
    return check(weft_save_model(s->executor, &s->model, path, &options) == WEFT_OK);
}

/* ---- Numbering the labels ---- */

static int64_t count_classes(const char *classes) {
    int64_t count = 0;
    for (; classes && *classes; classes++)
        count += *classes == ',';
    return count;
}

static const char *next_word(const char *word) {
    return strchr(word, ',') + 1;
}

/* Sets the class of each of the labels' words. Both lists are sorted, so one pass finds them. */
static bool match_words(const session *s, const char *words, int64_t classes, double *numbers) {
    const char *known = s->classes;
    int64_t number = 0;
    for (int64_t i = 0; i < word_count(s); i++, words = next_word(words)) {
        const size_t length = (size_t)(next_word(words) - words);
        for (; number < classes && strncmp(known, words, length) != 0; number++)
            known = next_word(known);
        if (number == classes)
            return refuse("the label \"%s\" is none of the model's classes, which are %.500s so "
                          "mend its spelling, or learn new classes with weft train --head %" PRId64,
                          word_at(s, i), s->classes, word_count(s));
        numbers[i] = (double)number;
    }
    return true;
}

static bool renumber_labels(const session *s, const char *words, int64_t classes, double *numbers) {
    if (!match_words(s, words, classes, numbers))
        return false;
    const weft_tensor labels = weft_array_tensor(s->labels);
    double *label = labels.data;
    for (int64_t row = 0; row < labels.shape.dims[0]; row++)
        label[row] = numbers[(int64_t)label[row]];
    return true;
}

static void print_classes(const session *s, const double *numbers) {
    enum { MOST_SHOWN = 100 };
    for (int64_t i = 0; i < word_count(s) && i < MOST_SHOWN; i++) {
        printf("class %" PRId64 " is ", numbers ? (int64_t)numbers[i] : i);
        print_text(stdout, word_at(s, i));
        printf("%s\n",
               i + 1 == MOST_SHOWN && word_count(s) > MOST_SHOWN ? ", and more follow" : "");
    }
}

static bool number_as_the_model_does(const session *s, int64_t classes) {
    char *words = encode_words(s);
    double *numbers = words ? allocate((size_t)word_count(s), sizeof *numbers) : NULL;
    const bool succeeded = numbers && renumber_labels(s, words, classes, numbers);
    if (succeeded)
        print_classes(s, numbers);
    free(numbers);
    free(words);
    return succeeded;
}

static bool number_in_sorted_order(const arguments *given, session *s, int64_t classes) {
    const int64_t words = word_count(s);
    print_classes(s, NULL);
    if (words != classes && !given->destination)
        return refuse("the labels are %" PRId64 " different words, but the model has %" PRId64
                      " classes and does not know their words: write the labels as numbers from 0",
                      words, classes);
    if (words != classes)
        return refuse("the labels are %" PRId64 " different words, but the model has %" PRId64
                      " classes: mend their spelling, write them as numbers from 0, or train with "
                      "--head %" PRId64,
                      words, classes, words);
    if (!given->destination)
        refuse(
            "warning: the model does not know its classes' words, so they are numbered in sorted "
            "order, capitals first. If it learnt another order, write the labels as numbers");
    free(s->classes);
    s->classes = encode_words(s);
    return s->classes;
}

bool number_words(const arguments *given, session *s, int64_t classes) {
    return s->classes && count_classes(s->classes) == classes
               ? number_as_the_model_does(s, classes)
               : number_in_sorted_order(given, s, classes);
}
