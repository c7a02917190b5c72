/* What a checkpoint's metadata adds to the safetensors format. */
#ifndef WF_IO_CHECKPOINT_H
#define WF_IO_CHECKPOINT_H

#include "exec/executor.h"
#include "io/safetensors.h"

#define WF_VERSION_KEY "weft.checkpoint_version"
#define WF_CHECKPOINT_VERSION "1"

/* Each of these holds a JSON array of the names that have that role. */
#define WF_TRAINING_STATE_KEY "weft.training_state"
#define WF_STATISTICS_KEY "weft.statistics"

/* weft_load() from a file that is already open. */
weft_status wf_load_checkpoint(weft_executor *executor, const weft_tensor_file *file,
                               const weft_load_options *options);

#endif
