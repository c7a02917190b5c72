/* What is known of small values while a model is imported. Exporters compute shapes with ordinary
 * ops; following those gives static ops where possible, and keeps dimensions known elsewhere. */
#ifndef WF_ONNX_KNOWN_H
#define WF_ONNX_KNOWN_H

#include "onnx/importer.h"

enum { WF_MOST_KNOWN = 64 };

typedef struct wf_known_element {
    bool is_known;
    int64_t integer; /* for integer types */
    double real;     /* for every type */
    /* If this is set, the element is the length of `measured` along `axis`, known or not. That
     * tells a reshape that a dynamic length stays as it is. */
    const weft_value *measured;
    int64_t axis;
} wf_known_element;

typedef struct wf_known {
    int64_t count, known_count;
    wf_known_element elements[];
} wf_known;

/* NULL if nothing is known, or `value` is NULL. A failure goes to the graph. */
const wf_known *wf_onnx_known(wf_onnx_importer *importer, const weft_value *value);

/* Whether the value has one element, which is known. */
bool wf_onnx_known_real(wf_onnx_importer *importer, const weft_value *value, double *real);
bool wf_onnx_known_integer(wf_onnx_importer *importer, const weft_value *value, int64_t *integer);

/* Whether every element is known, and they are integers and fit. */
bool wf_onnx_known_ints(wf_onnx_importer *importer, const weft_value *value, weft_ints *ints);

/* Whether the value is a constant of any size whose elements all lie from `least` to `most`. */
bool wf_onnx_is_within(wf_onnx_importer *importer, const weft_value *value, double least,
                       double most);

/* Builds a constant in place of `value` if every element is known, and otherwise returns it. */
weft_value *wf_onnx_fold(wf_onnx_importer *importer, weft_value *value);

/* What the value's elements follow from. WF_FROM_DATA for NULL. */
wf_onnx_basis wf_onnx_basis_of(wf_onnx_importer *importer, const weft_value *value);

/* The value as it was before it entered any loops and branches. */
const weft_value *wf_onnx_outer_form(const weft_value *value);

/* For a value of one element: the same, and before it was reshaped or sliced. */
const weft_value *wf_onnx_origin_of(const weft_value *value);

/* For values of one element: whether `value` was computed as `base` plus a known integer. */
bool wf_onnx_is_offset(wf_onnx_importer *importer, const weft_value *value, const weft_value *base,
                       int64_t *offset);

/* Forgets the values that the end of a failed attempt has taken out of the graph. */
void wf_onnx_forget_undone(wf_onnx_importer *importer);

/* Whether the value, which may be NULL, is a result of that op. */
bool wf_made_by(const weft_value *value, const weft_op *op);

#endif
