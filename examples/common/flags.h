/* Command-line flags of the form `--name VALUE` or `--name=VALUE`. */
#ifndef EXAMPLES_FLAGS_H
#define EXAMPLES_FLAGS_H

#include <stdbool.h>
#include <stdint.h>

/* One of the four pointers is set. What it points to is the default. */
typedef struct flag {
    const char *name, *help;
    const char **text;
    int64_t *count; /* not negative */
    double *number;
    bool *present; /* takes no value */
} flag;

/* `flags` ends with a NULL name. Exits after --help, or with a message after a bad argument. */
void parse_flags(int argc, char **argv, const char *summary, const flag *flags);

#endif
