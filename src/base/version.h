/* The version that this code was compiled as. */
#ifndef WF_BASE_VERSION_H
#define WF_BASE_VERSION_H

#include <weft/base.h>

#define WF_QUOTE(number) #number
#define WF_DOTTED(major, minor, patch) WF_QUOTE(major) "." WF_QUOTE(minor) "." WF_QUOTE(patch)
#define WF_VERSION WF_DOTTED(WEFT_VERSION_MAJOR, WEFT_VERSION_MINOR, WEFT_VERSION_PATCH)

#endif
