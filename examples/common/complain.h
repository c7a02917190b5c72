/* Telling the user what went wrong. */
#ifndef EXAMPLES_COMPLAIN_H
#define EXAMPLES_COMPLAIN_H

#include <stdbool.h>

#include <weft/base.h>

/* Prints a line to stderr. */
void print_error(const char *format, ...) WEFT_PRINTF(1);

/* The same, and yields false. A macro, so that analysers see that. */
#define complain(...) (print_error(__VA_ARGS__), false)

#endif
