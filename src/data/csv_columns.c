/* Reading each column of a CSV file as numbers or as categories. */
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/arithmetic.h"
#include "base/text.h"
#include "data/csv.h"

#define DIGITS "0123456789"
enum { FEW_VALUES = 12 };

static const char *name_of(const wf_csv_reader *r, int64_t column) {
    const int64_t unnamed = r->header && r->header->cell_count < r->width;
    const char *name =
        r->header && column >= unnamed ? wf_csv_at(r, r->header, column - unnamed).text : "";
    const bool is_marked = column == 0 && name[0] == '#' && name[1] && name[1] != ' ';
    return name + (is_marked && !r->header->starts_quoted);
}

weft_status wf_csv_refuse(const wf_csv_reader *r, const wf_csv_record *record, int64_t column,
                          const char *problem) {
    const char *name = name_of(r, column);
    return wf_fail(WEFT_ERROR_FORMAT, "line %" PRId64 ", column %" PRId64 "%s%.60s%s: \"%.60s\" %s",
                   record->line, column + 1, *name ? " (" : "", name, *name ? ")" : "",
                   wf_csv_at(r, record, column).text, problem);
}

wf_cell_kind wf_csv_column_kind(const wf_csv_reader *r, int64_t column) {
    int64_t counts[WF_EITHER + 1] = {0};
    for (const wf_csv_record *row = r->rows; row < r->end; row++)
        counts[wf_csv_at(r, row, column).kind]++;
    if (counts[WF_WORD] > counts[WF_NUMERIC])
        return WF_WORD;
    return counts[WF_NUMERIC] > 0 ? WF_NUMERIC : WF_MISSING;
}

static weft_status make_categories(const wf_csv_reader *r, int64_t column) {
    const char **texts =
        wf_region_allocate(&r->table->region, (size_t)(r->end - r->rows), sizeof *texts);
    int64_t count = 0;
    for (const wf_csv_record *row = r->rows; texts && row < r->end; row++)
        if (wf_csv_at(r, row, column).kind != WF_MISSING)
            texts[count++] = wf_csv_at(r, row, column).text;
    return texts ? wf_table_set_categories(r->table, column, texts, count) : WEFT_ERROR_MEMORY;
}

/* The "kg" of "5 kg" or "5.5kg", or "" if the text is not a number and a unit. */
static const char *unit_of(const char *text) {
    const char *digits = text + (*text == '-' || *text == '+');
    const char *unit = digits + strspn(digits, DIGITS ".,");
    return strspn(digits, DIGITS) && !strpbrk(unit, DIGITS) ? unit + strspn(unit, " ") : "";
}

/* Whether all are numbers with one unit, such as 5 kg. A few values are true categories if they
 * repeat, as "36 months" does, or are labels. A label is a whole number joined to one capital, to
 * "th" or to an ideograph: 4K, 4th, 1月. */
static bool are_measurements(const wf_table_column *c, int64_t rows) {
    const char *unit = unit_of(c->categories[0]);
    bool are_labels = (*unit >= 'A' && *unit <= 'Z' && !unit[1]) || strcmp(unit, "th") == 0 ||
                      wf_character_length(unit) > 2;
    for (int64_t i = 0; i < c->category_count; i++) {
        if (!*unit || strcmp(unit_of(c->categories[i]), unit) != 0)
            return false;
        are_labels &= !strpbrk(c->categories[i], " .,");
    }
    const bool are_repeated = c->category_count == 1 || 2 * c->category_count <= rows;
    return c->category_count > FEW_VALUES || !(are_labels || are_repeated);
}

/* A column is text if words outnumber numbers, both among its cells and among its different values.
 * The second count keeps a column numeric when it has "None" many times and a few measurements. The
 * words in a numeric column are refused later. */
static weft_status choose_type(wf_csv_reader *r, int64_t column) {
    wf_table_column *c = &r->table->columns[column];
    if (wf_csv_column_kind(r, column) != WF_WORD)
        return WEFT_OK;
    WF_TRY(make_categories(r, column));
    int64_t counts[WF_EITHER + 1] = {0};
    for (int64_t i = 0; i < c->category_count; i++) {
        wf_csv_cell category;
        WF_TRY(wf_csv_read_cell(r, c->categories[i], &category));
        counts[category.kind]++;
    }
    if (counts[WF_WORD] <= counts[WF_NUMERIC] || are_measurements(c, r->end - r->rows))
        *c = (wf_table_column){.name = c->name};
    return WEFT_OK;
}

static weft_status make_text_column(const wf_csv_reader *r, const char *name) {
    int64_t column = weft_table_find_column(r->table, name);
    if (column < 0 && !name[strspn(name, DIGITS)])
        column = strtoll(name, NULL, 10) - 1;
    if (column < 0 || column >= r->width)
        return wf_fail(WEFT_ERROR_ARGUMENT, "text_columns has \"%s\", which is no column", name);
    return make_categories(r, column);
}

/* What a column's numbers show of the decimal mark. */
typedef struct marks {
    char shown;           /* by the first number that has only one reading, or 0 */
    bool all_have_points; /* as with %.3f; if they marked thousands, 950 would have none */
} marks;

static marks find_marks(const wf_csv_reader *r, int64_t column) {
    const bool trusts_points = r->separator == ',' || r->separator == ' ';
    marks found = {.all_have_points = true};
    for (const wf_csv_record *row = r->rows; row < r->end && !found.shown; row++) {
        const wf_csv_cell cell = wf_csv_at(r, row, column);
        if (cell.kind != WF_NUMERIC || r->table->columns[column].categories)
            continue;
        found.all_have_points &= cell.mark == '.';
        if (!cell.may_be_thousands || (cell.mark == '.' && trusts_points))
            found.shown = cell.mark;
    }
    return found;
}

