/* The files of --inputs and --outputs: safetensors with any number of tensors, or .npy with one. */
#include <string.h>
#include <unistd.h>

#include "command.h"
#include "common/paths.h"

static bool is_npy(const char *item) {
    return has_extension(item, "npy");
}

/* The path in "NAME=FILE.npy", or NULL if the item has another name. Names may hold '='. */
static const char *path_for(const char *item, const char *name) {
    const size_t length = strlen(name);
    return strncmp(item, name, length) == 0 && item[length] == '=' ? item + length + 1 : NULL;
}

/* Takes over the array, which is NULL if it could not be made. */
static bool set_feed(const session *s, size_t input, weft_array *array) {
    const bool repeated = s->feeds[input];
    weft_array_free(s->feeds[input]);
    s->feeds[input] = array;
    return check(array) &&
           (!repeated || refuse("the input %s is given twice", s->model.input_names[input]));
}

/* The input that "NAME=FILE.npy" names, or else the number of inputs. */
static size_t named_input(const char *item, const session *s) {
    size_t input = 0;
    while (input < s->model.inputs.count && !path_for(item, s->model.input_names[input]))
        input++;
    return input;
}

const char *input_path(const char *item, const session *s) {
    const size_t input = named_input(item, s);
    return is_npy(item) && input < s->model.inputs.count
               ? path_for(item, s->model.input_names[input])
               : item;
}

static bool check_opened(const void *opened) {
    return opened || refuse("%s; --inputs takes FILE.safetensors, NAME=FILE.npy or FILE.npy",
                            weft_last_error());
}

static bool read_npy(const char *item, const session *s) {
    const size_t count = s->model.inputs.count, input = count == 1 ? 0 : named_input(item, s);
    /* With one input the name may be left out, so a file whose own name holds '=' is read too. */
    if (named_input(item, s) == count && strchr(item, '=') && access(item, F_OK) != 0)
        return refuse("the model has no input named %.*s; weft inspect lists them",
                      (int)(strchr(item, '=') - item), item);
    if (input == count)
        return refuse("%s names none of the model's %zu inputs: write NAME=FILE.npy", item, count);
    weft_array *array = weft_read_npy(input_path(item, s), NULL);
    return check_opened(array) && set_feed(s, input, array);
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
    bool succeeded = check_opened(file);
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

static const char *dimension_name(const session *s, size_t input, int64_t axis) {
    return weft_value_dimension_name(s->model.inputs.items[input], axis);
}

static bool is_option_for(const char *option, const char *name) {
    return *name && strncmp(option, name, strlen(name)) == 0 &&
           option + strlen(name) == strrchr(option, '=');
}

bool check_dimensions(const arguments *given, const session *s) {
    for (size_t k = 0; k < given->dimensions.count; k++) {
        bool is_found = false;
        for (size_t i = 0; i < s->model.inputs.count; i++)
            for (int64_t axis = 0; axis < weft_value_shape(s->model.inputs.items[i]).rank; axis++)
                is_found |= is_option_for(given->dimensions.items[k], dimension_name(s, i, axis));
        if (!is_found)
            return refuse("--dimension %s: no input has a dimension of that name; weft inspect "
                          "lists them",
                          given->dimensions.items[k]);
    }
    return true;
}

/* WEFT_ANY if neither an option nor an input file gives it. */
static int64_t length_named(const arguments *given, const session *s, const char *name) {
    for (size_t k = 0; k < given->dimensions.count; k++)
        if (is_option_for(given->dimensions.items[k], name))
            return given->lengths[k];
    for (size_t i = 0; *name && i < s->model.inputs.count; i++) {
        const weft_shape shape = weft_array_tensor(s->feeds[i]).shape;
        for (int64_t axis = 0; s->feeds[i] && axis < shape.rank; axis++)
            if (strcmp(dimension_name(s, i, axis), name) == 0)
                return shape.dims[axis];
    }
    return WEFT_ANY;
}

weft_status feed_shapes(const arguments *given, const session *s, weft_plan *plan, bool *guessed) {
    weft_status status = feed_inputs(s, plan);
    for (size_t i = 0; status == WEFT_OK && i < s->model.inputs.count; i++) {
        weft_shape shape = weft_value_shape(s->model.inputs.items[i]);
        if (s->feeds[i] || weft_shape_count(shape) >= 0)
            continue;
        for (int64_t axis = 0; axis < shape.rank; axis++) {
            if (shape.dims[axis] != WEFT_ANY)
                continue;
            const int64_t length = length_named(given, s, dimension_name(s, i, axis));
            shape.dims[axis] = length == WEFT_ANY ? given->batch : length;
            *guessed |= length == WEFT_ANY;
        }
        status = weft_feed_shape(plan, s->model.inputs.items[i], shape);
    }
    return status;
}

typedef struct output_file {
    const char *path;
    const weft_tensor *tensor; /* of a .npy file; NULL for all of them, as safetensors */
} output_file;

static bool find_output_file(const char *item, const weft_named_tensor *tensors, size_t count,
                             output_file *file) {
    *file = (output_file){item, NULL};
    for (size_t i = 0; i < count && !file->tensor; i++)
        if (path_for(item, tensors[i].name))
            *file = (output_file){path_for(item, tensors[i].name), &tensors[i].tensor};
    if (!is_npy(item))
        return !file->tensor || refuse("%s: a single result is written as NAME=FILE.npy", item);
    if (count == 1 && !strchr(item, '='))
        file->tensor = &tensors[0].tensor;
    return file->tensor ||
           refuse("%s names none of the %zu results: write NAME=FILE.npy", item, count);
}

bool write_outputs(const arguments *given, const session *s, const weft_named_tensor *tensors,
                   size_t count) {
    output_file files[MAX_FILES];
    for (size_t i = 0; i < given->outputs.count; i++) {
        if (!find_output_file(given->outputs.items[i], tensors, count, &files[i]) ||
            !check_destination(given, s, files[i].path, true))
            return false;
        for (size_t earlier = 0; earlier < i; earlier++)
            if (is_same_file(files[earlier].path, files[i].path))
                return refuse("the outputs %s and %s are one file", given->outputs.items[earlier],
                              given->outputs.items[i]);
    }
    weft_status status = WEFT_OK;
    for (size_t i = 0; status == WEFT_OK && i < given->outputs.count; i++)
        status = files[i].tensor ? weft_write_npy(files[i].path, *files[i].tensor)
                                 : weft_write_tensors(files[i].path, tensors, count, NULL);
    return check(status == WEFT_OK);
}
