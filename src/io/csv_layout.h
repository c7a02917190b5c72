/* Which of a CSV file's records are titles, the header and the rows. */
#ifndef WF_IO_CSV_LAYOUT_H
#define WF_IO_CSV_LAYOUT_H

#include "io/csv_cells.h"

/* Sets the header and the rows, of which there is then at least one, and narrows the width to leave
 * out empty last columns. */
weft_status wf_csv_find_table(wf_csv_reader *r);

#endif
