#include "data/table.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"

weft_table *wf_table_new(const weft_allocator *allocator) {
    weft_table *table = wf_allocate(allocator, sizeof *table);
    if (table)
        *table = (weft_table){.allocator = *allocator, .region = {.allocator = &table->allocator}};
    return table;
}

static int compare_texts(const void *a, const void *b) {
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

weft_status wf_table_set_categories(weft_table *table, int64_t column, const char **texts,
                                    int64_t count) {
    qsort(texts, (size_t)count, sizeof *texts, compare_texts);
    int64_t kept = 0;
    for (int64_t i = 0; i < count; i++) {
        if (kept > 0 && strcmp(texts[i], texts[kept - 1]) == 0)
            continue;
        texts[kept] = wf_region_format(&table->region, "%s", texts[i]);
        if (!texts[kept++])
            return WEFT_ERROR_MEMORY;
    }
    table->columns[column].categories = texts;
    table->columns[column].category_count = kept;
    return WEFT_OK;
}

int64_t wf_table_category_index(const wf_table_column *column, const char *text) {
    const char **found = bsearch(&text, column->categories, (size_t)column->category_count,
                                 sizeof text, compare_texts);
    return found - column->categories;
}

void weft_table_free(weft_table *table) {
    if (!table)
        return;
    const weft_allocator allocator = table->allocator;
    wf_region_release(&table->region);
    wf_release(&allocator, table);
}

weft_tensor weft_table_tensor(const weft_table *table) {
    return table ? table->tensor : (weft_tensor){0};
}

static const wf_table_column *column_at(const weft_table *table, int64_t column) {
    if (table && column >= 0 && column < table->tensor.shape.dims[1])
        return &table->columns[column];
    if (table)
        wf_set_error(WEFT_ERROR_ARGUMENT, "the table has no column %" PRId64, column);
    else
        wf_note_null("table");
    return NULL;
}

const char *weft_table_column_name(const weft_table *table, int64_t column) {
    const wf_table_column *found = column_at(table, column);
    return found ? found->name : NULL;
}

int64_t weft_table_find_column(const weft_table *table, const char *name) {
    if (!table) {
        wf_note_null("table");
        return -1;
    }
    if (!name) {
        wf_set_error(WEFT_ERROR_ARGUMENT, "the column's name is NULL");
        return -1;
    }
    for (int64_t column = 0; column < table->tensor.shape.dims[1]; column++)
        if (strcmp(table->columns[column].name, name) == 0)
            return column;
    if (*name == '#' && strcmp(table->columns[0].name, name + strspn(name, "# ")) == 0)
        return 0;
    wf_set_error(WEFT_ERROR_ARGUMENT, "the table has no column \"%s\"", name);
    return -1;
}

int64_t weft_table_category_count(const weft_table *table, int64_t column) {
    const wf_table_column *found = column_at(table, column);
    return found ? found->category_count : -1;
}

const char *weft_table_category(const weft_table *table, int64_t column, int64_t index) {
    const wf_table_column *found = column_at(table, column);
    if (found && index >= 0 && index < found->category_count)
        return found->categories[index];
    if (found)
        wf_set_error(WEFT_ERROR_ARGUMENT, "column %" PRId64 " has no category %" PRId64, column,
                     index);
    return NULL;
}
