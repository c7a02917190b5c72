/* The public builders, and the types that each has been seen to accept. watch_builders.py writes
 * their definition from the public headers. */
#ifndef WF_TESTS_MANUAL_BUILDERS_H
#define WF_TESTS_MANUAL_BUILDERS_H

#include <weft/tensor.h>

typedef struct builder {
    const char *header, *name; /* "layout.h", "reshape" */
    unsigned dtypes;           /* bit i: a call has succeeded with data of the weft_dtype i */
} builder;

/* In the order of the headers and of their declarations. The last has no name. */
extern builder builders[];

/* Each wrapper calls this after a call that succeeded. The test defines it. */
void note_accepted(builder *called, weft_dtype dtype);

#endif
