#include "io/number_text.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/arithmetic.h"

#define DIGITS "0123456789"
#define UNICODE_MINUS "\xe2\x88\x92"
enum { MAX_DIGITS = 400, MAX_EXPONENT = 10000 };

/* strtod is given "15e-1" for 1.5, since only the decimal mark depends on the locale. */
bool wf_parse_number(const char *text, char decimal_mark, double *number) {
    const bool is_unicode = strncmp(text, UNICODE_MINUS, 3) == 0;
    const bool is_negative = is_unicode || *text == '-';
    const char *whole = text + (is_unicode ? 3 : is_negative || *text == '+');
    const size_t whole_digits = strspn(whole, DIGITS);
    const char *fraction = whole + whole_digits + (whole[whole_digits] == decimal_mark);
    const size_t fraction_digits = strspn(fraction, DIGITS);
    const char *end = fraction + fraction_digits;
    int64_t exponent = 0;
    if ((*end == 'e' || *end == 'E') && strspn(end + 1 + (end[1] == '-' || end[1] == '+'), DIGITS))
        exponent = wf_max(wf_min(strtoll(end + 1, (char **)&end, 10), MAX_EXPONENT), -MAX_EXPONENT);
    if (*end || whole_digits + fraction_digits == 0 || whole_digits + fraction_digits > MAX_DIGITS)
        return false;
    if (!number)
        return true;
    char plain[MAX_DIGITS + 32];
    (void)snprintf(plain, sizeof plain, "%s%.*s%.*se%" PRId64, is_negative ? "-" : "",
                   (int)whole_digits, whole, (int)fraction_digits, fraction,
                   exponent - (int64_t)fraction_digits);
    *number = strtod(plain, NULL);
    return isfinite(*number);
}

wf_number_text wf_format_number(double number, int digits) {
    wf_number_text result;
    /* Never "-nan", which readers of CSV take for text. */
    (void)snprintf(result.text, sizeof result.text, "%.*g", digits, isnan(number) ? NAN : number);
    char *mark = result.text + strspn(result.text, "-" DIGITS);
    if (isfinite(number) && *mark && *mark != 'e') {
        const char *rest = mark + strcspn(mark, DIGITS); /* a locale's mark may be several bytes */
        memmove(mark + 1, rest, strlen(rest) + 1);
        *mark = '.';
    }
    return result;
}
