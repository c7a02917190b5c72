/* Numbers as text, the same in every locale. */
#ifndef WF_IO_NUMBER_TEXT_H
#define WF_IO_NUMBER_TEXT_H

#include <stdbool.h>

/* Whether all of `text` is one decimal number, such as -1.5e3, that a double can hold. With
 * NULL for `number`, only its form is checked. */
bool wf_parse_number(const char *text, char decimal_mark, double *number);

typedef struct wf_number_text {
    char text[40];
} wf_number_text;

/* printf's %g with `digits` significant digits, and always a point. */
wf_number_text wf_format_number(double number, int digits);

#endif