/* Returns a column's decimal mark, or 0 if it is unknown. `shown` is the first mark that any column
 * shows. A cell such as "1,2" may be a list, so a comma counts for other columns only in a file
 * that is separated by semicolons. */
static char mark_of(const wf_csv_reader *r, int64_t column, char shown) {
    if (r->options.decimal_mark || r->separator == ';' || shown == '.')
        return shown;
    if (shown == ',')
        return find_marks(r, column).shown ? ',' : 0;
    return find_marks(r, column).all_have_points ? '.' : 0;
}

/* The empty lines above a row that lie within the table, and so may be rows of missing values. */
static int64_t gaps_above(const wf_csv_reader *r, const wf_csv_record *row) {
    return row > r->rows || r->header ? row->empty_above : 0;
}

/* Why a cell cannot be read, or NULL. `mark` is its column's decimal mark, or 0 if none shows. */
static const char *problem_of(const wf_csv_reader *r, wf_csv_cell cell, char mark) {
    if (cell.kind == WF_WORD)
        return "is not a number: set missing_marks or text_columns";
    if (cell.kind == WF_NUMERIC && isnan(cell.number))
        return "is not a plain number: remove any unit or grouping of digits, or set text_columns";
    if (!mark && cell.may_be_thousands)
        return "may be in thousands: set the decimal_mark option";
    if (cell.mark && cell.mark != (mark ? mark : '.'))
        return "is not a plain number with the table's decimal mark: mend it, or set text_columns";
    if (!isnan(cell.number) || r->options.allow_missing)
        return NULL;
    return *cell.text ? "is a missing value: set allow_missing, or else missing_marks without it"
                      : "is a missing value: fill it in, or set allow_missing";
}

static weft_status read_cell(const wf_csv_reader *r, const wf_csv_record *row, int64_t column,
                             char mark, double *to) {
    const wf_table_column *c = &r->table->columns[column];
    const wf_csv_cell cell = wf_csv_at(r, row, column);
    const bool is_category = c->categories && cell.kind != WF_MISSING;
    const char *problem = is_category ? NULL : problem_of(r, cell, mark);
    *to = is_category ? (double)wf_table_category_index(c, cell.text) : cell.number;
    return problem ? wf_csv_refuse(r, row, column, problem) : WEFT_OK;
}

static weft_status read_cells(const wf_csv_reader *r, double *numbers) {
    char shown = (char)r->options.decimal_mark;
    for (int64_t column = 0; !shown && column < r->width; column++)
        shown = find_marks(r, column).shown;
    for (int64_t column = 0; column < r->width; column++) {
        const char mark = mark_of(r, column, shown);
        int64_t at = 0;
        for (const wf_csv_record *row = r->rows; row < r->end; row++) {
            if (r->width == 1 && gaps_above(r, row) && !r->options.allow_missing)
                return wf_csv_refuse(r, row, 0,
                                     "follows a missing value: remove the empty line, or set "
                                     "allow_missing");
            for (int64_t gap = 0; r->options.allow_missing && gap < gaps_above(r, row); gap++)
                numbers[at++ * r->width + column] = NAN;
            WF_TRY(read_cell(r, row, column, mark, &numbers[at++ * r->width + column]));
        }
    }
    return WEFT_OK;
}

/* Below a column of text, a spreadsheet's "Total" would pass for one more category. */
static weft_status refuse_total(const wf_csv_reader *r, const double *numbers) {
    static const char *const labels[] = {"total", "totals", "grand total", "sum"};
    if (!wf_csv_is_among(wf_csv_at(r, r->end - 1, 0).text, labels, WF_LENGTH(labels)))
        return WEFT_OK;
    const double *last = numbers + (r->table->tensor.shape.dims[0] - 1) * r->width;
    for (int64_t column = 1; column < r->width; column++) {
        double sum = 0;
        for (const double *row = numbers; row < last; row += r->width)
            sum += isnan(row[column]) ? 0 : row[column];
        const bool is_sum = fabs(last[column] - sum) < 0.01 * fabs(sum); /* cells may be rounded */
        if (is_sum && !r->table->columns[column].categories)
            return wf_csv_refuse(r, r->end - 1, 0, "sums the rows above it: remove the line");
    }
    return WEFT_OK;
}

weft_status wf_csv_fill_table(wf_csv_reader *r) {
    weft_table *table = r->table;
    int64_t rows = r->end - r->rows;
    for (const wf_csv_record *row = r->rows; r->options.allow_missing && row < r->end; row++)
        rows += gaps_above(r, row);
    table->columns = wf_region_allocate(&table->region, (size_t)r->width, sizeof *table->columns);
    double *numbers =
        wf_region_allocate(&table->region, (size_t)(rows * r->width), sizeof *numbers);
    if (!table->columns || !numbers)
        return WEFT_ERROR_MEMORY;
    table->tensor = WEFT_TENSOR(numbers, rows, r->width);
    for (int64_t column = 0; column < r->width; column++) {
        table->columns[column].name = wf_region_format(&table->region, "%s", name_of(r, column));
        if (!table->columns[column].name)
            return WEFT_ERROR_MEMORY;
        WF_TRY(choose_type(r, column));
    }
    for (size_t i = 0; i < r->options.text_column_count; i++)
        WF_TRY(make_text_column(r, r->options.text_columns[i]));
    WF_TRY(read_cells(r, numbers));
    return refuse_total(r, numbers);
}
