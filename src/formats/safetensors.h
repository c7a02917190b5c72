/* The safetensors format: a header's length in 8 bytes, the header in JSON, then the elements. */
#ifndef WF_FORMATS_SAFETENSORS_H
#define WF_FORMATS_SAFETENSORS_H

#include <weft/checkpoint.h>

#include "base/memory.h"
#include "base/name_map.h"
#include "exec/device.h"
#include "io/file.h"
#include "io/json_text.h"

#define WF_METADATA_KEY "__metadata__"
enum { WF_MAX_HEADER_BYTES = WF_MAX_JSON_BYTES, WF_MAX_TENSORS = 500000 };

/* WEFT_ERROR_UNSUPPORTED for more than one file may have. */
weft_status wf_check_tensor_count(size_t count);

/* Metadata keys and tensors' names that start with this are the library's. */
#define WF_RESERVED_PREFIX "weft."
bool wf_is_reserved(const char *name);

/* Refuses a caller's note that is not UTF-8, or whose key is reserved. */
weft_status wf_check_note(const weft_metadata *note);

/* "F32" and so on, and back: WEFT_NO_DTYPE for any other name. */
const char *wf_safetensors_dtype_name(weft_dtype dtype);
weft_dtype wf_safetensors_dtype(const char *name);

typedef struct wf_stored_tensor {
    const char *name, *dtype_name;
    int64_t rank;
    weft_tensor layout;  /* with WEFT_NO_DTYPE if Weft lacks the type or the rank */
    uint64_t begin, end; /* in the file */
} wf_stored_tensor;

struct weft_tensor_file {
    weft_allocator allocator;
    wf_source source;
    json_t *header;
    wf_stored_tensor *tensors; /* in the order of their data */
    size_t count;
    wf_name_map by_name;
};

#define WF_FILE_OPTIONS(allocator)                                                                 \
    (&(weft_tensor_file_options){sizeof(weft_tensor_file_options), (allocator)})

/* Also finds a tied tensor under a name that only the metadata has. NULL if there is none. */
const wf_stored_tensor *wf_find_stored(const weft_tensor_file *file, const char *name);

/* `to` is a checked host tensor of the stored shape. */
weft_status wf_read_stored(const weft_tensor_file *file, const wf_stored_tensor *stored,
                           const weft_tensor *to);

typedef struct wf_tensors_to_write {
    const weft_allocator *allocator;
    /* For tensors on its device, and for its variables that are listed with no data; or NULL. */
    weft_executor *executor;
    const weft_named_tensor *tensors;
    size_t count;
    json_t *metadata; /* an object of strings */
} wf_tensors_to_write;

/* Adds a string to the metadata. Both arguments are UTF-8, so only memory can be lacking. */
WF_INLINE weft_status wf_put_note(json_t *metadata, const char *key, const char *text) {
    return json_object_set_new(metadata, key, json_string(text)) ? WF_JSON_MEMORY_FAILURE : WEFT_OK;
}

/* A new JSON object with the user's notes. */
weft_status wf_start_metadata(const weft_save_options *options, json_t **metadata);
weft_status wf_write_safetensors(wf_sink *sink, const wf_tensors_to_write *contents);

#endif
