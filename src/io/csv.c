/* Reading a CSV file into a table of numbers and categories. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/arithmetic.h"
#include "base/options.h"
#include "base/text.h"
#include "io/csv_layout.h"
#include "io/number_text.h"
#include "io/stream.h"
#include "io/table.h"

/* ---- Numbers ---- */

/* As 1,234 does: it may be a whole number, written in groups. */
static bool may_be_grouped(const char *cell) {
    cell += strcspn(cell, "0123456789.,");
    const size_t leading = strspn(cell, "0123456789");
    return leading >= 1 && leading <= 3 && *cell != '0' && strlen(cell) == leading + 4 &&
           strspn(cell + leading + 1, "0123456789") == 3;
}

/* The first number that can be read in only one way decides. */
static weft_status find_decimal_mark(wf_csv_reader *r) {
    const wf_csv_record *doubtful = NULL;
    int64_t doubtful_column = 0;
    for (const wf_csv_record *row = r->rows; row < r->rows + r->row_count; row++) {
        for (int64_t column = 0; column < r->width; column++) {
            const char *cell = wf_csv_cell(r, row, column), *mark = strpbrk(cell, ".,");
            if (!mark || !wf_parse_number(cell, *mark, NULL))
                continue;
            if (!may_be_grouped(cell) || (*mark == '.' && r->options.separator != ';')) {
                r->options.decimal_mark = *mark == '.' ? '.' : ',';
                return WEFT_OK;
            }
            doubtful_column = doubtful ? doubtful_column : column;
            doubtful = doubtful ? doubtful : row;
        }
    }
    r->options.decimal_mark = '.';
    return doubtful ? wf_csv_refuse(r, doubtful, doubtful_column,
                                    "may be a fraction or thousands: set the decimal_mark option")
                    : WEFT_OK;
}

