/* Reading CSV, in three steps: the text is cut into records of cells, the header and the rows are
 * found among those, and each column is read. docs/data.md gives the rules. */
#ifndef WF_DATA_CSV_H
#define WF_DATA_CSV_H

#include "base/error.h"
#include "data/table.h"

/* WF_NUMERIC takes in 12% and $1,200, so that they are refused rather than taken for categories.
 * WF_EITHER is a point or inf, which stand for a gap or a number only among numbers. */
typedef enum wf_cell_kind { WF_MISSING, WF_NUMERIC, WF_WORD, WF_EITHER } wf_cell_kind;

typedef struct wf_csv_cell {
    const char *text; /* unquoted, and trimmed of spaces */
    wf_cell_kind kind;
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
    WF_LIST(wf_csv_record) records; /* without the blank ones */
    WF_LIST(wf_csv_cell) cells;
    const wf_csv_record *header; /* or NULL */
    const wf_csv_record *rows, *end;
    int64_t width, empty_lines; /* the latter since the last record that was kept */
    bool has_comment;           /* the first record is the last of the comments at the top */
} wf_csv_reader;

/* Sets the separator, the width and both lists. Overwrites `text` with the cells. */
weft_status wf_csv_split(wf_csv_reader *r, char *text);

/* Sets the header and the rows, of which there is then at least one. */
weft_status wf_csv_find_rows(wf_csv_reader *r);

weft_status wf_csv_fill_table(wf_csv_reader *r);

wf_cell_kind wf_csv_kind(const wf_csv_reader *r, const char *cell);

static inline wf_csv_cell wf_csv_at(const wf_csv_reader *r, const wf_csv_record *record,
                                    int64_t column) {
    return column < record->cell_count ? r->cells.items[record->first_cell + column]
                                       : (wf_csv_cell){"", WF_MISSING};
}

/* The commoner of WF_WORD and WF_NUMERIC in all rows, the latter in a tie; else WF_MISSING. */
wf_cell_kind wf_csv_column_kind(const wf_csv_reader *r, int64_t column);

/* WEFT_ERROR_FORMAT, with the cell's place and text in front of `problem`. */
weft_status wf_csv_refuse(const wf_csv_reader *r, const wf_csv_record *record, int64_t column,
                          const char *problem);

#endif
