/* Several elementwise functions of floats, computed in one pass over memory. */
#ifndef WF_OPS_ELEMENTWISE_CHAIN_H
#define WF_OPS_ELEMENTWISE_CHAIN_H

#include <weft/tensor.h>

#include "ops/elementwise/functions.h"

enum { WF_CHAIN_INPUTS = 4, WF_CHAIN_LINKS = 8 };

/* In the attributes of an op that may end with a function, in place of a wf_function. */
enum { WF_NO_FUNCTION = -1 };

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

/* A wf_chain in the types that attributes can have. Item i of each list belongs to link i, so
 * operands[k].items[i] is operand k of link i. */
typedef struct wf_chain_attributes {
    weft_ints functions, operands[WF_MAX_OPERANDS];
    double alphas[WF_CHAIN_LINKS], betas[WF_CHAIN_LINKS];
} wf_chain_attributes;

WF_INLINE wf_chain wf_chain_from(const wf_chain_attributes *a, int input_count) {
    wf_chain chain = {input_count, (int)a->functions.count, {{{WF_FN_ADD, 0, 0}, {0}}}};
    for (int i = 0; i < chain.link_count; i++) {
        const wf_formula formula = {(wf_function)a->functions.items[i], a->alphas[i], a->betas[i]};
        chain.links[i].formula = formula;
        for (int k = 0; k < WF_MAX_OPERANDS; k++)
            chain.links[i].operands[k] = (int)a->operands[k].items[i];
    }
    return chain;
}

struct wf_node;

/* The chain that a node computes. An elementwise node is a chain of one link. */
wf_chain wf_chain_of(const struct wf_node *node);

#endif
