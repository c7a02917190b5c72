/* Numbers as text, the same in every locale. */
#ifndef WF_IO_NUMBER_TEXT_H
#define WF_IO_NUMBER_TEXT_H

#include <stdbool.h>

/* Whether all of `text` is one decimal number, such as -1.5e3, that a double can hold. With
 * NULL for `number`, only its form is checked. */
bool wf_parse_number(const char *text, char decimal_mark, double *number);

/* Whether a text that has no terminator has that form, with a decimal point. */
bool wf_is_number(const char *begin, const char *end);

/* As wf_parse_number(), for inf or infinity, in any case and with any sign. */
bool wf_parse_infinity(const char *text, double *number);

/* Whether it is a number, or one run of digits with only symbols round it, such as 12% or $1,200.
 * A range, a date or anything with a letter is not. */
bool wf_is_meant_as_number(const char *text);

/* The "kg" of "5 kg" or "5.5kg", or "" if the text is not a number and a unit. */
const char *wf_unit_of(const char *text);

/* Whether it is a number whose one mark may separate thousands, as in 1,234 and 12.500. */
bool wf_may_be_grouped(const char *text);

typedef struct wf_number_text {
    char text[40];
} wf_number_text;

/* printf's %g with `digits` significant digits, and always a point. */
wf_number_text wf_format_number(double number, int digits);

#endif
