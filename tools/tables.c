/* Inputs and labels from CSV files. The library's reader settles what the text means. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "command.h"

bool is_csv(const char *path) {
    return has_extension(path, "csv") || has_extension(path, "tsv");
}

/* ---- --csv NAME=VALUE, whose names are those that the reader's messages use ---- */

static bool is_yes_or_no(const char *text) {
    return text && (strcmp(text, "yes") == 0 || strcmp(text, "no") == 0);
}

static bool is_one_character(const char *text) {
    return text && strlen(text) == 1;
}

bool set_csv_option(arguments *given, const char *item) {
    const char *header = after_name(item, "header"), *missing = after_name(item, "allow_missing");
    const char *separator = after_name(item, "separator"), *mark = after_name(item, "decimal_mark");
    if (is_yes_or_no(header))
        given->csv.header = *header == 'y' ? WEFT_CSV_HEADER : WEFT_CSV_NO_HEADER;
    else if (is_yes_or_no(missing))
        given->csv.allow_missing = *missing == 'y';
    else if (is_one_character(separator))
        given->csv.separator = (unsigned char)*separator;
    else if (is_one_character(mark))
        given->csv.decimal_mark = (unsigned char)*mark;
    else if (after_name(item, "text_columns"))
        return add_file(&given->text_columns, after_name(item, "text_columns"));
    else if (after_name(item, "missing_marks"))
        return add_file(&given->missing_marks, after_name(item, "missing_marks"));
    else
        return refuse("--csv takes header=yes|no, separator=CHARACTER, decimal_mark=CHARACTER, "
                      "text_columns=COLUMN, allow_missing=yes|no or missing_marks=TEXT, not \"%s\"",
                      item);
    return true;
}

static weft_table *open_table(const arguments *given, const char *path, bool holds_inputs) {
    weft_csv_options options = given->csv;
    options.text_columns = given->text_columns.items;
    options.text_column_count = holds_inputs ? given->text_columns.count : 0;
    options.missing_marks = given->missing_marks.count ? given->missing_marks.items : NULL;
    options.missing_mark_count = given->missing_marks.count;
    weft_table *table = weft_read_csv(path, &options);
    if (!table && weft_last_status() == WEFT_ERROR_FORMAT)
        refuse("%s (options are set with --csv NAME=VALUE, as in --csv header=yes)",
               weft_last_error());
    else
        check(table);
    return table;
}

/* ---- Columns ---- */

static int64_t column_count(const weft_table *table) {
    return weft_table_tensor(table).shape.dims[1];
}

/* By its name, in any case unless one matches exactly, or by its number from 1. -1 if there is
 * none. */
static int64_t find_column(const weft_table *table, const char *name) {
    char *end;
    const int64_t number = strtoll(name, &end, 10);
    int64_t named = weft_table_find_column(table, name);
    for (int64_t i = 0; named < 0 && *name && i < column_count(table); i++)
        if (strcasecmp(weft_table_column_name(table, i), name) == 0)
            named = i;
    return named < 0 && !*end && number >= 1 && number <= column_count(table) ? number - 1 : named;
}

/* [rows, count] of the listed columns. NULL, with a message, on failure. */
static weft_array *take_columns(const weft_table *table, const int64_t *columns, int64_t count) {
    const weft_tensor cells = weft_table_tensor(table);
    const int64_t rows = cells.shape.dims[0], width = cells.shape.dims[1];
    weft_array *array = weft_array_new(WEFT_F64, WEFT_SHAPE(rows, count), NULL);
    if (!check(array))
        return NULL;
    const double *from = cells.data;
    double *to = weft_array_tensor(array).data;
    for (int64_t row = 0; row < rows; row++)
        for (int64_t i = 0; i < count; i++)
            to[row * count + i] = from[row * width + columns[i]];
    return array;
}

