/* CSV's syntax: cutting text into records of cells. */
#ifndef WF_IO_CSV_RECORDS_H
#define WF_IO_CSV_RECORDS_H

#include "base/memory.h"

enum { WF_MAX_CSV_COLUMNS = 1000000 };

typedef struct wf_csv_record {
    int64_t line; /* counts from 1 */
    int64_t first_cell, cell_count;
} wf_csv_record;

/* Records that are blank, or have only empty cells, are left out. */
typedef struct wf_csv_records {
    WF_LIST(wf_csv_record) records;
    WF_LIST(const char *) cells; /* unquoted, and trimmed of spaces */
} wf_csv_records;

/* Whichever of tab ; | and , most often gives the first records the same number of cells. */
char wf_csv_find_separator(const char *text);

/* That number of cells. */
int64_t wf_csv_find_width(const char *text, char separator);

/* Overwrites `text` with the cells. The caller releases both lists, even after a failure. */
weft_status wf_csv_split(char *text, char separator, const weft_allocator *allocator,
                         wf_csv_records *split);

#endif
