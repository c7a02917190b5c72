/* Golden files are saved graphs and checkpoints that a release wrote, each beside the results that
 * the same release then computed from it. This is what their writer and their tests share.
 *
 *     files/RELEASE/graphs/NAME.safetensors         a saved graph
 *     files/RELEASE/graphs/NAME.results             its feeds, and what golden_run_graph() gave
 *     files/RELEASE/checkpoints/NAME.safetensors    a checkpoint of the trainer of that name
 *     files/RELEASE/checkpoints/NAME.results        its checkpoint GOLDEN_LATER_STEPS steps later
 *
 * All four are safetensors files. */
#ifndef WF_TESTS_GOLDEN_H
#define WF_TESTS_GOLDEN_H

#include "support/fixtures.h"

/* ---- Files ---- */

/* printf() into text that lasts until the test ends. */
const char *golden_text(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* The paths that match "files/RELEASE/PATTERN" for any release, followed by NULL. */
const char **golden_paths(const char *pattern);

/* The path of the results of the golden file at `path`. */
const char *golden_results_path(const char *path);

enum { GOLDEN_MAX_TENSORS = 4096 };

typedef struct golden_tensors {
    weft_named_tensor items[GOLDEN_MAX_TENSORS];
    size_t count;
} golden_tensors;

golden_tensors *golden_read(const char *path);
void golden_add(golden_tensors *tensors, const char *name, weft_tensor tensor);

/* NULL if there is no tensor of that name. */
const weft_tensor *golden_find(const golden_tensors *tensors, const char *name);

/* ---- Saved graphs ---- */

/* Loads a saved graph and runs it for training, and then for inference. Each input takes the tensor
 * "feed.NAME" of `feeds`. The result has those, the outputs as "train.NAME" and "infer.NAME", and
 * the variables after the runs as "variable.NAME". */
golden_tensors *golden_run_graph(const char *path, const golden_tensors *feeds);

/* ---- Checkpoints ---- */

enum { GOLDEN_EARLIER_STEPS = 3, GOLDEN_LATER_STEPS = 5 };

/* A small network with an optimizer. Golden checkpoints depend on every detail of a trainer, so
 * add trainers and never change one. */
typedef struct golden_trainer {
    const char *name;
    weft_value *(*optimize)(weft_graph *graph, weft_value *loss);
    weft_dtype parameters; /* their type, if it is not f32 */
    weft_dtype products;   /* their type under mixed precision, if that is on */
} golden_trainer;

enum { GOLDEN_TRAINER_COUNT = 14 };
extern const golden_trainer golden_trainers[GOLDEN_TRAINER_COUNT];

typedef struct golden_training {
    weft_graph *graph;
    weft_executor *executor;
    weft_value *update;
    weft_plan *plan; /* with its batch fed */
    bool reports_metric;
} golden_training;

golden_training golden_begin_training(const golden_trainer *trainer);
void golden_train(const golden_training *training, int steps);
void golden_save_checkpoint(const golden_training *training, const char *path);
void golden_end_training(const golden_training *training);

#endif
