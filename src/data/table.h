/* Tables, as their readers fill them. */
#ifndef WF_DATA_TABLE_H
#define WF_DATA_TABLE_H

#include <weft/data.h>

#include "base/memory.h"

typedef struct wf_table_column {
    const char *name;
    const char **categories; /* sorted */
    int64_t category_count;
} wf_table_column;

struct weft_table {
    weft_allocator allocator;
    wf_region region; /* holds everything else */
    weft_tensor tensor;
    wf_table_column *columns;
};

/* With no columns. */
weft_table *wf_table_new(const weft_allocator *allocator);

/* Gives a column its categories: the different ones among `texts`, which are copied. The array must
 * come from the table's region. */
weft_status wf_table_set_categories(weft_table *table, int64_t column, const char **texts,
                                    int64_t count);

/* The index of a text that is one of them. */
int64_t wf_table_category_index(const wf_table_column *column, const char *text);

#endif
