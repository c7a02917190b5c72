#include "ops/registry.h"

#include <string.h>

#include "base/arithmetic.h"

/* cmake/ListOps.cmake writes op_lists.inc. */
#define WF_OP_LIST(name) extern const weft_op *const name[];
#include "op_lists.inc"
#undef WF_OP_LIST

static const weft_op *const *const lists[] = {
#define WF_OP_LIST(name) name,
#include "op_lists.inc"
};

const weft_op *wf_builtin_op(size_t index) {
    for (size_t list = 0; list < WF_LENGTH(lists); list++)
        for (const weft_op *const *op = lists[list]; *op; op++)
            if (index-- == 0)
                return *op;
    return NULL;
}

const weft_op *wf_find_builtin_op(const char *name) {
    for (size_t list = 0; list < WF_LENGTH(lists); list++)
        for (const weft_op *const *op = lists[list]; *op; op++)
            if (strcmp((*op)->name, name) == 0)
                return *op;
    return NULL;
}
