/* A shell's patterns, for Windows has no fnmatch(). They are matched byte by byte. */
#include <stddef.h>

#include "platform/pattern.h"

/* Takes one byte of the pattern. A backslash makes the byte after it an ordinary one. */
static unsigned char take_byte(const char **pattern) {
    if (**pattern == '\\' && (*pattern)[1])
        ++*pattern;
    return (unsigned char)*(*pattern)++;
}

/* `set` follows a `[`. Returns what follows the `]`, or NULL if there is none. */
static const char *match_set(const char *set, unsigned char byte, bool *fits) {
    const bool is_negated = *set == '!' || *set == '^';
    bool is_listed = false;
    set += is_negated;
    for (const char *first = set; *set && (*set != ']' || set == first);) {
        const unsigned char low = take_byte(&set);
        unsigned char high = low;
        if (set[0] == '-' && set[1] && set[1] != ']') {
            set++;
            high = take_byte(&set);
        }
        is_listed = is_listed || (low <= byte && byte <= high);
    }
    *fits = is_listed != is_negated;
    return *set ? set + 1 : NULL;
}

/* Returns the rest of the pattern if its first item, which is no `*`, fits the byte. */
static const char *match_byte(const char *pattern, unsigned char byte) {
    if (*pattern == '?')
        return pattern + 1;
    bool fits = false;
    const char *after_set = *pattern == '[' ? match_set(pattern + 1, byte, &fits) : NULL;
    if (after_set)
        return fits ? after_set : NULL;
    return *pattern && take_byte(&pattern) == byte ? pattern : NULL;
}

/* On a mismatch the latest `*` takes one more byte. Earlier ones never need to. */
bool wf_fits_pattern(const char *pattern, const char *name) {
    const char *after_star = NULL, *end_of_star = NULL;
    while (*name) {
        if (*pattern == '*') {
            after_star = ++pattern;
            end_of_star = name;
        } else if ((pattern = match_byte(pattern, (unsigned char)*name))) {
            name++;
        } else if (after_star) {
            pattern = after_star;
            name = ++end_of_star;
        } else {
            return false;
        }
    }
    while (*pattern == '*')
        pattern++;
    return !*pattern;
}
