#include "io/csv_layout.h"

#include <inttypes.h>

#include "base/arithmetic.h"

static int64_t count_cells(const wf_csv_reader *r, const wf_csv_record *record, wf_cell_kind kind) {
    int64_t count = 0;
    for (int64_t column = 0; column < record->cell_count; column++)
        count += wf_csv_kind(wf_csv_cell(r, record, column)) == kind;
    return count;
}

static int64_t count_written(const wf_csv_reader *r, const wf_csv_record *record) {
    int64_t count = 0;
    for (int64_t column = 0; column < record->cell_count; column++)
        count += *wf_csv_cell(r, record, column) != '\0';
    return count;
}

/* A spreadsheet pads a title with empty cells to the table's width. A cell such as NA is data. */
static bool looks_like_title(const wf_csv_reader *r, const wf_csv_record *record,
                             int64_t most_written) {
    if (wf_csv_kind(wf_csv_cell(r, record, 0)) != WF_TEXT)
        return false;
    const int64_t written = count_written(r, record);
    const bool precedes_header =
        r->options.header != WEFT_CSV_NO_HEADER && count_cells(r, record + 1, WF_NUMERIC) == 0;
    return (record->cell_count != r->width || written < most_written) &&
           (written == 1 || precedes_header);
}

static void skip_titles(wf_csv_reader *r) {
    int64_t most_written = 0;
    for (int64_t row = 0; row < r->row_count && most_written < r->width; row++)
        if (r->rows[row].cell_count == r->width)
            most_written = wf_max(most_written, count_written(r, &r->rows[row]));
    for (; r->row_count > 1 && looks_like_title(r, r->rows, most_written); r->row_count--)
        r->rows++;
}

/* Without its empty last cells. */
static int64_t written_width(const wf_csv_reader *r, const wf_csv_record *record) {
    int64_t width = record->cell_count;
    while (width > 0 && !*wf_csv_cell(r, record, width - 1))
        width--;
    return width;
}

static bool has_table_width(const wf_csv_reader *r, const wf_csv_record *record) {
    return record->cell_count >= r->width && written_width(r, record) <= r->width;
}

/* Drops empty last columns. After this every row has the table's width, so work on all of the
 * table's cells is in proportion to the file. */
static weft_status check_widths(wf_csv_reader *r) {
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

/* The first column, from `column` on, that has numbers from `row` on, and a cell of that kind in
 * `record`. Otherwise -1. */
static int64_t find_above_numbers(const wf_csv_reader *r, const wf_csv_record *record,
                                  wf_cell_kind kind, int64_t row, int64_t column) {
    for (; column < r->width; column++)
        if (wf_csv_kind(wf_csv_cell(r, record, column)) == kind &&
            wf_csv_column_kind(r, row, column) == WF_NUMERIC)
            return column;
    return -1;
}

/* Text above a column of numbers is what tells a header from a row. */
static weft_status guess_header(const wf_csv_reader *r, bool *has_header) {
    const int64_t named = find_above_numbers(r, r->rows, WF_TEXT, 1, 0);
    *has_header = count_cells(r, r->rows, WF_NUMERIC) == 0;
    if (named >= 0 && !*has_header)
        return wf_csv_refuse(r, r->rows, named,
                             "is not a number. If this line is the header, set that option");
    if (named >= 0 || !*has_header)
        return WEFT_OK;
    const bool starts_with_index =
        !*wf_csv_cell(r, r->rows, 0); /* which pandas and R leave unnamed */
    const int64_t gap = find_above_numbers(r, r->rows, WF_MISSING, 1, starts_with_index);
    return gap < 0 ? WEFT_OK
                   : wf_csv_refuse(r, r->rows, gap,
                                   "may be a name or a missing value: set the header option");
}

static weft_status find_header(wf_csv_reader *r) {
    bool has_header = r->options.header == WEFT_CSV_HEADER;
    if (r->options.header == WEFT_CSV_FIND_HEADER)
        WF_TRY(guess_header(r, &has_header));
    r->header = has_header ? r->rows++ : NULL;
    r->row_count -= has_header;
    return WEFT_OK;
}

/* Whether a line that looks like a title could be the header, or with none a row. */
static bool fits_table(const wf_csv_reader *r, const wf_csv_record *title) {
    return has_table_width(r, title) && (!r->header || count_written(r, title) > 1);
}

/* It is above a line that is plainly the header, or has text where a row would have a number. */
static bool is_evident_title(const wf_csv_reader *r, const wf_csv_record *title) {
    return find_above_numbers(r, r->header ? r->header : title, WF_TEXT, 0, 0) >= 0;
}

/* A doubtful line is never dropped: the header option says what it is, or else it is refused. */
static weft_status reconsider_titles(wf_csv_reader *r) {
    const wf_csv_record *first = r->split.records.items, *end = r->rows + r->row_count;
    const wf_csv_record *top = r->header ? r->header : r->rows;
    if (top == first || !fits_table(r, top - 1) || is_evident_title(r, top - 1))
        return WEFT_OK;
    if (r->options.header == WEFT_CSV_FIND_HEADER)
        return wf_csv_refuse(
            r, top - 1, 0,
            "may be a title, or start a line with empty cells: remove the line, or set "
            "the header option to keep it");
    while (top > first && fits_table(r, top - 1))
        top--;
    r->rows = top;
    r->row_count = end - top;
    return find_header(r);
}

/* "x" above "1,5" and "2,5". */
static weft_status check_single_column(const wf_csv_reader *r) {
    if (r->rows == r->split.records.items || r->rows[-1].cell_count > 1 || r->width != 2 ||
        r->options.separator != ',' || r->options.header != WEFT_CSV_FIND_HEADER ||
        count_cells(r, r->rows, WF_NUMERIC) == 0)
        return WEFT_OK;
    return wf_csv_refuse(r, r->rows - 1, 0,
                         "may be a title, or name one column with decimal commas: set the header "
                         "option for the first, or a separator of ; for the second");
}

weft_status wf_csv_find_table(wf_csv_reader *r) {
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
