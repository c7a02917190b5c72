/* The whole models whose generated code must follow the library. */
#ifndef WF_TESTS_TARGETS_MODELS_H
#define WF_TESTS_TARGETS_MODELS_H

#include <weft/weft.h>

enum { VOCABULARY = 65 };

typedef enum training { ADAMW, SGD_IN_LITTLE_MEMORY, LBFGS } training;

typedef struct model {
    const char *name;
    weft_value *(*build)(weft_graph *g, weft_value *x); /* gives y */
    weft_shape shape;                                   /* of x */
    weft_dtype dtype;                                   /* of x. Integers are tokens */
    int classifies; /* the loss is the cross-entropy of y, and otherwise its squared error */
    training training;
} model;

/* NULL if there is none. */
const model *find_model(const char *name);

#endif
