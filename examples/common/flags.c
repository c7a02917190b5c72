#include "flags.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void print_help(const char *program, const char *summary, const flag *flags) {
    printf("Usage: %s [OPTION...]\n%s\n\n", program, summary);
    for (const flag *f = flags; f->name; f++) {
        printf("  --%-14s %s", f->name, f->help);
        if (f->text && *f->text)
            printf(" (%s)", *f->text);
        else if (f->count)
            printf(" (%" PRId64 ")", *f->count);
        else if (f->number)
            printf(" (%g)", *f->number);
        printf("\n");
    }
}

static _Noreturn void refuse(const char *argument, const char *why) {
    (void)fprintf(stderr, "%s %s; see --help\n", argument, why);
    exit(2);
}

static const flag *find_flag(const flag *flags, const char *argument) {
    const size_t length = strcspn(argument, "=");
    for (const flag *f = flags; f->name && strncmp(argument, "--", 2) == 0; f++)
        if (strlen(f->name) + 2 == length && strncmp(argument + 2, f->name, length - 2) == 0)
            return f;
    refuse(argument, "is not an option");
}

static void set_value(const flag *f, const char *argument, const char *value) {
    char *end = NULL;
    errno = 0;
    if (f->text) {
        *f->text = value;
    } else if (f->count) {
        *f->count = strtoll(value, &end, 10);
        if (errno || end == value || *end || *f->count < 0)
            refuse(argument, "needs a whole number, 0 or more");
    } else {
        *f->number = strtod(value, &end);
        if (end == value || *end || !isfinite(*f->number))
            refuse(argument, "needs a number");
    }
}

void parse_flags(int argc, char **argv, const char *summary, const flag *flags) {
    for (int i = 1; i < argc; i++) {
        const char *argument = argv[i], *equals = strchr(argument, '=');
        if (strcmp(argument, "--help") == 0 || strcmp(argument, "-h") == 0) {
            print_help(argv[0], summary, flags);
            exit(0);
        }
        const flag *f = find_flag(flags, argument);
        if (f->present && equals)
            refuse(argument, "takes no value");
        if (f->present)
            *f->present = true;
        else if (equals || i + 1 < argc)
            set_value(f, argument, equals ? equals + 1 : argv[++i]);
        else
            refuse(argument, "needs a value");
    }
}