static int compare_texts(const void *a, const void *b) {
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static weft_status list_categories(const wf_csv_reader *r, int64_t column, wf_table_column *to) {
    wf_region *region = &r->table->region;
    const char **texts = wf_region_allocate(region, (size_t)r->row_count, sizeof *texts);
    if (!texts)
        return WEFT_ERROR_MEMORY;
    for (int64_t row = 0; row < r->row_count; row++)
        texts[row] = wf_csv_cell(r, &r->rows[row], column);
    qsort(texts, (size_t)r->row_count, sizeof *texts, compare_texts);
    to->categories = texts;
    for (int64_t row = 0; row < r->row_count; row++) {
        const int64_t count = to->category_count;
        if (wf_csv_kind(texts[row]) == WF_MISSING ||
            (count && strcmp(texts[row], texts[count - 1]) == 0))
            continue;
        texts[count] = wf_region_format(region, "%s", texts[row]);
        if (!texts[count])
            return WEFT_ERROR_MEMORY;
        to->category_count++;
    }
    return WEFT_OK;
}

static weft_status read_cell(const wf_csv_reader *r, const wf_csv_record *row, int64_t column,
                             double *to) {
    const wf_table_column *c = &r->table->columns[column];
    const char *cell = wf_csv_cell(r, row, column);
    const char mark = (char)r->options.decimal_mark;
    if (!c->categories && wf_parse_number(cell, mark, to))
        return WEFT_OK;
    const wf_cell_kind kind = wf_csv_kind(cell);
    *to = NAN;
    if (kind == WF_MISSING)
        return r->options.allow_missing
                   ? WEFT_OK
                   : wf_csv_refuse(r, row, column,
                                   "is a missing value: fill it in, or set allow_missing");
    if (!c->categories)
        return wf_csv_refuse(r, row, column,
                             kind == WF_TEXT ? "is not a number"
                             : mark == '.'   ? "is not a plain number, such as -1234.5"
                                             : "is not a plain number, such as -1234,5");
    const char **found =
        bsearch(&cell, c->categories, (size_t)c->category_count, sizeof cell, compare_texts);
    *to = (double)(found - c->categories);
    return WEFT_OK;
}

static weft_status fill_table(const wf_csv_reader *r) {
    weft_table *table = r->table;
    table->columns = wf_region_allocate(&table->region, (size_t)r->width, sizeof *table->columns);
    double *numbers =
        wf_region_allocate(&table->region, (size_t)(r->row_count * r->width), sizeof *numbers);
    if (!table->columns || !numbers)
        return WEFT_ERROR_MEMORY;
    table->tensor = WEFT_TENSOR(numbers, r->row_count, r->width);
    for (int64_t column = 0; column < r->width; column++) {
        wf_table_column *c = &table->columns[column];
        c->name = wf_region_format(&table->region, "%s",
                                   r->header ? wf_csv_cell(r, r->header, column) : "");
        if (!c->name)
            return WEFT_ERROR_MEMORY;
        if (wf_csv_column_kind(r, 0, column) == WF_TEXT)
            WF_TRY(list_categories(r, column, c));
    }
    for (int64_t row = 0; row < r->row_count; row++)
        for (int64_t column = 0; column < r->width; column++)
            WF_TRY(read_cell(r, &r->rows[row], column, numbers++));
    return WEFT_OK;
}

static bool ends_with_sum(const weft_tensor *table, int64_t column) {
    const int64_t last = table->shape.dims[0] - 1, stride = table->strides[0];
    const double *cells = (const double *)table->data + column;
    double sum = 0;
    for (int64_t row = 0; row < last; row++)
        sum += isnan(cells[row * stride]) ? 0 : cells[row * stride];
    return fabs(cells[last * stride] - sum) < 0.01 * fabs(sum); /* the cells may be rounded */
}

/* Below a column of text, a spreadsheet's "Total" would pass for one more category. */
static weft_status refuse_total(const wf_csv_reader *r) {
    static const char *const labels[] = {"total", "totals", "grand total", "sum"};
    const wf_csv_record *last = &r->rows[r->row_count - 1];
    bool is_labelled = false;
    for (size_t i = 0; i < WF_LENGTH(labels); i++)
        is_labelled = is_labelled || wf_equal_in_any_case(wf_csv_cell(r, last, 0), labels[i]);
    for (int64_t column = 1; is_labelled && column < r->width; column++)
        if (!r->table->columns[column].categories && ends_with_sum(&r->table->tensor, column))
            return wf_csv_refuse(r, last, 0, "sums the rows above it: remove the line");
    return WEFT_OK;
}

/* ---- Reading ---- */

static weft_status load_text(wf_csv_reader *r, wf_stream *stream) {
    uint64_t length;
    WF_TRY(wf_stream_measure(stream, 0, &length));
    r->text = wf_allocate(&r->table->allocator, length + 1);
    if (!r->text)
        return WEFT_ERROR_MEMORY;
    size_t count;
    WF_TRY(wf_stream_read(stream, r->text, length, &count));
    r->text[count] = '\0';
    if (strlen(r->text) == count)
        return WEFT_OK;
    return wf_fail(WEFT_ERROR_FORMAT, "it has zero bytes, as UTF-16 text and workbooks do: save it "
                                      "as CSV in UTF-8");
}

static weft_status parse_text(wf_csv_reader *r) {
    char *text = r->text + (strncmp(r->text, "\xef\xbb\xbf", 3) == 0 ? 3 : 0);
    if (!r->options.separator)
        r->options.separator = (unsigned char)wf_csv_find_separator(text);
    r->width = wf_csv_find_width(text, (char)r->options.separator);
    WF_TRY(wf_csv_split(text, (char)r->options.separator, &r->table->allocator, &r->split));
    WF_TRY(wf_csv_find_table(r));
    if (!r->options.decimal_mark)
        WF_TRY(find_decimal_mark(r));
    WF_TRY(fill_table(r));
    return refuse_total(r);
}

static weft_status check_options(const weft_csv_options *options) {
    const int32_t separator = options->separator, mark = options->decimal_mark;
    if (separator < 0 || separator > '~' || (separator && strchr("\"\r\n", separator)))
        return wf_fail(WEFT_ERROR_ARGUMENT, "character %d cannot be the separator", separator);
    if (mark && mark != '.' && mark != ',')
        return wf_fail(WEFT_ERROR_ARGUMENT, "the decimal mark must be a point or a comma");
    if ((unsigned)options->header > WEFT_CSV_NO_HEADER)
        return wf_fail(WEFT_ERROR_ARGUMENT, "the header option %d is unknown", options->header);
    return WEFT_OK;
}

static weft_status read_source(wf_csv_reader *r, const wf_source *source,
                               const weft_csv_options *given) {
    weft_allocator allocator;
    WF_TRY(WF_READ_OPTIONS(&r->options, given));
    WF_TRY(check_options(&r->options));
    WF_TRY(wf_choose_allocator(&allocator, r->options.allocator, NULL));
    r->table = wf_table_new(&allocator);
    if (!r->table)
        return WEFT_ERROR_MEMORY;
    wf_stream stream;
    const bool failed =
        wf_stream_open(&stream, source, &allocator) || load_text(r, &stream) || parse_text(r);
    wf_stream_close(&stream);
    wf_release(&allocator, r->split.cells.items);
    wf_release(&allocator, r->split.records.items);
    wf_release(&allocator, r->text);
    return failed ? weft_last_status() : WEFT_OK;
}

static weft_table *read_and_close(wf_source *source, weft_status opened,
                                  const weft_csv_options *options) {
    wf_csv_reader r = {.options = WEFT_CSV_DEFAULTS};
    if (opened || read_source(&r, source, options)) {
        wf_fail_within("%s", source->name);
        weft_table_free(r.table);
        r.table = NULL;
    }
    wf_source_close(source);
    return r.table;
}

weft_table *weft_read_csv(const char *path, const weft_csv_options *options) {
    wf_source source;
    return read_and_close(&source, wf_source_open(&source, path), options);
}

weft_table *weft_read_csv_from_memory(const void *bytes, size_t size,
                                      const weft_csv_options *options) {
    wf_source source;
    return read_and_close(&source, wf_source_from_memory(&source, bytes, size), options);
}
