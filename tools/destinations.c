/* Checks on the paths that the command writes. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "command.h"
#include "common/paths.h"

bool has_extension(const char *path, const char *extension) {
    const char *point = strrchr(path, '.');
    return point && strcasecmp(point + 1, extension) == 0;
}

/* A name with another extension, such as .bin or .v2, or with none, promises nothing. */
static const char *const well_known[] = {
    "safetensors", "npy",  "npz",  "onnx",  "ort",    "pb",   "pt",      "pth",   "pkl",
    "pickle",      "h5",   "hdf5", "keras", "tflite", "gguf", "mlmodel", "mat",   "parquet",
    "arrow",       "csv",  "tsv",  "txt",   "xls",    "xlsx", "json",    "jsonl", "xml",
    "yaml",        "yml",  "html", "dot",   "gv",     "svg",  "pdf",     "ps",    "png",
    "jpg",         "jpeg", "gif",  "bmp",   "tif",    "tiff", "webp",    "wav",   "zip",
    "gz",          "tar",  "xz",   "zst",   "c",      "h",    "py",      NULL};

static const struct {
    const char *advice, *extensions[4];
} formats[] = {
    [AS_SAFETENSORS] = {"FILE.safetensors, or for --outputs also FILE.csv or NAME=FILE.npy",
                        {"safetensors"}},
    [AS_MODEL] = {"FILE.safetensors or FILE.onnx", {"safetensors", "onnx"}},
    [AS_DOT] = {"FILE.dot, which Graphviz turns into a picture", {"dot", "gv", "txt"}},
    [AS_TRACE] = {"FILE.json", {"json", "txt"}}};

static bool has_any_extension(const char *path, const char *const *extensions) {
    while (*extensions && !has_extension(path, *extensions))
        extensions++;
    return *extensions != NULL;
}

bool check_extension(const char *path, output_format format) {
    return has_any_extension(path, formats[format].extensions) ||
           !has_any_extension(path, well_known) ||
           refuse("%s: cannot write %s here; write %s", path, strrchr(path, '.'),
                  formats[format].advice);
}

static bool check_differs(const char *path, const char *role, const char *read) {
    return !is_same_file(path, read) || refuse("writing %s would replace %s, %s", path, role, read);
}

static bool check_not_read(const arguments *given, const session *s, const char *path) {
    bool differs = check_differs(path, "the model", given->model);
    for (size_t at = 0; differs && at < s->data_files_size; at += strlen(s->data_files + at) + 1)
        differs = check_differs(path, "the model's external data", s->data_files + at);
    for (size_t i = 0; differs && i < given->inputs.count; i++)
        differs = check_differs(path, "an input", input_path(given->inputs.items[i], s));
    if (differs && given->adapters_in)
        differs = check_spares_adapters(given, path);
    if (differs && given->labels && !labels_are_named(given))
        differs = check_differs(path, "the labels", given->labels);
    return differs;
}

bool check_destination(const arguments *given, const session *s, const char *path,
                       bool holds_tensors) {
    if (strcmp(path, "-") == 0)
        return refuse("only --dot can write to standard output; for a file named -, write ./-");
    return check_not_read(given, s, path) && (can_be_written(path, holds_tensors) ||
                                              refuse("cannot write %s: %s", path, strerror(errno)));
}

bool check_onnx_data_path(const arguments *given, const session *s, const char *path) {
    const size_t size = strlen(path) + sizeof ".data";
    char *data_path = allocate(size, 1);
    if (!data_path)
        return false;
    (void)snprintf(data_path, size, "%s.data", path);
    const bool differs = check_not_read(given, s, data_path);
    free(data_path);
    return differs;
}
