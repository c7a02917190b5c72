/* The files of --inputs, --labels and --outputs: safetensors with any number of tensors, or .npy or
 * CSV with one. */
#include <string.h>
#include <unistd.h>

#include "command.h"
#include "common/paths.h"

static bool is_npy(const char *item) {
    return has_extension(item, "npy");
}

static bool holds_one_tensor(const char *item) {
    return is_npy(item) || is_csv(item);
}

const char *after_name(const char *item, const char *name) {
    const size_t length = strlen(name);
    return strncmp(item, name, length) == 0 && item[length] == '=' ? item + length + 1 : NULL;
}

/* Takes over the array, which is NULL after a failure that has been reported. */
static bool set_feed(const session *s, size_t input, weft_array *array) {
    const char *name = s->model.input_names[input];
    const bool repeated = s->feeds[input];
    weft_array_free(s->feeds[input]);
    s->feeds[input] = array ? conform(array, s->model.inputs.items[input], name) : NULL;
    return s->feeds[input] && (!repeated || refuse("the input %s is given twice", name));
}

/* The input that "NAME=FILE.npy" names, or else the number of inputs. */
static size_t named_input(const char *item, const session *s) {
    size_t input = 0;
    while (input < s->model.inputs.count && !after_name(item, s->model.input_names[input]))
        input++;
    return input;
}

const char *input_path(const char *item, const session *s) {
    const size_t input = named_input(item, s);
    return holds_one_tensor(item) && input < s->model.inputs.count
               ? after_name(item, s->model.input_names[input])
               : item;
}

static bool check_opened(const void *opened) {
    return opened ||
           refuse("%s; --inputs takes FILE.safetensors, [NAME=]FILE.npy or [NAME=]FILE.csv",
                  weft_last_error());
}

/* NULL, with a message, on failure. */
static weft_array *read_npy(const char *path) {
    weft_array *array = weft_read_npy(path, NULL);
    if (!array && weft_last_status() == WEFT_ERROR_UNSUPPORTED)
        refuse("%s; save numbers, as NumPy's x.astype('float32') or x.astype('int64'), or give "
               "labels that are words as CSV",
               weft_last_error());
    else
        check(array);
    return array;
}

static bool read_one_tensor(const arguments *given, const char *item, session *s) {
    const size_t count = s->model.inputs.count, input = count == 1 ? 0 : named_input(item, s);
    /* With one input the name may be left out, so a file whose own name holds '=' is read too. */
    if (named_input(item, s) == count && strchr(item, '=') && access(item, F_OK) != 0)
        return refuse("the model has no input named %.*s; weft inspect lists them",
                      (int)(strchr(item, '=') - item), item);
    if (input == count)
        return refuse("%s names none of the model's %zu inputs: write NAME=FILE%s", item, count,
                      strrchr(item, '.'));
    if (is_csv(item))
        return set_feed(
            s, input, read_csv_input(given, input_path(item, s), s->model.inputs.items[input], s));
    return set_feed(s, input, read_npy(input_path(item, s)));
}

/* NULL, with a message, on failure. */
static weft_array *array_in(const weft_tensor_file *file, const char *name) {
    weft_tensor layout;
    weft_array *array = weft_tensor_file_describe(file, name, &layout)
                            ? NULL
                            : weft_array_new(layout.dtype, layout.shape, NULL);
    if (check(array && weft_tensor_file_read(file, name, weft_array_tensor(array)) == WEFT_OK))
        return array;
    weft_array_free(array);
    return NULL;
}

static bool read_tensor(const arguments *given, const weft_tensor_file *file, const char *name,
                        session *s) {
    if (labels_are_named(given) && strcmp(name, given->labels) == 0 && !s->labels) {
        s->labels = array_in(file, name);
        return s->labels;
    }
    size_t input = 0;
    while (input < s->model.inputs.count && strcmp(s->model.input_names[input], name) != 0)
        input++;
    if (input == s->model.inputs.count) {
        if (weft_value_role(weft_find(s->graph, name)))
            return refuse("%s is a weight of the model, not an input", name);
        refuse("warning: %s is no input of the model, and is ignored", name);
        return true;
    }
    return set_feed(s, input, array_in(file, name));
}

static bool read_safetensors(const arguments *given, const char *path, session *s) {
    weft_tensor_file *file = weft_tensor_file_open(path, NULL);
    bool succeeded = check_opened(file);
    for (size_t i = 0; succeeded && weft_tensor_file_name(file, i); i++)
        succeeded = read_tensor(given, file, weft_tensor_file_name(file, i), s);
    weft_tensor_file_free(file);
    return succeeded;
}

bool read_inputs(const arguments *given, session *s) {
    s->feeds = (weft_array **)allocate(s->model.inputs.count, sizeof(weft_array *));
    bool succeeded = s->feeds;
    for (size_t i = 0; succeeded && i < given->inputs.count; i++) {
        const char *item = given->inputs.items[i];
        succeeded = (holds_one_tensor(item) ? read_one_tensor : read_safetensors)(given, item, s);
    }
    return succeeded;
}

bool labels_are_named(const arguments *given) {
    return given->labels && !holds_one_tensor(given->labels) &&
           !has_extension(given->labels, "safetensors");
}

