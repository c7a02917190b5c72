/* The elements that a variable starts from under WEFT_INIT_COPY, such as an imported weight. The
 * graph holds them once. Executors on the CPU read a large one where it lies, until they write it.
 *
 * Products read their weights packed, which is the same elements in another order. So the graph's
 * one copy takes the form that its first reader asks for:
 *
 *                    +-- wf_share_dense() ---> dense
 *     unclaimed -----+
 *                    +-- wf_share_packed() --> packed, in the same memory
 *
 * Invariants:
 *
 * 1. Nobody keeps a pointer to elements that are unclaimed, so packing may move them.
 * 2. Once claimed, the elements never change or move. So the graph need not know who shares them,
 *    and sharing takes no lock after the call that began it.
 * 3. A reader that wants another form than the one claimed makes a copy of its own.
 *    wf_copy_first_value() gives the same bits in every state.
 * 4. Executors on several threads have the graph as const. A mutex in each first value guards its
 *    state, and no other lock of the executor's is taken while it is held.
 * 5. While the elements are packed, the data of the initializer's tensor is NULL. */
#ifndef WF_GRAPH_VARIABLES_FIRST_VALUE_H
#define WF_GRAPH_VARIABLES_FIRST_VALUE_H

#include "graph/graph.h"

/* Smaller weights are copied, which costs little and keeps them near each other. */
enum { WF_LEAST_SHARED_BYTES = 16 << 10 };

/* Dense zeros that live as long as the graph, for the caller to fill. The tensor of a variable's
 * initializer must come from here. */
weft_tensor *wf_new_first_value(weft_graph *graph, weft_dtype dtype, weft_shape shape);

/* weft_variable(), but it takes over a tensor from wf_new_first_value(), and makes no copy. */
weft_value *wf_variable_holding(weft_graph *graph, const char *name, weft_role role,
                                const weft_tensor *first_value);

/* Whether executors may share the variable's first value. */
bool wf_is_shareable(const weft_value *variable);

/* The dense elements, or NULL if they are not shareable or have been packed. */
const void *wf_share_dense(const weft_value *variable);

/* panels[i, p, j] = b[p, i * width + j], where b is the variable or its transpose. */
typedef struct wf_packing {
    int64_t width; /* which divides the columns of b */
    bool is_transposed;
    /* Computes the panels into `packed`, from the variable's elements. */
    weft_status (*pack)(void *argument, const void *dense, void *packed);
    void *argument;
    const weft_allocator *allocator; /* for one matrix, while it is packed */
} wf_packing;

/* For a shareable matrix. Sets `packed` to the panels, or to NULL if another form was claimed. */
weft_status wf_share_packed(const weft_value *variable, const wf_packing *packing,
                            const void **packed);

bool wf_is_packed(const weft_value *variable);

/* `to` is a checked host tensor of the variable's type and shape. This claims nothing. */
void wf_copy_first_value(const weft_value *variable, const weft_tensor *to);

#endif
