/* Writing ONNX's protocol buffers. The importer's library is of no use here, because it packs only
 * whole messages, and so would need a copy of all the weights. */
#ifndef WF_ONNX_EXPORT_ENCODE_H
#define WF_ONNX_EXPORT_ENCODE_H

#include "onnx/export/exporter.h"

/* The numbers of ONNX's fields, by message. */
enum { WF_MODEL_IR_VERSION = 1, WF_MODEL_PRODUCER, WF_MODEL_GRAPH = 7, WF_MODEL_OPSET };
enum { WF_MODEL_METADATA = 14 };
enum { WF_OPSET_DOMAIN = 1, WF_OPSET_VERSION };
enum {
    WF_GRAPH_NODE = 1,
    WF_GRAPH_NAME,
    WF_GRAPH_WEIGHT = 5,
    WF_GRAPH_INPUT = 11,
    WF_GRAPH_OUTPUT
};
enum { WF_NODE_INPUT = 1, WF_NODE_OUTPUT, WF_NODE_OP = 4, WF_NODE_ATTRIBUTE };
enum { WF_TENSOR_DIMS = 1, WF_TENSOR_TYPE, WF_TENSOR_NAME = 8, WF_TENSOR_RAW };
enum { WF_TENSOR_EXTERNAL = 13, WF_TENSOR_LOCATION };
enum { WF_PROPERTY_KEY = 1, WF_PROPERTY_VALUE };

/* The field that holds an attribute's value. The number of its kind is one less. */
typedef enum wf_attribute_field {
    WF_HOLDS_REAL = 2,
    WF_HOLDS_INTEGER,
    WF_HOLDS_TEXT,
    WF_HOLDS_TENSOR,
    WF_HOLDS_GRAPH,
    WF_HOLDS_INTEGERS = 8
} wf_attribute_field;

int64_t wf_onnx_type_number(weft_dtype dtype);

void wf_encode_raw(wf_exporter *e, wf_bytes *to, const void *bytes, size_t count);
void wf_encode_integer(wf_exporter *e, wf_bytes *to, int field, int64_t number);
void wf_encode_real(wf_exporter *e, wf_bytes *to, int field, float number);
void wf_encode_text(wf_exporter *e, wf_bytes *to, int field, const char *text);

/* Makes the bytes from `start` on into one field, together with `more` that the caller is going to
 * write after them. */
void wf_enclose(wf_exporter *e, wf_bytes *to, size_t start, int field, uint64_t more);

/* Makes the bytes from `start` on, which are the value, into an attribute of a node. */
void wf_enclose_attribute(wf_exporter *e, wf_bytes *to, size_t start, const char *name,
                          wf_attribute_field holder);

/* An attribute, added to e->scratch. */
void wf_add_integer_attribute(wf_exporter *e, const char *name, int64_t number);

/* The fields of a tensor that give its type and shape. */
void wf_encode_layout(wf_exporter *e, wf_bytes *to, const weft_tensor *tensor);

/* An input or output of a graph. `dimension_names` may be NULL, and so may its items. */
void wf_encode_declaration(wf_exporter *e, wf_bytes *to, int field, const wf_draft_value *value,
                           const char *const *dimension_names);

#endif
