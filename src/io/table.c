#include "io/table.h"

#include <inttypes.h>
#include <string.h>

#include "base/error.h"

weft_table *wf_table_new(const weft_allocator *allocator) {
    weft_table *table = wf_allocate(allocator, sizeof *table);
    if (table)
        *table = (weft_table){.allocator = *allocator, .region = {.allocator = &table->allocator}};
    return table;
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
