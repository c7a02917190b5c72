/* Finding which of a CSV file's records are titles, the header and the rows. A title is a line
 * above the table that is left out. `top` is the first record below the titles: the header, or else
 * the first row. */
#include <inttypes.h>
#include <stdlib.h>

#include "base/arithmetic.h"
#include "data/csv.h"

/* The first column of numbers, from `column` on, in which the record has a word, or -1. With
 * `is_word` false, the first in which it has anything else. */
static int64_t find_above_numbers(const wf_csv_reader *r, const wf_csv_record *record, bool is_word,
                                  int64_t column) {
    for (; column < r->width; column++)
        if ((wf_csv_at(r, record, column).kind == WF_WORD) == is_word &&
            wf_csv_column_kind(r, column) == WF_NUMERIC)
            return column;
    return -1;
}

static bool fits(const wf_csv_reader *r, const wf_csv_record *record) {
    return record->cell_count >= r->width && record->filled_width <= r->width;
}

/* R writes no name above the column of row names, so its header is one cell short. A header of a
 * single name differs from a title only in that it and the row names are quoted. */
static bool is_short_header(const wf_csv_reader *r, const wf_csv_record *record) {
    const bool is_quoted = record->starts_quoted && record + 1 < r->end && record[1].starts_quoted;
    return record->cell_count == r->width - 1 && r->options.header != WEFT_CSV_NO_HEADER &&
           (record->filled > 1 || (is_quoted && record[1].number_count > 0));
}

/* A title starts with a word, and has fewer filled cells than the fullest record, though a
 * spreadsheet may pad it with empty ones. If it fills several cells, a header must follow it. */
static bool may_be_title(const wf_csv_reader *r, const wf_csv_record *record, int64_t most_filled) {
    const bool is_full = record->cell_count == r->width && record->filled == most_filled;
    const bool is_one_cell = record->filled == 1 && !is_short_header(r, record);
    const bool precedes_header =
        r->options.header != WEFT_CSV_NO_HEADER && record[1].number_count == 0;
    return wf_csv_at(r, record, 0).kind == WF_WORD && !is_full && (is_one_cell || precedes_header);
}

/* Takes `top` for the header or the first row, and checks that every row has the table's width. */
static weft_status start_at(wf_csv_reader *r, const wf_csv_record *top) {
    const bool is_header = r->options.header == WEFT_CSV_FIND_HEADER
                               ? top->number_count == 0
                               : r->options.header == WEFT_CSV_HEADER;
    r->header = is_header ? top : NULL;
    r->rows = top + is_header;
    for (const wf_csv_record *row = top; row < r->end; row++)
        if (!fits(r, row) && !(row == r->header && is_short_header(r, row)))
            return wf_fail(WEFT_ERROR_FORMAT,
                           "line %" PRId64 " has %" PRId64 " cells, where most have %" PRId64,
                           row->line, row->cell_count, r->width);
    return WEFT_OK;
}

/* Whether a line that was taken for a title could instead be the header or, in a table that has no
 * header, a row. */
static bool may_belong(const wf_csv_reader *r, const wf_csv_record *title) {
    return r->header ? (fits(r, title) && title->filled > 1) || is_short_header(r, title)
                     : fits(r, title);
}

/* A doubtful line is never dropped: the header option says what it is, or else it is refused. */
static weft_status reconsider_titles(wf_csv_reader *r, const wf_csv_record *top) {
    const wf_csv_record *first = r->records.items + r->has_comment;
    if (top == first || !may_belong(r, top - 1) ||
        find_above_numbers(r, r->header ? top : top - 1, true, 0) >= 0)
        return WEFT_OK;
    if (r->options.header == WEFT_CSV_FIND_HEADER)
        return wf_csv_refuse(r, top - 1, 0, "may be a title: remove it, or set the header option");
    while (top > first && may_belong(r, top - 1))
        top--;
    return start_at(r, top);
}

/* If the record's numbers are all years, or are several whole numbers that count up, this gives the
 * column of the first. Otherwise it gives -1. */
static int64_t find_series(const wf_csv_reader *r, const wf_csv_record *record, bool of_years) {
    int64_t first = -1, count = 0, previous = 0;
    for (int64_t column = 0; column < r->width; column++) {
        if (wf_csv_at(r, record, column).kind != WF_NUMERIC)
            continue;
        char *end;
        const int64_t number = strtoll(wf_csv_at(r, record, column).text, &end, 10);
        const bool counts_up = count == 0 || (number > 0 && number - 1 == previous);
        if (*end || !(of_years ? number >= 1800 && number <= 2100 : counts_up))
            return -1;
        first = count++ == 0 ? column : first;
        previous = number;
    }
    return of_years || count > 1 ? first : -1;
}

