/* A graph as JSON, which a saved model has in its metadata. docs/formats.md specifies it. */
#ifndef WF_FORMATS_MODEL_H
#define WF_FORMATS_MODEL_H

#include <weft/model.h>

#include "formats/checkpoint.h"
#include "formats/vocabulary.h"
#include "graph/op.h"

#define WF_GRAPH_KEY "weft.graph"
#define WF_GRAPH_VERSION_KEY "weft.graph_version"
#define WF_GRAPH_VERSION "1"

/* A constant with more elements than this is a tensor of the file, named after its node's index. */
enum { WF_MAX_INLINE_ELEMENTS = 16 };
#define WF_CONSTANT_PREFIX WF_RESERVED_PREFIX "constant."

/* The file's words for each weft_role and weft_initializer_kind, NULL-terminated. */
extern const char *const wf_role_words[], *const wf_initializer_words[];

/* Refuses a model to save whose inputs and outputs are not such values of `graph`. */
weft_status wf_check_model(const weft_graph *graph, const weft_model *model);

/* JSON has no infinities and no NaN, so those are strings. Making one returns NULL for lack of
 * memory; reading one returns false if it is no such number. */
json_t *wf_real_to_json(double number);
bool wf_real_from_json(const json_t *json, double *number);

json_t *wf_integers_to_json(const int64_t *items, int64_t count);
bool wf_integers_from_json(const json_t *json, int64_t capacity, int64_t *items, int64_t *count);

/* Writing adds to `object` the attributes that are not zero. Reading fills a zeroed struct. */
weft_status wf_attributes_to_json(const weft_op *op, const void *attributes, json_t *object);
weft_status wf_attributes_from_json(const weft_op *op, json_t *json, void *attributes);

/* An array of a dense tensor's elements. */
json_t *wf_elements_to_json(const weft_tensor *tensor);
weft_status wf_elements_from_json(const json_t *json, const weft_tensor *tensor);

#endif
