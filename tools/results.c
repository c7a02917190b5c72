/* Results as text: in a CSV file, or printed. A row is one index of the first axis. */
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "command.h"

enum { SHOWN_ROWS = 20, SHOWN_COLUMNS = 12 };

static int64_t row_count(weft_tensor tensor) {
    return tensor.shape.rank ? tensor.shape.dims[0] : 1;
}

/* With the fewest digits, from six up, that read back as the same number. */
static void print_float(FILE *file, double number, bool is_double) {
    char text[32];
    for (int digits = is_double ? 15 : 6; digits <= 17; digits++) {
        (void)snprintf(text, sizeof text, "%.*g", digits, number);
        if ((is_double ? strtod(text, NULL) : (double)strtof(text, NULL)) == number)
            break;
    }
    (void)fputs(isnan(number) ? "nan" : text, file);
}

static void print_element(FILE *file, weft_tensor tensor, int64_t index) {
    double number = 0;
    int64_t integer = 0;
    if (is_float_type(tensor.dtype)) {
        (void)weft_tensor_copy(WEFT_TENSOR(&number, 1), elements_of(tensor, index, 1));
        print_float(file, number, tensor.dtype == WEFT_F64);
    } else {
        (void)weft_tensor_copy(WEFT_TENSOR(&integer, 1), elements_of(tensor, index, 1));
        (void)fprintf(file, "%" PRId64, integer);
    }
}

/* ---- CSV ---- */

/* A name comes from the model's file, so one that a spreadsheet would run gets an apostrophe. */
static void write_column_name(FILE *file, const char *name, int64_t column, int64_t width) {
    const char first = name[strspn(name, " \t\r\n")];
    (void)fputs(first && strchr("=+-@", first) ? "\"'" : "\"", file);
    for (const char *c = name; *c; c++) {
        if (*c == '"')
            (void)fputc('"', file);
        (void)fputc(*c, file);
    }
    if (width > 1)
        (void)fprintf(file, "_%" PRId64, column);
    (void)fputc('"', file);
}

/* Row -1 is the header. */
static void write_row(FILE *file, const weft_named_tensor *tensors, size_t count, int64_t row) {
    const char *gap = "";
    for (size_t i = 0; i < count; i++) {
        const int64_t width = row_length(tensors[i].tensor.shape);
        for (int64_t column = 0; column < width; column++, gap = ",") {
            (void)fputs(gap, file);
            if (row < 0)
                write_column_name(file, tensors[i].name, column, width);
            else
                print_element(file, tensors[i].tensor, row * width + column);
        }
    }
    (void)fputc('\n', file);
}

bool check_one_table(const weft_named_tensor *tensors, size_t count) {
    for (size_t i = 1; i < count; i++)
        if (row_count(tensors[i].tensor) != row_count(tensors->tensor))
            return refuse("%s and %s differ in their number of rows: write NAME=FILE.csv for each",
                          tensors->name, tensors[i].name);
    return count || refuse("the model has no outputs");
}

bool write_csv(const char *path, const weft_named_tensor *tensors, size_t count) {
    FILE *file = fopen(path, "wb");
    for (int64_t row = -1; file && row < row_count(tensors->tensor); row++)
        write_row(file, tensors, count, row);
    bool written = file && !ferror(file);
    if (file)
        written = fclose(file) == 0 && written;
    return written || refuse("cannot write %s: %s", path, strerror(errno));
}

/* ---- The terminal ---- */

/* Returns whether all of it is shown. */
static bool print_result(const weft_named_tensor *result) {
    const int64_t rows = row_count(result->tensor), width = row_length(result->tensor.shape);
    print_text(stdout, result->name);
    printf("  %s %s\n", weft_dtype_name(result->tensor.dtype),
           text_of_shape(result->tensor.shape).text);
    for (int64_t row = 0; row < rows && row < SHOWN_ROWS; row++) {
        for (int64_t column = 0; column < width && column < SHOWN_COLUMNS; column++) {
            printf("  ");
            print_element(stdout, result->tensor, row * width + column);
        }
        printf("%s\n", width > SHOWN_COLUMNS ? "  ..." : "");
    }
    if (rows > SHOWN_ROWS)
        printf("  ...\n");
    return rows <= SHOWN_ROWS && width <= SHOWN_COLUMNS;
}

void print_results(const weft_named_tensor *tensors, size_t count) {
    bool is_complete = true;
    for (size_t i = 0; i < count; i++)
        is_complete = print_result(&tensors[i]) && is_complete;
    if (!is_complete)
        printf("For all of it, add --outputs FILE.csv or --outputs FILE.safetensors.\n");
}
