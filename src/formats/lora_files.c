/* Adapters in the two files of Hugging Face's PEFT library. */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/text.h"
#include "formats/checkpoint.h"
#include "graph/names.h"
#include "nn/finetune/lora.h"

#define TENSORS_FILE "adapter_model.safetensors"
#define CONFIG_FILE "adapter_config.json"
#define PREFIX "base_model.model."

typedef struct job {
    weft_executor *executor;
    wf_region scratch;
    const char *tensors_path, *config_path;
    json_t *config;
    weft_tensor_file *file;
} job;

static weft_status begin_job(job *j, weft_executor *executor, const char *folder) {
    *j = (job){executor, .scratch = {.allocator = &executor->allocator}};
    if (!folder || !*folder)
        return wf_fail(WEFT_ERROR_ARGUMENT, "the folder of the adapters is NULL or empty");
    j->tensors_path = wf_region_format(&j->scratch, "%s/" TENSORS_FILE, folder);
    j->config_path = wf_region_format(&j->scratch, "%s/" CONFIG_FILE, folder);
    return j->tensors_path && j->config_path ? WEFT_OK : WEFT_ERROR_MEMORY;
}

static void end_job(job *j) {
    weft_tensor_file_free(j->file);
    json_decref(j->config);
    wf_region_release(&j->scratch);
}

static bool ends_with(const char *text, const char *end) {
    return strlen(text) >= strlen(end) && strcmp(text + strlen(text) - strlen(end), end) == 0;
}

/* ---- Saving ---- */

/* PEFT names modules, where the tensors' names go on with `suffix`. */
static json_t *modules_of(const wf_lora *lora, size_t first, size_t end, const char *suffix) {
    json_t *modules = json_array();
    for (size_t i = first; i < end; i++) {
        const char *name = wf_unscoped(lora->scope, lora->saved.items[i]->name);
        if (ends_with(name, suffix) &&
            json_array_append_new(modules, json_stringn(name, strlen(name) - strlen(suffix)))) {
            json_decref(modules);
            return NULL;
        }
    }
    return modules;
}

/* Leaves the text of the file in `j->config`, as a JSON string. */
static weft_status describe(job *j, const wf_lora *lora) {
    const size_t matrices = 2 * lora->adapter_count;
    json_t *config = json_object();
    const bool has_failed =
        json_object_set_new(config, "peft_type", json_string("LORA")) ||
        json_object_set_new(config, "r", json_integer(lora->rank)) ||
        json_object_set_new(config, "lora_alpha", json_real(lora->alpha)) ||
        json_object_set_new(config, "lora_dropout", json_real(lora->dropout)) ||
        json_object_set_new(config, "target_modules",
                            modules_of(lora, 0, matrices, WF_LORA_A_SUFFIX)) ||
        json_object_set_new(config, "modules_to_save",
                            modules_of(lora, matrices, lora->saved.count, ".weight"));
    j->config = has_failed ? NULL : wf_json_as_string(j->scratch.allocator, config);
    json_decref(config);
    return j->config ? WEFT_OK : WF_JSON_MEMORY_FAILURE;
}

static weft_status copy_variable(job *j, const wf_lora *lora, const weft_value *variable,
                                 weft_named_tensor *copy) {
    void *data = wf_region_allocate(&j->scratch, (size_t)wf_tensor_bytes(&variable->tensor), 1);
    copy->name =
        wf_region_format(&j->scratch, PREFIX "%s", wf_unscoped(lora->scope, variable->name));
    if (!data || !copy->name)
        return WEFT_ERROR_MEMORY;
    copy->tensor = weft_tensor_view(data, wf_dtype_of(variable), *wf_shape_of(variable), 0);
    return weft_read_variable(j->executor, variable, copy->tensor);
}

/* It holds the executor's state throughout, so that no run updates a variable between two reads. */
static weft_status copy_variables(job *j, const wf_lora *lora, weft_named_tensor *copies) {
    WF_TRY(wf_acquire_state(j->executor, false));
    weft_status status = wf_check_not_merged(j->executor, lora, &j->scratch);
    for (size_t i = 0; status == WEFT_OK && i < lora->saved.count; i++)
        status = copy_variable(j, lora, lora->saved.items[i], &copies[i]);
    wf_release_state(j->executor, false);
    return status;
}

/* The configuration is written first and published last, so a full disk leaves the old pair. */
static weft_status save_lora(job *j, const wf_lora *lora) {
    weft_named_tensor *tensors =
        wf_region_allocate(&j->scratch, lora->saved.count, sizeof *tensors);
    wf_sink *sink = wf_region_allocate(&j->scratch, 1, sizeof *sink);
    if (!tensors || !sink)
        return WEFT_ERROR_MEMORY;
    WF_TRY(describe(j, lora));
    WF_TRY(copy_variables(j, lora, tensors));
    wf_sink_open(sink, j->config_path);
    weft_status status =
        wf_sink_write(sink, json_string_value(j->config), json_string_length(j->config));
    status = status ? status : wf_sink_flush(sink);
    if (status == WEFT_OK && weft_write_tensors(j->tensors_path, tensors, lora->saved.count, NULL))
        return wf_sink_finish(sink, weft_last_status());
    return wf_sink_finish(sink, status) ? wf_fail_within("%s", j->config_path) : WEFT_OK;
}

weft_status weft_save_lora(weft_executor *executor, const weft_lora *lora, const char *folder) {
    WF_TRY(wf_check_lora(executor, lora));
    job j;
    weft_status status = begin_job(&j, executor, folder);
    if (status == WEFT_OK)
        status = save_lora(&j, (const wf_lora *)lora);
    end_job(&j);
    return status;
}

