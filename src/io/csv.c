/* What a CSV file's cells mean: which are titles, the header, numbers and categories. */
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/arithmetic.h"
#include "base/options.h"
#include "io/csv_records.h"
#include "io/number_text.h"
#include "io/stream.h"
#include "io/table.h"

typedef struct reader {
    weft_csv_options options;
    weft_table *table;
    char *text;
    wf_csv_records split;
    const wf_csv_record *header, *rows; /* the header may be NULL */
    int64_t row_count, width;
} reader;

typedef enum cell_kind { MISSING, NUMERIC, TEXT } cell_kind;

/* strcasecmp() would follow the locale. */
static bool is_word_in_any_case(const char *cell, const char *lower) {
    for (; *lower; cell++, lower++)
        if ((*cell >= 'A' && *cell <= 'Z' ? *cell - 'A' + 'a' : *cell) != *lower)
            return false;
    return !*cell;
}

/* NUMERIC takes in what is plainly meant as a number, such as 12% or $1,200, so that it is refused
 * rather than taken for a category. */
static cell_kind kind_of(const char *cell) {
    static const char *const missing[] = {"", "na", "n/a", "#n/a", "nan", "null", "?", "-"};
    for (size_t i = 0; i < WF_LENGTH(missing); i++)
        if (is_word_in_any_case(cell, missing[i]))
            return MISSING;
    if (wf_parse_number(cell, '.', NULL) || wf_parse_number(cell, ',', NULL))
        return NUMERIC;
    bool has_digit = false;
    for (const char *at = cell; *at; at++) {
        const bool is_digit = *at >= '0' && *at <= '9';
        const bool is_sign = (*at == '-' || *at == '+') && (!has_digit || !at[1]);
        /* After the ASCII come the bytes of the euro, pound, yen and minus signs and thin spaces.
         */
        if (!is_digit && !is_sign &&
            !strchr(" .,'%$()\xe2\x82\xac\xc2\xa3\xa5\x88\x92\xa0\x80\xaf\x99", *at))
            return TEXT;
        has_digit = has_digit || is_digit;
    }
    return has_digit ? NUMERIC : TEXT;
}

static const char *cell_of(const reader *r, const wf_csv_record *record, int64_t column) {
    return column < record->cell_count ? r->split.cells.items[record->first_cell + column] : "";
}

static int64_t count_cells(const reader *r, const wf_csv_record *record, cell_kind kind) {
    int64_t count = 0;
    for (int64_t column = 0; column < record->cell_count; column++)
        count += kind_of(cell_of(r, record, column)) == kind;
    return count;
}

static weft_status refuse(const reader *r, const wf_csv_record *record, int64_t column,
                          const char *problem) {
    const char *name = r->header ? cell_of(r, r->header, column) : "";
    return wf_fail(WEFT_ERROR_FORMAT, "line %" PRId64 ", column %" PRId64 "%s%.60s%s: \"%.60s\" %s",
                   record->line, column + 1, *name ? " (" : "", name, *name ? ")" : "",
                   cell_of(r, record, column), problem);
}

/* ---- Finding the table ---- */

static int64_t count_written(const reader *r, const wf_csv_record *record) {
    int64_t count = 0;
    for (int64_t column = 0; column < record->cell_count; column++)
        count += *cell_of(r, record, column) != '\0';
    return count;
}

/* A spreadsheet pads a title with empty cells to the table's width. A cell such as NA is data. */
static bool looks_like_title(const reader *r, const wf_csv_record *record, int64_t most_written) {
    if (kind_of(cell_of(r, record, 0)) != TEXT)
        return false;
    const int64_t written = count_written(r, record);
    const bool precedes_header =
        r->options.header != WEFT_CSV_NO_HEADER && count_cells(r, record + 1, NUMERIC) == 0;
    return (record->cell_count != r->width || written < most_written) &&
           (written == 1 || precedes_header);
}

static void skip_titles(reader *r) {
    int64_t most_written = 0;
    for (int64_t row = 0; row < r->row_count && most_written < r->width; row++)
        if (r->rows[row].cell_count == r->width)
            most_written = wf_max(most_written, count_written(r, &r->rows[row]));
    for (; r->row_count > 1 && looks_like_title(r, r->rows, most_written); r->row_count--)
        r->rows++;
}

/* Without its empty last cells. */
static int64_t written_width(const reader *r, const wf_csv_record *record) {
    int64_t width = record->cell_count;
    while (width > 0 && !*cell_of(r, record, width - 1))
        width--;
    return width;
}

static bool has_table_width(const reader *r, const wf_csv_record *record) {
    return record->cell_count >= r->width && written_width(r, record) <= r->width;
}

/* Drops empty last columns. After this every row has the table's width, so work on all of the
 * table's cells is in proportion to the file. */
