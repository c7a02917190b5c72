/* --lora and --adapters. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "command.h"
#include "common/paths.h"

static const char *const file_names[] = {"adapter_model.safetensors", "adapter_config.json"};
enum { FILE_COUNT = sizeof file_names / sizeof *file_names };

/* For the caller to free. NULL, with a message, on failure. */
static char *path_of_file(const char *folder, int file) {
    const size_t size = strlen(folder) + strlen(file_names[file]) + 2;
    char *path = allocate(size, 1);
    if (path)
        (void)snprintf(path, size, "%s/%s", folder, file_names[file]);
    return path;
}

bool check_spares_adapters(const arguments *given, const char *path) {
    const char *folder = given->adapters_in ? given->adapters_in : given->adapters_out;
    bool differs = true;
    for (int i = 0; differs && i < FILE_COUNT; i++) {
        char *file = path_of_file(folder, i);
        differs = file && (!is_same_file(path, file) ||
                           refuse("writing %s would replace the adapters, %s", path, file));
        free(file);
    }
    return differs;
}

/* A folder that is missing is reported now, and not after the first epoch. */
static bool check_adapter_folder(const arguments *given, const session *s) {
    if (access(given->adapters_out, F_OK) != 0)
        return refuse("--adapters needs a folder that exists: first run mkdir %s",
                      given->adapters_out);
    bool succeeded = check_spares_adapters(given, given->destination);
    for (int i = 0; succeeded && i < FILE_COUNT; i++) {
        char *file = path_of_file(given->adapters_out, i);
        succeeded = file && check_destination(given, s, file, true);
        free(file);
    }
    return succeeded;
}

/* A new head is always trained in full. */
bool add_adapters(const arguments *given, session *s) {
    if (!given->lora.count)
        return (!given->lora_rank && !given->adapters_out) ||
               refuse("--rank and --adapters need --lora LAYERS, such as --lora '*'");
    char head[64];
    (void)snprintf(head, sizeof head, "%s.*", weft_node_scope(weft_value_node(s->head)));
    file_list trained = given->trained;
    if ((s->head && !add_file(&trained, head)) ||
        (given->adapters_out && !check_adapter_folder(given, s)))
        return false;
    weft_lora_options options = WEFT_LORA_DEFAULTS;
    options.targets = given->lora.items;
    options.target_count = given->lora.count;
    options.trained = trained.items;
    options.trained_count = trained.count;
    options.rank = given->lora_rank ? given->lora_rank : options.rank;
    options.alpha = (double)options.rank;
    s->lora = weft_add_lora(s->graph, &s->model, &options);
    if (s->lora)
        s->model = *s->lora->model;
    else if (strstr(weft_last_error(), "matches no linear layer"))
        return refuse("%s. Repeat --lora for each layer, or write --lora '*' for all",
                      weft_last_error());
    return check(s->lora);
}

static bool merge(const weft_lora *lora, session *s) {
    const weft_model *merged = weft_merge_lora(s->graph, s->executor, lora);
    if (merged)
        s->model = *merged;
    return check(merged);
}

void note_merged_floats(const arguments *given, const session *s) {
    const weft_values variables = weft_graph_variables(s->graph);
    bool has_bytes = false, has_new_weights = false;
    for (size_t i = 0; i < variables.count; i++) {
        const weft_dtype dtype = weft_value_dtype(variables.items[i]);
        has_bytes = has_bytes || dtype == WEFT_I8 || dtype == WEFT_U8;
        has_new_weights =
            has_new_weights || strstr(weft_value_name(variables.items[i]), ".merged_weight");
    }
    if (has_bytes && has_new_weights)
        refuse("note: the merged layers are floats; for int8 again, run weft convert %s "
               "SMALL.onnx --quantize int8",
               given->destination);
}

/* Whether a tensor that does not fit is the "head.weight" or "head_2.weight" of a new head. */
static bool failed_on_head(void) {
    const char *at = strstr(weft_last_error(), "does not match the graph");
    while (at && (at = strstr(at + 1, "head"))) {
        const char *rest = at + strlen("head");
        rest += strspn(rest, "_0123456789");
        if (strchr(" .", at[-1]) && strncmp(rest, ".weight", strlen(".weight")) == 0)
            return true;
    }
    return false;
}

bool merge_adapters(const arguments *given, session *s) {
    if (!given->adapters_in)
        return true;
    const weft_lora *lora = weft_load_lora(s->graph, s->executor, &s->model, given->adapters_in);
    if (!lora && failed_on_head())
        return refuse("%s. Adapters that were trained with --head do not fit the original model: "
                      "use the merged one that weft train wrote, without --adapters",
                      weft_last_error());
    if (!check(lora) || !merge(lora, s))
        return false;
    if (given->destination && !given->quantizes)
        note_merged_floats(given, s);
    return true;
}

static bool copy_weights(weft_executor *to, weft_executor *from) {
    weft_save_options options = WEFT_SAVE_DEFAULTS;
    options.training_state = 0;
    size_t size;
    if (!check(weft_save_to_memory(from, NULL, 0, &size, &options) == WEFT_OK))
        return false;
    void *bytes = allocate(size, 1);
    const bool succeeded =
        bytes && check(!weft_save_to_memory(from, bytes, size, &size, &options) &&
                       !weft_load_from_memory(to, bytes, size, NULL));
    free(bytes);
    return succeeded;
}

/* A merge changes the weights, and training goes on. So it is done in a second executor. */
bool write_adapted_model(const arguments *given, const session *s) {
    session copy = *s;
    copy.executor = weft_executor_new(s->graph, &given->executor);
    const bool succeeded =
        check(copy.executor) && copy_weights(copy.executor, s->executor) && merge(s->lora, &copy) &&
        convert_model(given, &copy) &&
        (!given->adapters_out ||
         check(weft_save_lora(s->executor, s->lora, given->adapters_out) == WEFT_OK));
    weft_executor_free(copy.executor);
    return succeeded;
}
