/* Every built-in op. A source in a family's folder registers its ops by defining, at the start of a
 * line, a NULL-terminated array that the build then finds:
 *
 *     const weft_op *const wf_NAME_ops[] = {&first_op, &second_op, NULL}; */
#ifndef WF_OPS_REGISTRY_H
#define WF_OPS_REGISTRY_H

#include <weft/op.h>

/* The op at `index`, or NULL past the last. */
const weft_op *wf_builtin_op(size_t index);

/* The op of this name, or NULL. */
const weft_op *wf_find_builtin_op(const char *name);

#endif