static weft_status check_widths(reader *r) {
    const wf_csv_record *end = r->rows + r->row_count;
    int64_t widest = 1;
    for (const wf_csv_record *row = r->rows; row < end; row++)
        widest = wf_max(widest, written_width(r, row));
    r->width = wf_min(r->width, widest);
    for (const wf_csv_record *row = r->rows; row < end; row++) {
        if (!has_table_width(r, row))
            return wf_fail(WEFT_ERROR_FORMAT,
                           "line %" PRId64 " has %" PRId64 " cells, where most have %" PRId64,
                           row->line, row->cell_count, r->width);
    }
    return WEFT_OK;
}

/* What most of a column's first cells are, from `row` on. MISSING only if all are. */
static cell_kind kind_of_column(const reader *r, int64_t row, int64_t column) {
    int64_t counts[3] = {0};
    for (; row < r->row_count && counts[NUMERIC] + counts[TEXT] < 64; row++)
        counts[kind_of(cell_of(r, &r->rows[row], column))]++;
    return counts[TEXT] > counts[NUMERIC] ? TEXT : counts[NUMERIC] ? NUMERIC : MISSING;
}

/* The first column, from `column` on, that has numbers from `row` on, and a cell of that kind in
 * `record`. Otherwise -1. */
static int64_t find_above_numbers(const reader *r, const wf_csv_record *record, cell_kind kind,
                                  int64_t row, int64_t column) {
    for (; column < r->width; column++)
        if (kind_of(cell_of(r, record, column)) == kind &&
            kind_of_column(r, row, column) == NUMERIC)
            return column;
    return -1;
}

/* Text above a column of numbers is what tells a header from a row. */
static weft_status guess_header(const reader *r, bool *has_header) {
    const int64_t named = find_above_numbers(r, r->rows, TEXT, 1, 0);
    *has_header = count_cells(r, r->rows, NUMERIC) == 0;
    if (named >= 0 && !*has_header)
        return refuse(r, r->rows, named,
                      "is not a number. If this line is the header, set that option");
    if (named >= 0 || !*has_header)
        return WEFT_OK;
    const bool starts_with_index = !*cell_of(r, r->rows, 0); /* which pandas and R leave unnamed */
    const int64_t gap = find_above_numbers(r, r->rows, MISSING, 1, starts_with_index);
    return gap < 0
               ? WEFT_OK
               : refuse(r, r->rows, gap, "may be a name or a missing value: set the header option");
}

static weft_status find_header(reader *r) {
    bool has_header = r->options.header == WEFT_CSV_HEADER;
    if (r->options.header == WEFT_CSV_FIND_HEADER)
        WF_TRY(guess_header(r, &has_header));
    r->header = has_header ? r->rows++ : NULL;
    r->row_count -= has_header;
    return WEFT_OK;
}

/* Whether a line that looks like a title could be the header, or with none a row. */
static bool fits_table(const reader *r, const wf_csv_record *title) {
    return has_table_width(r, title) && (!r->header || count_written(r, title) > 1);
}

/* It is above a line that is plainly the header, or has text where a row would have a number. */
static bool is_evident_title(const reader *r, const wf_csv_record *title) {
    return find_above_numbers(r, r->header ? r->header : title, TEXT, 0, 0) >= 0;
}

/* A doubtful line is never dropped: the header option says what it is, or else it is refused. */
static weft_status reconsider_titles(reader *r) {
    const wf_csv_record *first = r->split.records.items, *end = r->rows + r->row_count;
    const wf_csv_record *top = r->header ? r->header : r->rows;
    if (top == first || !fits_table(r, top - 1) || is_evident_title(r, top - 1))
        return WEFT_OK;
    if (r->options.header == WEFT_CSV_FIND_HEADER)
        return refuse(r, top - 1, 0,
                      "may be a title, or start a line with empty cells: remove the line, or set "
                      "the header option to keep it");
    while (top > first && fits_table(r, top - 1))
        top--;
    r->rows = top;
    r->row_count = end - top;
    return find_header(r);
}

/* "x" above "1,5" and "2,5". */
static weft_status check_single_column(const reader *r) {
    if (r->rows == r->split.records.items || r->rows[-1].cell_count > 1 || r->width != 2 ||
        r->options.separator != ',' || r->options.header != WEFT_CSV_FIND_HEADER ||
        count_cells(r, r->rows, NUMERIC) == 0)
        return WEFT_OK;
    return refuse(r, r->rows - 1, 0,
                  "may be a title, or name one column with decimal commas: set the header "
                  "option for the first, or a separator of ; for the second");
}

static weft_status find_table(reader *r) {
    r->rows = r->split.records.items;
    r->row_count = (int64_t)r->split.records.count;
    if (r->row_count > 0) {
        skip_titles(r);
        WF_TRY(check_single_column(r));
        WF_TRY(check_widths(r));
        WF_TRY(find_header(r));
        WF_TRY(reconsider_titles(r));
    }
    return r->row_count > 0 ? WEFT_OK : wf_fail(WEFT_ERROR_FORMAT, "there are no rows of data");
}

/* ---- Numbers ---- */