/* A first line without numbers is the header. But if it has only missing values above the columns
 * of numbers, it could also be a row, and is refused. */
static weft_status confirm_header(const wf_csv_reader *r) {
    const bool starts_with_index = !*wf_csv_at(r, r->header, 0).text; /* as pandas writes it */
    const int64_t gap = find_above_numbers(r, r->header, false, starts_with_index);
    if (gap < 0 || !fits(r, r->header) || find_above_numbers(r, r->header, true, 0) >= 0)
        return WEFT_OK;
    return wf_csv_refuse(r, r->header, gap, "may be a name or a gap: set the header option");
}

/* A first line with numbers is a row. It is refused if it could hold names: a word above a column
 * of numbers, or years or counting numbers that the next line does not have. */
static weft_status confirm_no_header(const wf_csv_reader *r) {
    const wf_csv_record *top = r->rows, *next = top + 1 < r->end ? top + 1 : top;
    int64_t name = find_above_numbers(r, top, true, 0);
    if (name < 0 && find_series(r, next, true) < 0)
        name = find_series(r, top, true);
    if (name < 0 && find_series(r, next, false) < 0)
        name = find_series(r, top, false);
    return name < 0
               ? WEFT_OK
               : wf_csv_refuse(r, top, name, "may be a name or a value: set the header option");
}

/* A title of one cell, just above numbers, may instead be the header of a table whose numbers have
 * been cut at their comma or space. It is dropped only if the options rule that out. */
static weft_status confirm_title(const wf_csv_reader *r, const wf_csv_record *top) {
    const bool has_title = top > r->records.items + r->has_comment && top[-1].cell_count == 1;
    const bool may_be_cut = top->number_count > 0 &&
                            (r->separator == ' ' || (r->separator == ',' && top->cell_count == 2));
    const bool may_be_names = r->options.separator || top->number_count < top->cell_count ||
                              find_series(r, top, true) >= 0;
    if (!has_title || !may_be_cut || r->options.header == WEFT_CSV_NO_HEADER ||
        (r->options.header == WEFT_CSV_HEADER && may_be_names))
        return WEFT_OK;
    return wf_csv_refuse(r, top - 1, 0,
                         "may be a title, or name one column of numbers such as 1,5: remove a "
                         "title, or set the separator option to ; for one column, or to a space");
}

/* A comment just above the table is its header if it fits, and no names follow it. */
static bool comment_is_header(const wf_csv_reader *r, const wf_csv_record *top) {
    return r->has_comment && top == r->records.items + 1 && fits(r, top - 1) &&
           r->options.header != WEFT_CSV_NO_HEADER && find_above_numbers(r, top, true, 0) < 0;
}

/* Returns the first line below the titles, and narrows the width to leave out empty columns. */
static const wf_csv_record *find_top(wf_csv_reader *r) {
    const wf_csv_record *top = r->records.items + r->has_comment;
    int64_t most_filled = 0, widest = 1;
    for (const wf_csv_record *record = r->records.items; record < r->end; record++) {
        if (record->cell_count == r->width) {
            most_filled = wf_max(most_filled, record->filled);
            widest = wf_max(widest, record->filled_width);
        }
    }
    while (top + 1 < r->end && may_be_title(r, top, most_filled))
        top++;
    r->width = widest;
    return top;
}

weft_status wf_csv_find_rows(wf_csv_reader *r) {
    if (r->records.count == r->has_comment)
        return wf_fail(WEFT_ERROR_FORMAT, "there are no rows of data");
    r->end = r->records.items + r->records.count;
    const wf_csv_record *top = find_top(r);
    WF_TRY(start_at(r, top));
    WF_TRY(reconsider_titles(r, top));
    WF_TRY(confirm_title(r, top));
    if (comment_is_header(r, top)) {
        r->header = top - 1;
        r->rows = top;
    } else if (r->options.header == WEFT_CSV_FIND_HEADER) {
        WF_TRY(r->header ? confirm_header(r) : confirm_no_header(r));
    }
    return r->rows < r->end ? WEFT_OK : wf_fail(WEFT_ERROR_FORMAT, "there are no rows of data");
}
