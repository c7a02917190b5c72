#include "complain.h"

#include <stdarg.h>
#include <stdio.h>

void print_error(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    (void)vfprintf(stderr, format, arguments);
    va_end(arguments);
    (void)fputc('\n', stderr);
}
