/* A shell's patterns, by which users choose weights and layers. */
#ifndef WF_PLATFORM_PATTERN_H
#define WF_PLATFORM_PATTERN_H

#include <stdbool.h>

/* Whether the name fits the pattern, which may have `*`, `?` and `[...]`. */
bool wf_fits_pattern(const char *pattern, const char *name);

#endif
