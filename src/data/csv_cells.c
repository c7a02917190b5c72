/* What one cell of a CSV file holds, judged by its text alone. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/arithmetic.h"
#include "base/text.h"
#include "data/csv.h"

#define DIGITS "0123456789"
enum { MAX_NUMBER_BYTES = 512 };

/* An amount is one run of digits of any script, which may be grouped, with only signs, currencies
 * and other symbols around it. A date or version such as 02.01.2024 is not one: it has several
 * points, and they do not each have three digits after them. */
#define SYMBOLS "(?:[-+%$().,'\\s]|[^\\p{L}\\p{N}[:ascii:]])*+"
static const char amount_pattern[] = "\\A(?!(?=[^.]*\\.[^.]*\\.).*\\.(?!\\d{3}(?!\\d)))" SYMBOLS
                                     "[\\d¼-¾²³¹][\\d¼-¾²³¹\\s.,'’．，]*+" SYMBOLS "\\z";

bool wf_csv_parse_number(const char *text, size_t size, wf_csv_cell *cell) {
    /* Word processors put a typeset minus or an en dash in place of a hyphen. */
    const bool has_dash = strncmp(text, "−", 3) == 0 || strncmp(text, "–", 3) == 0;
    const size_t skipped = has_dash ? 2 : 0, length = size - skipped;
    char plain[MAX_NUMBER_BYTES], *end;
    if (length == 0 || length >= sizeof plain)
        return false;
    memcpy(plain, text + skipped, length);
    plain[length] = '\0';
    plain[0] = (char)(has_dash ? '-' : plain[0]);
    if (strspn(plain, DIGITS "+-.,eEdD") < length) /* strtod would also take 0x1f and nan */
        return false;
    const size_t at = strcspn(plain, ".,"), sign = strspn(plain, "+-");
    const char mark = plain[at];
    const size_t decimals = mark ? strspn(plain + at + 1, DIGITS) : 0;
    plain[at] = mark ? '.' : '\0';
    char *letter = plain + at + 1 + decimals;
    if (decimals > 0 && (*letter == 'D' || *letter == 'd')) /* Fortran writes 1.5D+03 */
        *letter = 'e';
    const double number = strtod(plain, &end);
    if (*end)
        return false;
    cell->number = isfinite(number) ? number : NAN;
    cell->mark = mark;
    cell->may_be_thousands =
        decimals == 3 && !*letter && at > sign && at <= sign + 3 && plain[sign] != '0';
    return true;
}

bool wf_csv_is_among(const char *text, const char *const *others, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (wf_equal_in_any_case(text, others[i]))
            return true;
    return false;
}

/* A mark that is a number matches by value, so -999 stands for -999.0 too. */
static bool is_missing(const weft_csv_options *options, const wf_csv_cell *cell) {
    static const char *const usual[] = {"na",   "n/a",  "#n/a", "<na>", "nan",
                                        "-nan", "null", "?",    "-"};
    const char *const *marks = options->missing_marks;
    if (!marks)
        return wf_csv_is_among(cell->text, usual, WF_LENGTH(usual));
    wf_csv_cell mark;
    for (size_t i = 0; i < options->missing_mark_count; i++)
        if (wf_csv_parse_number(marks[i], strlen(marks[i]), &mark) && mark.number == cell->number)
            return true;
    return wf_csv_is_among(cell->text, marks, options->missing_mark_count);
}

weft_status wf_csv_read_cell(wf_csv_reader *r, const char *text, wf_csv_cell *cell) {
    static const char *const infinities[] = {"inf", "infinity"}, *const gaps[] = {".", "--"};
    const size_t size = strlen(text);
    *cell = (wf_csv_cell){.text = text, .number = NAN, .kind = WF_EITHER};
    const bool is_number = wf_csv_parse_number(text, size, cell);
    if (size == 0 || is_missing(&r->options, cell)) {
        *cell = (wf_csv_cell){.text = text, .number = NAN, .kind = WF_MISSING};
    } else if (is_number) {
        cell->kind = WF_NUMERIC;
    } else if (wf_csv_is_among(text + (*text == '-' || *text == '+'), infinities, 2)) {
        cell->number = *text == '-' ? -INFINITY : INFINITY;
    } else if (r->options.missing_marks || !wf_csv_is_among(text, gaps, 2)) {
        wf_span found;
        if (!r->amount)
            WF_TRY(wf_compile_pattern(&r->table->allocator, amount_pattern, &r->amount));
        WF_TRY(wf_search_in(&r->searcher, text, size));
        WF_TRY(wf_search(&r->searcher, r->amount, (wf_span){0, size}, 0, &found));
        cell->kind = found.begin == 0 ? WF_NUMERIC : WF_WORD;
    }
    return WEFT_OK;
}
