/* Several elementwise functions of floats, computed in one pass over memory. */
#ifndef WF_OPS_ELEMENTWISE_CHAIN_H
#define WF_OPS_ELEMENTWISE_CHAIN_H

#include "ops/elementwise/functions.h"

enum { WF_CHAIN_INPUTS = 4, WF_CHAIN_LINKS = 8 };

/* A link is one function of the chain. Its operands are numbers: i stands for the chain's input i,
 * and WF_CHAIN_INPUTS + i for the result of the earlier link i. */
typedef struct wf_link {
    wf_formula formula;
    int operands[WF_MAX_OPERANDS]; /* 0 for one that the function does not have */
} wf_link;

/* The last link gives the result. */
typedef struct wf_chain {
    int input_count, link_count;
    wf_link links[WF_CHAIN_LINKS];
} wf_chain;

struct wf_node;

/* The chain that a node computes. An elementwise node is a chain of one link. */
wf_chain wf_chain_of(const struct wf_node *node);

#endif
