/* What a checkpoint's metadata adds to the safetensors format. */
#ifndef WF_FORMATS_CHECKPOINT_H
#define WF_FORMATS_CHECKPOINT_H

#include "exec/executor.h"
#include "formats/safetensors.h"

#define WF_VERSION_KEY "weft.checkpoint_version"
#define WF_CHECKPOINT_VERSION "1"

/* Each of these holds a JSON array of the names that have that role. */
#define WF_TRAINING_STATE_KEY "weft.training_state"
#define WF_STATISTICS_KEY "weft.statistics"

typedef struct wf_checkpoint_contents {
    weft_values variables;
    /* Only a saved graph has these: its large constants, and the description of its nodes. */
    const weft_named_tensor *constants;
    size_t constant_count;
    json_t *metadata; /* or NULL */
} wf_checkpoint_contents;

/* The arguments of weft_save() or of weft_save_to_memory(). */
typedef struct wf_destination {
    const char *path;
    bool is_memory;
    void *bytes;
    size_t capacity, *size;
} wf_destination;

weft_status wf_save_checkpoint(weft_executor *executor, const wf_checkpoint_contents *contents,
                               const wf_destination *to, const weft_save_options *options);

/* Metadata holds only strings, so this stores `json` as its text. */
weft_status wf_put_as_text(json_t *metadata, const char *key, const json_t *json);

/* Loads only these variables, which a saved graph has just added within the graph's current scope.
 * Training state among them is loaded if the file has it. `maps` is the option map_weights. */
weft_status wf_load_variables(weft_executor *executor, const weft_tensor_file *file,
                              weft_values variables, bool maps);

/* The same for a file that must hold nothing else, and has `prefix` in front of each name. */
weft_status wf_load_exactly(weft_executor *executor, const weft_tensor_file *file,
                            weft_values variables, const char *prefix);

#endif