/* ---- Loading ---- */

static weft_status parse_config(job *j, const wf_source *source) {
    if (source->size > WF_MAX_JSON_BYTES)
        return wf_fail(WEFT_ERROR_UNSUPPORTED, "it has more than %d bytes", WF_MAX_JSON_BYTES);
    char *text = wf_region_allocate(&j->scratch, (size_t)source->size + 1, 1);
    if (!text)
        return WEFT_ERROR_MEMORY;
    WF_TRY(wf_source_read(source, 0, text, (size_t)source->size));
    return wf_parse_json(text, (size_t)source->size, 0, &j->config);
}

/* Whether the setting would give the same tensors another meaning. Most of PEFT's variants have a
 * switch or an object of their own. Some ways to start, such as "pissa", change the weights too. */
static bool is_variant(const char *key, const json_t *value) {
    const char *text = json_string_value(value);
    if (strcmp(key, "peft_type") == 0)
        return !text || strcmp(text, "LORA") != 0;
    if (strcmp(key, "init_lora_weights") == 0)
        return text && strcmp(text, "gaussian") != 0 && strcmp(text, "orthogonal") != 0;
    const bool is_set = json_is_true(value) || json_object_size(value) || json_array_size(value);
    const bool is_switch = strncmp(key, "use_", 4) == 0 && strcmp(key, "use_rslora") != 0;
    return is_set && (is_switch || ends_with(key, "_config") || strcmp(key, "rank_pattern") == 0 ||
                      strcmp(key, "alpha_pattern") == 0 || strcmp(key, "layer_replication") == 0 ||
                      strcmp(key, "alora_invocation_tokens") == 0);
}

static weft_status read_config(job *j, weft_lora_options *options) {
    wf_source source;
    weft_status status = wf_source_open(&source, j->config_path);
    if (status == WEFT_OK)
        status = parse_config(j, &source);
    wf_source_close(&source);
    WF_TRY(status);
    const char *key;
    const json_t *value;
    json_object_foreach(j->config, key, value) {
        if (is_variant(key, value))
            return wf_fail(WEFT_ERROR_UNSUPPORTED, "its \"%s\" asks for more than plain LoRA", key);
    }
    const json_t *alpha = json_object_get(j->config, "lora_alpha");
    options->rank = json_integer_value(json_object_get(j->config, "r"));
    options->alpha = json_number_value(alpha);
    options->dropout = json_number_value(json_object_get(j->config, "lora_dropout"));
    /* That variant divides alpha by the root of the rank. */
    if (options->rank > 0 && json_is_true(json_object_get(j->config, "use_rslora")))
        options->alpha *= sqrt((double)options->rank);
    if (options->rank < 1 || !json_is_number(alpha) || !isfinite(options->alpha) ||
        options->dropout < 0 || options->dropout > 1)
        return wf_fail(WEFT_ERROR_FORMAT, "its r, lora_alpha or lora_dropout is missing or wrong");
    return WEFT_OK;
}

static bool has_tensor(const job *j, const char *name, const char *suffix) {
    char key[sizeof PREFIX + WF_MAX_NAME_BYTES + sizeof WF_LORA_A_SUFFIX];
    (void)snprintf(key, sizeof key, PREFIX "%s%s", name, suffix);
    return wf_find_stored(j->file, key);
}

static bool has_adapter(void *context, const char *layer) {
    return has_tensor(context, layer, WF_LORA_A_SUFFIX);
}

static bool has_weight(void *context, const char *name) {
    return has_tensor(context, name, "");
}

static weft_status load_lora(job *j, weft_graph *graph, const weft_model *model, wf_lora **lora) {
    weft_lora_options options = WEFT_LORA_DEFAULTS;
    if (read_config(j, &options))
        return wf_fail_within("%s", j->config_path);
    j->file = weft_tensor_file_open(j->tensors_path, WF_FILE_OPTIONS(j->scratch.allocator));
    if (!j->file)
        return weft_last_status();
    if ((uint64_t)options.rank > j->file->source.size)
        return wf_fail(WEFT_ERROR_FORMAT, "%s: its r is %lld, which is too large for %s",
                       j->config_path, (long long)options.rank, TENSORS_FILE);
    WF_TRY(
        wf_build_lora(graph, model, &options, &(wf_lora_choice){has_adapter, has_weight, j}, lora));
    if ((*lora)->adapter_count == 0)
        return wf_fail(WEFT_ERROR_FORMAT, "%s has no adapter for any layer of the model%s%s",
                       j->tensors_path, j->file->count ? "; its first tensor is " : "",
                       j->file->count ? j->file->tensors[0].name : "");
    return wf_load_exactly(j->executor, j->file, (*lora)->saved, PREFIX);
}

const weft_lora *weft_load_lora(weft_graph *graph, weft_executor *executor, const weft_model *model,
                                const char *folder) {
    if (weft_graph_status(graph))
        return NULL;
    if (!executor || executor->graph != graph) {
        (void)wf_graph_fail(graph, WEFT_ERROR_ARGUMENT, "adapters need an executor of their graph");
        return NULL;
    }
    job j;
    wf_lora *lora = NULL;
    if (begin_job(&j, executor, folder) || load_lora(&j, graph, model, &lora)) {
        wf_graph_failed(graph);
        lora = NULL;
    }
    end_job(&j);
    return lora ? &lora->shown : NULL;
}