/* The session keeps a table whose labels are words, since it has their spellings. */
static bool take_labels(weft_table *table, const int64_t *columns, int64_t count, session *s) {
    for (int64_t i = 0; count > 1 && i < count; i++)
        if (weft_table_category_count(table, columns[i]))
            return refuse("labels that are words must be one column: give a file of that alone");
    s->labels = take_columns(table, columns, count);
    if (count == 1 && weft_table_category_count(table, *columns)) {
        s->label_table = table;
        s->label_column = *columns;
    }
    return s->labels;
}

static void close_table(weft_table *table, const session *s) {
    if (table != s->label_table)
        weft_table_free(table);
}

/* All that hold numbers, apart from the labels. Returns how many. */
static int64_t list_features(const weft_table *table, const char *path, int64_t label_column,
                             int64_t *columns) {
    int64_t count = 0;
    for (int64_t i = 0; i < column_count(table); i++) {
        if (i == label_column)
            continue;
        if (weft_table_category_count(table, i))
            refuse("warning: %s: column %" PRId64 " \"%s\" is text, and is left out", path, i + 1,
                   weft_table_column_name(table, i));
        else
            columns[count++] = i;
    }
    return count;
}

static bool check_width(const char *path, int64_t found, const weft_value *input) {
    const weft_shape shape = weft_value_shape(input);
    if (shape.rank > 2 && row_length(shape) < 0)
        return refuse("%s: a table cannot give the shape %s; use a .npy file", path,
                      text_of_shape(shape).text);
    const bool is_whole_vector = shape.rank == 1 && found == shape.dims[0];
    return row_length(shape) < 0 || found == row_length(shape) || is_whole_vector ||
           refuse("%s gives %" PRId64 " columns of numbers, but the input %s takes %" PRId64 "%s",
                  path, found, weft_value_name(input), row_length(shape),
                  found > row_length(shape) ? "; --csv text_columns=COLUMN leaves one out" : "");
}

/* A model does not know its features' names, so the user is shown the order that they are fed in.
 */
static void note_order(const weft_table *table, const int64_t *columns, int64_t count,
                       const weft_value *input) {
    enum { MOST_SHOWN = 12 };
    if (count < 2 || !*weft_table_column_name(table, columns[count - 1]))
        return;
    (void)fputs("weft: note: ", stderr);
    print_text(stderr, weft_value_name(input));
    (void)fputs(" takes the columns in the file's order", stderr);
    for (int64_t i = 0; i < count && i < MOST_SHOWN; i++) {
        (void)fputs(i ? ", " : ": ", stderr);
        print_text(stderr, weft_table_column_name(table, columns[i]));
    }
    (void)fputs(count > MOST_SHOWN ? ", ...\n" : "\n", stderr);
}

weft_array *read_csv_input(const arguments *given, const char *path, const weft_value *input,
                           session *s) {
    weft_table *table = open_table(given, path, true);
    int64_t *columns = table ? allocate((size_t)column_count(table), sizeof *columns) : NULL;
    weft_array *array = NULL;
    if (columns) {
        const int64_t label = labels_are_named(given) ? find_column(table, given->labels) : -1;
        const int64_t count = list_features(table, path, label, columns);
        const bool lacks_labels = labels_are_named(given) && label < 0 && given->inputs.count == 1;
        if (lacks_labels)
            refuse("%s has no column \"%s\": give --labels a name, a number from 1 to %" PRId64
                   ", or a file",
                   path, given->labels, column_count(table));
        else if (check_width(path, count, input) &&
                 (label < 0 || s->labels || take_labels(table, &label, 1, s)))
            array = take_columns(table, columns, count);
        if (array)
            note_order(table, columns, count, input);
    }
    free(columns);
    close_table(table, s);
    return array;
}

bool read_csv_labels(const arguments *given, session *s) {
    weft_table *table = open_table(given, given->labels, false);
    int64_t *columns = table ? allocate((size_t)column_count(table), sizeof *columns) : NULL;
    for (int64_t i = 0; columns && i < column_count(table); i++)
        columns[i] = i;
    const bool succeeded = columns && take_labels(table, columns, column_count(table), s);
    free(columns);
    close_table(table, s);
    return succeeded;
}
