/* The files of --inputs and --outputs: safetensors with any number of tensors, or .npy with one. */
#include <string.h>

#include "command.h"

static bool is_npy(const char *item) {
    return ends_with(item, ".npy");
}

/* The path in "NAME=FILE.npy", or NULL if the item has another name. Names may hold '='. */
static const char *path_for(const char *item, const char *name) {
    const size_t length = strlen(name);
    return strncmp(item, name, length) == 0 && item[length] == '=' ? item + length + 1 : NULL;
}

/* Takes over the array, which is NULL if it could not be read. */
static bool set_feed(const session *s, size_t input, weft_array *array) {
    const bool repeated = s->feeds[input];
    weft_array_free(s->feeds[input]);
    s->feeds[input] = array;
    return check(array) &&
           (!repeated || refuse("the input %s is given twice", s->model.input_names[input]));
}

static bool read_npy(const char *item, const session *s) {
    for (size_t i = 0; i < s->model.inputs.count; i++) {
        const char *path = path_for(item, s->model.input_names[i]);
        if (path)
            return set_feed(s, i, weft_read_npy(path, NULL));
    }
    if (s->model.inputs.count == 1)
        return set_feed(s, 0, weft_read_npy(item, NULL));
    return refuse("%s names none of the model's %zu inputs: write NAME=FILE.npy", item,
                  s->model.inputs.count);
}

static bool read_tensor(const weft_tensor_file *file, const char *name, const session *s) {
    size_t input = 0;
    while (input < s->model.inputs.count && strcmp(s->model.input_names[input], name) != 0)
        input++;
    if (input == s->model.inputs.count) {
        if (weft_value_role(weft_find(s->graph, name)))
            return refuse("%s is a weight of the model, not an input", name);
        refuse("warning: %s is no input of the model, and is ignored", name);
        return true;
    }
    weft_tensor layout;
    return check(weft_tensor_file_describe(file, name, &layout) == WEFT_OK) &&
           set_feed(s, input, weft_array_new(layout.dtype, layout.shape, NULL)) &&
           check(weft_tensor_file_read(file, name, weft_array_tensor(s->feeds[input])) == WEFT_OK);
}

static bool read_safetensors(const char *path, const session *s) {
    weft_tensor_file *file = weft_tensor_file_open(path, NULL);
    bool succeeded = check(file);
    for (size_t i = 0; succeeded && weft_tensor_file_name(file, i); i++)
        succeeded = read_tensor(file, weft_tensor_file_name(file, i), s);
    weft_tensor_file_free(file);
    return succeeded;
}

bool read_inputs(const file_list *files, session *s) {
    s->feeds = (weft_array **)allocate(s->model.inputs.count, sizeof(weft_array *));
    bool succeeded = s->feeds;
    for (size_t i = 0; succeeded && i < files->count; i++)
        succeeded = (is_npy(files->items[i]) ? read_npy : read_safetensors)(files->items[i], s);
    return succeeded;
}

weft_status feed_inputs(const session *s, weft_plan *plan) {
    weft_status status = WEFT_OK;
    for (size_t i = 0; status == WEFT_OK && i < s->model.inputs.count; i++)
        if (s->feeds[i])
            status = weft_feed(plan, s->model.inputs.items[i], weft_array_tensor(s->feeds[i]));
    return status;
}

static bool write_npy(const char *item, const weft_named_tensor *tensors, size_t count) {
    for (size_t i = 0; i < count; i++) {
        const char *path = path_for(item, tensors[i].name);
        if (path)
            return check(weft_write_npy(path, tensors[i].tensor) == WEFT_OK);
    }
    if (count == 1 && !strchr(item, '='))
        return check(weft_write_npy(item, tensors[0].tensor) == WEFT_OK);
    return refuse("%s names none of the %zu results: write NAME=FILE.npy", item, count);
}

bool write_outputs(const file_list *files, const weft_named_tensor *tensors, size_t count) {
    for (size_t i = 0; i < files->count; i++) {
        const char *item = files->items[i];
        if (is_npy(item) ? !write_npy(item, tensors, count)
                         : !check(weft_write_tensors(item, tensors, count, NULL) == WEFT_OK))
            return false;
    }
    return true;
}
