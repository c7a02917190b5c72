/* The cells of a CSV file that is being read, and what kind each is. */
#ifndef WF_IO_CSV_CELLS_H
#define WF_IO_CSV_CELLS_H

#include <weft/data.h>

#include "base/error.h"
#include "io/csv_records.h"

typedef struct wf_csv_reader {
    weft_csv_options options;
    weft_table *table;
    char *text;
    wf_csv_records split;
    const wf_csv_record *header, *rows; /* the header may be NULL */
    int64_t row_count, width;
} wf_csv_reader;

/* WF_NUMERIC takes in what is plainly meant as a number, such as 12% or $1,200, so that it is
 * refused rather than taken for a category. */
typedef enum wf_cell_kind { WF_MISSING, WF_NUMERIC, WF_TEXT } wf_cell_kind;

static inline const char *wf_csv_cell(const wf_csv_reader *r, const wf_csv_record *record,
                                      int64_t column) {
    return column < record->cell_count ? r->split.cells.items[record->first_cell + column] : "";
}

wf_cell_kind wf_csv_kind(const char *cell);

/* What most of a column's first cells are, from `row` on. WF_MISSING only if all are. */
wf_cell_kind wf_csv_column_kind(const wf_csv_reader *r, int64_t row, int64_t column);

/* WEFT_ERROR_FORMAT, with the cell's place and text in front of `problem`. */
weft_status wf_csv_refuse(const wf_csv_reader *r, const wf_csv_record *record, int64_t column,
                          const char *problem);

#endif
