/* The version that this code was compiled as. */
#ifndef WF_BASE_VERSION_H
#define WF_BASE_VERSION_H

#include <weft/base.h>

#define WF_QUOTE(number) #number
#define WF_DOTTED(major, minor, patch) WF_QUOTE(major) "." WF_QUOTE(minor) "." WF_QUOTE(patch)
#define WF_VERSION WF_DOTTED(WEFT_VERSION_MAJOR, WEFT_VERSION_MINOR, WEFT_VERSION_PATCH)

/* The same in the top three bytes of a word. A module fills the rest with the sizes of the structs
 * that it shares, which catch a stale build between releases. */
#define WF_VERSION_WORD                                                                            \
    ((uint64_t)WEFT_VERSION_MAJOR << 56 | (uint64_t)WEFT_VERSION_MINOR << 48 |                     \
     (uint64_t)WEFT_VERSION_PATCH << 40)

#endif
