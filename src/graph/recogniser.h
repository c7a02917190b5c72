/* How the graph asks whether a value ends a fused op that was written out in primitives. The
 * patterns themselves are in ops/recognition.c. */
#ifndef WF_GRAPH_RECOGNISER_H
#define WF_GRAPH_RECOGNISER_H

#include <weft/graph.h>

#include <stdbool.h>

/* What the caller will do with the fused value, which decides how bold a match may be. */
typedef enum wf_recognition_purpose {
    WF_FOR_IMPORT,    /* use it in place of the primitives from then on */
    WF_FOR_GRADIENTS, /* differentiate it beside them; it must accept every shape that they do */
    WF_FOR_PLAN       /* run it in place of them, with every shape known */
} wf_recognition_purpose;

typedef struct wf_recogniser {
    wf_recognition_purpose purpose;
    weft_value *last; /* the value that may end a pattern */
    /* A norm that is one node already may be given a scale or a bias if its result has at least
     * this id. With INT32_MAX none may. */
    int32_t oldest_norm;
    /* Whether the value may disappear inside the fused op, if the pattern reads it `reads` times.
     * NULL allows every value. */
    bool (*may_absorb)(void *argument, const weft_value *value, int32_t reads);
    /* Called for each operand of a pattern that has matched, and gives the value that the fused op
     * is to read for it. With NULL it reads the operands themselves. */
    weft_value *(*read_operand)(void *argument, weft_value *operand);
    void *argument;
} wf_recogniser;

enum { WF_MOST_PATTERN_OPERANDS = 4 };

#endif