/* As 1,234 does: it may be a whole number, written in groups. */
static bool may_be_grouped(const char *cell) {
    cell += strcspn(cell, "0123456789.,");
    const size_t leading = strspn(cell, "0123456789");
    return leading >= 1 && leading <= 3 && *cell != '0' && strlen(cell) == leading + 4 &&
           strspn(cell + leading + 1, "0123456789") == 3;
}

/* The first number that can be read in only one way decides. */
static weft_status find_decimal_mark(reader *r) {
    const wf_csv_record *doubtful = NULL;
    int64_t doubtful_column = 0;
    for (const wf_csv_record *row = r->rows; row < r->rows + r->row_count; row++) {
        for (int64_t column = 0; column < r->width; column++) {
            const char *cell = cell_of(r, row, column), *mark = strpbrk(cell, ".,");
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
    return doubtful ? refuse(r, doubtful, doubtful_column,
                             "may be a fraction or thousands: set the decimal_mark option")
                    : WEFT_OK;
}

static int compare_texts(const void *a, const void *b) {
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static weft_status list_categories(const reader *r, int64_t column, wf_table_column *to) {
    wf_region *region = &r->table->region;
    const char **texts = wf_region_allocate(region, (size_t)r->row_count, sizeof *texts);
    if (!texts)
        return WEFT_ERROR_MEMORY;
    for (int64_t row = 0; row < r->row_count; row++)
        texts[row] = cell_of(r, &r->rows[row], column);
    qsort(texts, (size_t)r->row_count, sizeof *texts, compare_texts);
    to->categories = texts;
    for (int64_t row = 0; row < r->row_count; row++) {
        const int64_t count = to->category_count;
        if (kind_of(texts[row]) == MISSING || (count && strcmp(texts[row], texts[count - 1]) == 0))
            continue;
        texts[count] = wf_region_format(region, "%s", texts[row]);
        if (!texts[count])
            return WEFT_ERROR_MEMORY;
        to->category_count++;
    }
    return WEFT_OK;
}

static weft_status read_cell(const reader *r, const wf_csv_record *row, int64_t column,
                             double *to) {
    const wf_table_column *c = &r->table->columns[column];
    const char *cell = cell_of(r, row, column);
    const char mark = (char)r->options.decimal_mark;
    if (!c->categories && wf_parse_number(cell, mark, to))
        return WEFT_OK;
    const cell_kind kind = kind_of(cell);
    *to = NAN;
    if (kind == MISSING)
        return r->options.allow_missing
                   ? WEFT_OK
                   : refuse(r, row, column, "is a missing value: fill it in, or set allow_missing");
    if (!c->categories)
        return refuse(r, row, column,
                      kind == TEXT  ? "is not a number"
                      : mark == '.' ? "is not a plain number, such as -1234.5"
                                    : "is not a plain number, such as -1234,5");
    const char **found =
        bsearch(&cell, c->categories, (size_t)c->category_count, sizeof cell, compare_texts);
    *to = (double)(found - c->categories);
    return WEFT_OK;
}

static weft_status fill_table(const reader *r) {
    weft_table *table = r->table;
    table->columns = wf_region_allocate(&table->region, (size_t)r->width, sizeof *table->columns);
    double *numbers =
        wf_region_allocate(&table->region, (size_t)(r->row_count * r->width), sizeof *numbers);
    if (!table->columns || !numbers)
        return WEFT_ERROR_MEMORY;
    table->tensor = WEFT_TENSOR(numbers, r->row_count, r->width);
    for (int64_t column = 0; column < r->width; column++) {
        wf_table_column *c = &table->columns[column];
        c->name =
            wf_region_format(&table->region, "%s", r->header ? cell_of(r, r->header, column) : "");
        if (!c->name)
            return WEFT_ERROR_MEMORY;
        if (kind_of_column(r, 0, column) == TEXT)
            WF_TRY(list_categories(r, column, c));
    }
    for (int64_t row = 0; row < r->row_count; row++)
        for (int64_t column = 0; column < r->width; column++)
            WF_TRY(read_cell(r, &r->rows[row], column, numbers++));
    return WEFT_OK;
}

/* ---- Reading ---- */

static weft_status load_text(reader *r, wf_stream *stream) {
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

static weft_status parse_text(reader *r) {
    char *text = r->text + (strncmp(r->text, "\xef\xbb\xbf", 3) == 0 ? 3 : 0);
    if (!r->options.separator)
        r->options.separator = (unsigned char)wf_csv_find_separator(text);
    r->width = wf_csv_find_width(text, (char)r->options.separator);
    WF_TRY(wf_csv_split(text, (char)r->options.separator, &r->table->allocator, &r->split));
    WF_TRY(find_table(r));
    if (!r->options.decimal_mark)
        WF_TRY(find_decimal_mark(r));
    return fill_table(r);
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

static weft_status read_source(reader *r, const wf_source *source, const weft_csv_options *given) {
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
    reader r = {.options = WEFT_CSV_DEFAULTS};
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