static bool read_only_tensor(const char *path, session *s) {
    weft_tensor_file *file = weft_tensor_file_open(path, NULL);
    if (!check(file))
        return false;
    if (weft_tensor_file_name(file, 0) && !weft_tensor_file_name(file, 1))
        s->labels = array_in(file, weft_tensor_file_name(file, 0));
    else
        refuse("%s does not hold just one tensor: write --inputs %s --labels NAME", path, path);
    weft_tensor_file_free(file);
    return s->labels;
}

bool read_labels(const arguments *given, session *s) {
    if (labels_are_named(given))
        return s->labels || refuse("no file of --inputs has a column or tensor named %s, and a "
                                   "file of labels ends in .npy, .csv or .safetensors",
                                   given->labels);
    if (is_csv(given->labels))
        return read_csv_labels(given, s);
    if (!is_npy(given->labels))
        return read_only_tensor(given->labels, s);
    s->labels = read_npy(given->labels);
    return s->labels;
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
    for (size_t i = 0; *name && s->feeds && i < s->model.inputs.count; i++) {
        const weft_shape shape = weft_array_tensor(s->feeds[i]).shape;
        for (int64_t axis = 0; s->feeds[i] && axis < shape.rank; axis++)
            if (strcmp(dimension_name(s, i, axis), name) == 0)
                return shape.dims[axis];
    }
    return WEFT_ANY;
}

weft_shape shape_of_input(const arguments *given, const session *s, size_t input, bool *guessed) {
    weft_shape shape = weft_value_shape(s->model.inputs.items[input]);
    for (int64_t axis = 0; axis < shape.rank; axis++) {
        if (shape.dims[axis] != WEFT_ANY)
            continue;
        const int64_t length = length_named(given, s, dimension_name(s, input, axis));
        shape.dims[axis] = length == WEFT_ANY ? given->batch : length;
        *guessed |= length == WEFT_ANY;
    }
    return shape;
}

void declare_with_dimensions(const arguments *given, const session *s, size_t input,
                             weft_graph *graph) {
    const weft_value *old = s->model.inputs.items[input];
    weft_shape shape = weft_value_shape(old);
    for (int64_t axis = 0; axis < shape.rank; axis++)
        if (shape.dims[axis] == WEFT_ANY)
            shape.dims[axis] = length_named(given, s, dimension_name(s, input, axis));
    weft_value *value =
        weft_input(graph, s->model.input_names[input], weft_value_dtype(old), shape);
    for (int64_t axis = 0; axis < shape.rank; axis++)
        if (shape.dims[axis] == WEFT_ANY && *dimension_name(s, input, axis))
            weft_name_dimension(graph, value, axis, dimension_name(s, input, axis));
}

weft_status feed_shapes(const arguments *given, const session *s, weft_plan *plan, bool *guessed) {
    weft_status status = feed_inputs(s, plan);
    for (size_t i = 0; status == WEFT_OK && i < s->model.inputs.count; i++) {
        const weft_value *input = s->model.inputs.items[i];
        if (!s->feeds[i] && weft_shape_count(weft_value_shape(input)) < 0)
            status = weft_feed_shape(plan, input, shape_of_input(given, s, i, guessed));
    }
    return status;
}

typedef struct output_file {
    const char *path;
    const weft_named_tensor *tensors;
    size_t count;
} output_file;

static bool find_output_file(const char *item, const weft_named_tensor *tensors, size_t count,
                             output_file *file) {
    *file = (output_file){item, tensors, count};
    for (size_t i = 0; i < count && file->path == item; i++)
        if (after_name(item, tensors[i].name))
            *file = (output_file){after_name(item, tensors[i].name), &tensors[i], 1};
    if (file->path != item)
        return holds_one_tensor(item) ||
               refuse("%s: a single result is written as NAME=FILE.npy or NAME=FILE.csv", item);
    if (holds_one_tensor(item) && (strchr(item, '=') || (is_npy(item) && count != 1)))
        return refuse("%s names none of the %zu results: write NAME=FILE%s", item, count,
                      strrchr(item, '.'));
    return !is_csv(item) || check_one_table(tensors, count);
}

static bool write_output_file(const output_file *file) {
    if (is_csv(file->path))
        return write_csv(file->path, file->tensors, file->count);
    return check((is_npy(file->path) ? weft_write_npy(file->path, file->tensors->tensor)
                                     : weft_write_tensors(file->path, file->tensors, file->count,
                                                          NULL)) == WEFT_OK);
}

bool write_outputs(const arguments *given, const session *s, const weft_named_tensor *tensors,
                   size_t count) {
    output_file files[MAX_FILES];
    for (size_t i = 0; i < given->outputs.count; i++) {
        if (!find_output_file(given->outputs.items[i], tensors, count, &files[i]) ||
            !check_destination(given, s, files[i].path, !is_csv(files[i].path)))
            return false;
        for (size_t earlier = 0; earlier < i; earlier++)
            if (is_same_file(files[earlier].path, files[i].path))
                return refuse("the outputs %s and %s are one file", given->outputs.items[earlier],
                              given->outputs.items[i]);
    }
    bool succeeded = true;
    for (size_t i = 0; succeeded && i < given->outputs.count; i++)
        succeeded = write_output_file(&files[i]);
    return succeeded;
}
