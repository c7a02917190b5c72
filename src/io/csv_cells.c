#include "io/csv_cells.h"

#include <inttypes.h>
#include <string.h>

#include "base/arithmetic.h"
#include "base/text.h"
#include "io/number_text.h"

/* As a date such as 02.01.2024 has, or a version. Those of 1.234.567 separate thousands. */
static bool has_points_between_parts(const char *cell) {
    const char *first = strchr(cell, '.');
    if (first == strrchr(cell, '.'))
        return false;
    for (const char *point = first; point; point = strchr(point + 1, '.'))
        if (strspn(point + 1, "0123456789") != 3)
            return true;
    return false;
}

wf_cell_kind wf_csv_kind(const char *cell) {
    static const char *const missing[] = {"", "na", "n/a", "#n/a", "nan", "null", "?", "-"};
    for (size_t i = 0; i < WF_LENGTH(missing); i++)
        if (wf_equal_in_any_case(cell, missing[i]))
            return WF_MISSING;
    if (wf_parse_number(cell, '.', NULL) || wf_parse_number(cell, ',', NULL))
        return WF_NUMERIC;
    bool has_digit = false;
    for (const char *at = cell; *at; at++) {
        const bool is_digit = *at >= '0' && *at <= '9';
        const bool is_sign = (*at == '-' || *at == '+') && (!has_digit || !at[1]);
        /* After the ASCII come the bytes of the euro, pound, yen and minus signs and thin spaces.
         */
        if (!is_digit && !is_sign &&
            !strchr(" .,'%$()\xe2\x82\xac\xc2\xa3\xa5\x88\x92\xa0\x80\xaf\x99", *at))
            return WF_TEXT;
        has_digit = has_digit || is_digit;
    }
    return has_digit && !has_points_between_parts(cell) ? WF_NUMERIC : WF_TEXT;
}

wf_cell_kind wf_csv_column_kind(const wf_csv_reader *r, int64_t row, int64_t column) {
    int64_t counts[3] = {0};
    for (; row < r->row_count && counts[WF_NUMERIC] + counts[WF_TEXT] < 64; row++)
        counts[wf_csv_kind(wf_csv_cell(r, &r->rows[row], column))]++;
    return counts[WF_TEXT] > counts[WF_NUMERIC] ? WF_TEXT
           : counts[WF_NUMERIC]                 ? WF_NUMERIC
                                                : WF_MISSING;
}

weft_status wf_csv_refuse(const wf_csv_reader *r, const wf_csv_record *record, int64_t column,
                          const char *problem) {
    const char *name = r->header ? wf_csv_cell(r, r->header, column) : "";
    return wf_fail(WEFT_ERROR_FORMAT, "line %" PRId64 ", column %" PRId64 "%s%.60s%s: \"%.60s\" %s",
                   record->line, column + 1, *name ? " (" : "", name, *name ? ")" : "",
                   wf_csv_cell(r, record, column), problem);
}
