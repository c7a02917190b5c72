/* Reading CSV. docs/data.md gives the rules. csv_records.c cuts the text into records of cells,
 * csv_cells.c says what each cell holds, csv_layout.c finds the header and the rows among the
 * records, and csv_columns.c fills the table. The thread is in the "C" locale throughout. */
#ifndef WF_DATA_CSV_H
#define WF_DATA_CSV_H

#include "data/table.h"
#include "io/pattern.h"

/* WF_NUMERIC takes in 12% and $1,200, so that they are refused rather than taken for categories.
 * WF_EITHER, such as inf or a point, is a word among words, and a number or a gap among numbers. */
typedef enum wf_cell_kind { WF_MISSING, WF_NUMERIC, WF_WORD, WF_EITHER } wf_cell_kind;

typedef struct wf_csv_cell {
    const char *text; /* unquoted, and trimmed of spaces */
    double number;    /* NaN unless it is a plain number or an infinity */
    wf_cell_kind kind;
    char mark;             /* the point or comma in that number, or 0 */
    bool may_be_thousands; /* the mark could also group digits, as in 1,234 and 12.500 */
} wf_csv_cell;

typedef struct wf_csv_record {
    int64_t line; /* counts from 1 */
    int64_t first_cell, cell_count, number_count;
    int64_t filled, filled_width; /* its cells that are not empty, and where the last one ends */
    int64_t empty_above;          /* lines just above that have the table's width and no values */
    bool starts_quoted;
} wf_csv_record;

typedef struct wf_csv_reader {
    weft_csv_options options;
    weft_table *table;
    wf_searcher searcher;
    pcre2_code *amount;             /* compiled when it is first needed */
    WF_LIST(wf_csv_record) records; /* without the blank ones */
    WF_LIST(wf_csv_cell) cells;
    const wf_csv_record *header; /* or NULL */
    const wf_csv_record *rows, *end;
    int64_t width, empty_lines; /* the latter since the last record that was kept */
    char separator;             /* as given or found; a space also stands for runs of white space */
    bool has_comment;           /* the first record is the last of the comments at the top */
} wf_csv_reader;

/* The three steps, in order. The first overwrites `text` with the cells. After the second there is
 * at least one row, and every row has the table's width. */
weft_status wf_csv_split(wf_csv_reader *r, char *text);
weft_status wf_csv_find_rows(wf_csv_reader *r);
weft_status wf_csv_fill_table(wf_csv_reader *r);

/* Sets the number and the mark if the `size` bytes are one number, with either decimal mark. */
bool wf_csv_parse_number(const char *text, size_t size, wf_csv_cell *cell);

weft_status wf_csv_read_cell(wf_csv_reader *r, const char *text, wf_csv_cell *cell);

/* Whether the text is one of `count` others, in any case. */
bool wf_csv_is_among(const char *text, const char *const *others, size_t count);

static inline wf_csv_cell wf_csv_at(const wf_csv_reader *r, const wf_csv_record *record,
                                    int64_t column) {
    return column < record->cell_count ? r->cells.items[record->first_cell + column]
                                       : (wf_csv_cell){.text = "", .kind = WF_MISSING};
}

/* The commoner of WF_WORD and WF_NUMERIC in all rows, the latter in a tie; else WF_MISSING. */
wf_cell_kind wf_csv_column_kind(const wf_csv_reader *r, int64_t column);

/* WEFT_ERROR_FORMAT, with the cell's place and text in front of `problem`. */
weft_status wf_csv_refuse(const wf_csv_reader *r, const wf_csv_record *record, int64_t column,
                          const char *problem);

#endif
