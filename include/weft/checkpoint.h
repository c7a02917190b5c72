/* Checkpoints, and other files of named tensors, in the safetensors format. docs/formats.md says
 * what they hold.
 *
 * A save replaces an existing file in one step, or fails and leaves it as it was. A load that fails
 * changes nothing. Errors are WEFT_ERROR_IO for a file that cannot be read or written,
 * WEFT_ERROR_FORMAT for one that is damaged or does not match the graph, and
 * WEFT_ERROR_UNSUPPORTED for one that needs a later Weft.
 *
 * A save reads the executor's variables and a load writes them, so either may be WEFT_ERROR_BUSY:
 * see weft/executor.h. */
#ifndef WEFT_CHECKPOINT_H
#define WEFT_CHECKPOINT_H

#include <weft/executor.h>

/* A note stored with the tensors. Both are UTF-8. Keys that start with "weft." are reserved. */
typedef struct weft_metadata {
    const char *key, *text;
} weft_metadata;

typedef struct weft_save_options {
    size_t size;
    /* 1 includes optimizer and random state if the executor has any, so that training can resume.
     * 0 gives what PyTorch calls a state dict. */
    int32_t training_state;
    int32_t statistics; /* 1 includes the statistics that norms have saved */
    const weft_metadata *metadata;
    size_t metadata_count;
    /* With NULL items, all of the graph's variables are saved. Otherwise only these are. A
     * parameter does not bring its optimizer state with it: that is saved only if it is listed too,
     * and `training_state` is 1. The list from weft_parameters_in() has no buffers, such as
     * BatchNorm's running statistics; weft_graph_variables() has them. An empty list is an error.
     * Load such a file with `allow_missing`. A saved graph needs all its variables, so it refuses a
     * list. */
    weft_values variables;
} weft_save_options;

/* clang-format off */
#define WEFT_SAVE_DEFAULTS {sizeof(weft_save_options), 1, 0, NULL, 0, {NULL, 0}}
/* clang-format on */

/* Saves the variables of the executor's graph. */
WEFT_API weft_status weft_save(weft_executor *executor, const char *path,
                               const weft_save_options *options);

/* Sets `size` to the checkpoint's size, and writes it to `bytes` unless that is NULL. Too small a
 * capacity is WEFT_ERROR_ARGUMENT, and `size` is set all the same. */
WEFT_API weft_status weft_save_to_memory(weft_executor *executor, void *bytes, size_t capacity,
                                         size_t *size, const weft_save_options *options);

/* Whether a load reads optimizer and random state. */
typedef enum weft_load_state {
    /* What a plan of the executor uses, if the file has training state. The rest is skipped, and
     * compiling a plan that needs it is then an error. */
    WEFT_LOAD_IF_USED = 0,
    WEFT_LOAD_TRAINING_STATE = 1, /* all that the graph has; the file must have it */
    WEFT_LOAD_WEIGHTS_ONLY = 2    /* none: the executor's own stays as it is */
} weft_load_state;

typedef struct weft_load_options {
    size_t size;
    weft_load_state state;
    int32_t allow_missing; /* 1 leaves alone the variables that the file lacks: a new head, say */
    int32_t refuse_extra;  /* 1 refuses a file with weights that the graph lacks */
    int32_t reserved;      /* zero */
    const char *prefix;    /* what the file's names have in front of the graph's, or NULL */
} weft_load_options;

#define WEFT_LOAD_DEFAULTS                                                                         \
    { sizeof(weft_load_options), WEFT_LOAD_IF_USED, 0, 0, 0, NULL }

/* Loads the graph's variables by name, and any saved statistics. Floats of another type are
 * converted. The message of a mismatch lists the missing and the mismatched names. As in PyTorch, a
 * norm's num_batches_tracked may be missing, and then stays as it is. */
WEFT_API weft_status weft_load(weft_executor *executor, const char *path,
                               const weft_load_options *options);
WEFT_API weft_status weft_load_from_memory(weft_executor *executor, const void *bytes, size_t size,
                                           const weft_load_options *options);

/* ---- Any safetensors file, with no graph ---- */

typedef struct weft_named_tensor {
    const char *name;
    weft_tensor tensor;
} weft_named_tensor;

/* Writes host tensors. Of the options, only the metadata applies. */
WEFT_API weft_status weft_write_tensors(const char *path, const weft_named_tensor *tensors,
                                        size_t count, const weft_save_options *options);

/* An open file whose header has been checked. Several threads may read from one. */
typedef struct weft_tensor_file weft_tensor_file;

typedef struct weft_tensor_file_options {
    size_t size;
    const weft_allocator *allocator; /* NULL: the C library's */
} weft_tensor_file_options;

#define WEFT_TENSOR_FILE_DEFAULTS                                                                  \
    { sizeof(weft_tensor_file_options), NULL }

/* The caller frees the result. The second form borrows `bytes` until then. */
WEFT_API weft_tensor_file *weft_tensor_file_open(const char *path,
                                                 const weft_tensor_file_options *options);
WEFT_API weft_tensor_file *
weft_tensor_file_open_from_memory(const void *bytes, size_t size,
                                  const weft_tensor_file_options *options);

/* Closes the file and frees it. */
WEFT_API void weft_tensor_file_free(weft_tensor_file *file);

/* Text that these return belongs to the file. NULL means that there is none, and is no error: for
 * every tensor's name, count `index` up from 0 until then. */
WEFT_API const char *weft_tensor_file_name(const weft_tensor_file *file, size_t index);
WEFT_API const char *weft_tensor_file_metadata(const weft_tensor_file *file, const char *key);

/* Sets `layout` to a tensor's dtype and shape, with NULL data. Here and below, a name that the file
 * lacks is WEFT_ERROR_FORMAT, and a type or rank that Weft lacks WEFT_ERROR_UNSUPPORTED. */
WEFT_API weft_status weft_tensor_file_describe(const weft_tensor_file *file, const char *name,
                                               weft_tensor *layout);

/* Reads a tensor into a host tensor of its shape, converting as weft_tensor_copy() does. */
WEFT_API weft_status weft_tensor_file_read(const weft_tensor_file *file, const char *name,
                                           weft_tensor to);

#endif
