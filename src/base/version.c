#include "base/version.h"

const char *weft_version(void) {
    return WF_VERSION;
}
