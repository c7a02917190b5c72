#include "io/number_text.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/arithmetic.h"
#include "base/text.h"
#include "io/characters.h"

#define DIGITS "0123456789"
#define UNICODE_MINUS "\xe2\x88\x92"
#define EN_DASH "\xe2\x80\x93" /* which word processors put in place of a minus */
#define TYPESET_APOSTROPHE "\xe2\x80\x99"
#define WIDE_POINT "\xef\xbc\x8e"
#define WIDE_COMMA "\xef\xbc\x8c"
enum { MAX_DIGITS = 400, MAX_EXPONENT = 10000 };

/* strtod is given "15e-1" for 1.5, since only the decimal mark depends on the locale. */
bool wf_parse_number(const char *text, char decimal_mark, double *number) {
    const bool is_unicode = strncmp(text, UNICODE_MINUS, 3) == 0 || strncmp(text, EN_DASH, 3) == 0;
    const bool is_negative = is_unicode || *text == '-';
    const char *whole = text + (is_unicode ? 3 : is_negative || *text == '+');
    const size_t whole_digits = strspn(whole, DIGITS);
    const char *fraction = whole + whole_digits + (whole[whole_digits] == decimal_mark);
    const size_t fraction_digits = strspn(fraction, DIGITS);
    const char *end = fraction + fraction_digits;
    int64_t exponent = 0;
    const char *exponent_letters = fraction_digits ? "eEdD" : "eE"; /* Fortran writes 1.5D+03 */
    if (*end && strchr(exponent_letters, *end) &&
        strspn(end + 1 + (end[1] == '-' || end[1] == '+'), DIGITS))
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

bool wf_is_number(const char *begin, const char *end) {
    char text[MAX_DIGITS] = "";
    if (end - begin < MAX_DIGITS)
        memcpy(text, begin, (size_t)(end - begin));
    return wf_parse_number(text, '.', NULL);
}

bool wf_parse_infinity(const char *text, double *number) {
    const char *word = text + (*text == '-' || *text == '+');
    if (!wf_equal_in_any_case(word, "inf") && !wf_equal_in_any_case(word, "infinity"))
        return false;
    if (number)
        *number = *text == '-' ? -INFINITY : INFINITY;
    return true;
}

/* A date such as 02.01.2024 has them, or a version. Those of 1.234.567 separate thousands. */
static bool has_points_between_parts(const char *text) {
    const char *first = strchr(text, '.');
    if (first == strrchr(text, '.'))
        return false;
    for (const char *point = first; point; point = strchr(point + 1, '.'))
        if (strspn(point + 1, DIGITS) != 3)
            return true;
    return false;
}

static bool may_group_digits(const char *text, wf_character character) {
    return character.kind == WF_SPACE || strchr(".,'", *text) ||
           strncmp(text, TYPESET_APOSTROPHE, 3) == 0 || strncmp(text, WIDE_POINT, 3) == 0 ||
           strncmp(text, WIDE_COMMA, 3) == 0;
}

/* Of any script. Roman and circled numerals, whose first byte is 0xe2, are labels. */
static bool is_digit(const char *text, wf_character character) {
    return character.kind == WF_NUMBER && *text != '\xe2';
}

/* Outside ASCII, any symbol may be a currency, a sign or a unit. */
static bool may_adorn_number(const char *text, wf_character character) {
    return (unsigned char)*text < 0x80 ? strchr("+-%$()", *text) != NULL
                                       : character.kind == WF_OTHER;
}

bool wf_is_meant_as_number(const char *text) {
    if (wf_parse_number(text, '.', NULL) || wf_parse_number(text, ',', NULL))
        return true;
    bool has_digits = false, is_past_digits = false;
    for (const char *at = text, *end = at + strlen(at); at < end;) {
        const wf_character next = wf_first_character(at, (size_t)(end - at));
        if (is_digit(at, next) && !is_past_digits)
            has_digits = true;
        else if (!may_group_digits(at, next) && may_adorn_number(at, next))
            is_past_digits = has_digits;
        else if (!may_group_digits(at, next))
            return false;
        at += next.length;
    }
    return has_digits && !has_points_between_parts(text);
}

const char *wf_unit_of(const char *text) {
    const char *digits = text + (*text == '-' || *text == '+');
    const char *unit = digits + strspn(digits, DIGITS ".,");
    return strspn(digits, DIGITS) && !strpbrk(unit, DIGITS) ? unit + strspn(unit, " ") : "";
}

bool wf_may_be_grouped(const char *text) {
    const char *digits = text + strcspn(text, DIGITS ".,"), *mark = digits + strspn(digits, DIGITS);
    return mark > digits && mark - digits <= 3 && *digits != '0' &&
           (*mark == '.' || *mark == ',') && strspn(mark + 1, DIGITS) == 3 && !mark[4] &&
           wf_parse_number(text, *mark, NULL);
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
