/* The input is a byte that chooses the options ('@' for the defaults), then a CSV file, gzipped or
 * not. A plain one must read the same once it is gzipped. */
#include <math.h>

#include "gzip.h"
#include "reader_checks.h"

static weft_csv_options options_from(uint8_t choice) {
    weft_csv_options options = WEFT_CSV_DEFAULTS;
    options.allocator = &bounded_allocator;
    options.allow_missing = choice & 1;
    options.header = (weft_csv_header)((choice >> 1 & 3) % 3);
    options.decimal_mark = (const int32_t[]){0, '.', ',', 0}[choice >> 3 & 3];
    options.separator = (const int32_t[]){',', ';', 0, 0, '\t', ' ', '|', '.'}[choice >> 5];
    if ((choice >> 1 & 3) == 3) {
        static const char *const marks[] = {"None", "-999"}, *const first_column = "1";
        options.missing_marks = marks;
        options.missing_mark_count = 2;
        options.text_columns = &first_column;
        options.text_column_count = 1;
    }
    return options;
}

static void check_column(const weft_table *table, int64_t column, const weft_csv_options *options) {
    const weft_tensor tensor = weft_table_tensor(table);
    const char *name = weft_table_column_name(table, column);
    REQUIRE(name && (!*name || options->header != WEFT_CSV_NO_HEADER));
    const int64_t count = weft_table_category_count(table, column);
    REQUIRE(count >= 0 && count <= tensor.shape.dims[0]);
    for (int64_t i = 1; i < count; i++)
        REQUIRE(strcmp(weft_table_category(table, column, i - 1),
                       weft_table_category(table, column, i)) < 0);
    for (int64_t row = 0; row < tensor.shape.dims[0]; row++) {
        const double cell = ((const double *)tensor.data)[row * tensor.strides[0] + column];
        REQUIRE(!isnan(cell) || options->allow_missing);
        REQUIRE(!count || isnan(cell) ||
                (cell >= 0 && cell < (double)count && cell == floor(cell)));
    }
}

static weft_table *read_checked(const uint8_t *bytes, size_t size,
                                const weft_csv_options *options) {
    forget_last_error();
    weft_table *table = weft_read_csv_from_memory(bytes, size, options);
    if (!table) {
        require_refusal();
        return NULL;
    }
    const weft_tensor tensor = weft_table_tensor(table);
    REQUIRE(tensor.dtype == WEFT_F64 && tensor.shape.rank == 2 && bytes_of(tensor) > 0);
    for (int64_t column = 0; column < tensor.shape.dims[1]; column++)
        check_column(table, column, options);
    const int64_t last = tensor.shape.dims[1] - 1;
    REQUIRE(weft_table_find_column(table, weft_table_column_name(table, last)) >= 0);
    REQUIRE(!weft_table_column_name(table, last + 1));
    return table;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    if (size == 0)
        return 0;
    const weft_csv_options options = options_from(bytes[0]);
    weft_table *table = read_checked(bytes + 1, size - 1, &options);
    if (table && !is_gzip(bytes + 1, size - 1)) {
        size_t packed_size;
        uint8_t *packed = gzipped(bytes + 1, size - 1, &packed_size);
        weft_table *twin = read_checked(packed, packed_size, &options);
        REQUIRE(twin && same_tensors(weft_table_tensor(table), weft_table_tensor(twin)));
        weft_table_free(twin);
        free(packed);
    }
    weft_table_free(table);
    return 0;
}
