#include "platform/pattern.h"

#include <fnmatch.h>

bool wf_fits_pattern(const char *pattern, const char *name) {
    return fnmatch(pattern, name, 0) == 0;
}
