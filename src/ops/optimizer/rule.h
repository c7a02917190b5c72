/* The numbers that an optimizer's step uses for every parameter. update_formulas.h applies them. */
#ifndef WF_OPS_OPTIMIZER_RULE_H
#define WF_OPS_OPTIMIZER_RULE_H

#include <stdbool.h>

/* An algorithm's optional moments are what switches those features on. */
typedef enum wf_algorithm {
    WF_SGD,     /* 0: momentum, optional */
    WF_ADAM,    /* 0: mean. 1: mean square. 2: its maximum, for AMSGrad */
    WF_ADAMW,   /* as Adam */
    WF_ADAGRAD, /* 1: sum of squares */
    WF_RMSPROP, /* 0: momentum, optional. 1: mean square. 2: mean, if centered */
    WF_LAMB,    /* 0: mean. 1: mean square */
    WF_ALGORITHMS
} wf_algorithm;

enum { WF_MOMENTS = 3 };

typedef struct wf_update_rule {
    wf_algorithm algorithm;
    bool nesterov;
    double learning_rate;
    /* Their product clips, and undoes loss scaling and accumulation. The second is 1, unless one
     * factor would be too small for f32. */
    double gradient_scales[2];
    /* Moment i becomes keep[i] * itself + take[i] * its new term. Moment 2 moves as 1 does. */
    double keep[2], take[2];
    /* Undo the zeros that the moments started from: for moment 0, and for the root of moment 1. */
    double correction[2];
    double epsilon;
} wf_update_rule;

#endif
