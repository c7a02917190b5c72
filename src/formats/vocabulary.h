/* The words that saved graphs are written in, and what each one means to this build.
 *
 * A stored name or number keeps its meaning for good. The ops are free to change: when an op, an
 * attribute or an enum is renamed or renumbered, the table in vocabulary.c translates. */
#ifndef WF_FORMATS_VOCABULARY_H
#define WF_FORMATS_VOCABULARY_H

#include <weft/op.h>

typedef struct wf_stored_op {
    const char *name; /* NULL if files cannot hold the op */
    /* NULL for an op that is stored in its own words: a user's, or one with WF_OP_STORED. */
    const struct wf_vocabulary_row *row;
} wf_stored_op;

/* The stored name of an op or of an attribute, and the name that the descriptor has for it. */
typedef struct wf_word {
    const char *stored, *internal;
    /* For an attribute that holds a private enum: the stored number i stands for values[i]. */
    const int64_t *values;
    int64_t value_count;
} wf_word;

/* The built-in op that a file means by this name, or NULL. */
const weft_op *wf_storable_op(const char *name);

/* Lists the built-in ops that files can hold: the one at `index`, or NULL past the last. */
const weft_op *wf_storable_op_at(size_t index);

wf_stored_op wf_stored_op_of(const weft_op *op);

/* How one of the op's attributes is stored. `stored` is NULL if files cannot hold it. */
wf_word wf_stored_attribute(wf_stored_op op, const weft_attribute *attribute);

/* The number that a file has for an attribute's value, or -1 if it has none. */
int64_t wf_stored_number(const wf_word *attribute, int64_t value);

/* Which of a node's inputs a file lists at `position`. The position after the file's last input
 * gives the number of the node's inputs. */
size_t wf_input_at(wf_stored_op op, size_t position);

#endif
