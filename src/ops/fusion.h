/* What the rewrites of several op families share. docs/rewrites.md lists them. */
#ifndef WF_OPS_FUSION_H
#define WF_OPS_FUSION_H

#include "graph/rewrite.h"
#include "ops/elementwise.h"

/* Whether the node, which may be NULL, is that elementwise function. */
bool wf_applies(const wf_node *node, wf_function function);

/* Whether the node, which may be NULL, adds two dense values of one shape. */
bool wf_is_plain_sum(const wf_node *node);

#endif
