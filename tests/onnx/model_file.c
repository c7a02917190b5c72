#include "onnx/model_file.h"

#include <stdio.h>

static void put_bytes(message *m, const void *bytes, size_t size) {
    if (size > m->capacity - m->size) {
        m->capacity = 2 * (m->size + size) + 32;
        unsigned char *grown = test_allocate(m->capacity, 1);
        m->bytes = m->size ? memcpy(grown, m->bytes, m->size) : grown;
    }
    if (size)
        memcpy(m->bytes + m->size, bytes, size);
    m->size += size;
}

static void put_varint(message *m, uint64_t number) {
    do {
        put_bytes(m, &(uint8_t){(number & 0x7f) | (number > 0x7f ? 0x80 : 0)}, 1);
        number >>= 7;
    } while (number);
}

void put_integer(message *m, unsigned field, int64_t number) {
    put_varint(m, field << 3);
    put_varint(m, (uint64_t)number);
}

void put_blob(message *m, unsigned field, const void *bytes, size_t size) {
    put_varint(m, field << 3 | 2);
    put_varint(m, size);
    put_bytes(m, bytes, size);
}

void put_text(message *m, unsigned field, const char *text) {
    put_blob(m, field, text, strlen(text));
}

void put_message(message *m, unsigned field, const message *inner) {
    put_blob(m, field, inner->bytes, inner->size);
}

void put_property(message *m, unsigned field, const char *key, const char *value) {
    message property = {0};
    put_text(&property, 1, key);
    put_text(&property, 2, value);
    put_message(m, field, &property);
}

/* WEFT_NO_DTYPE stands for int16, which Weft lacks. */
static int type_of(weft_dtype dtype) {
    return (const int[]){5, 1, 11, 10, 16, 6, 7, 2, 9, 3}[dtype];
}

model_file *new_file(int opset) {
    model_file *file = test_allocate(1, sizeof *file);
    file->opset = opset;
    return file;
}

const message *file_bytes(const model_file *file) {
    message *model = test_allocate(1, sizeof *model), opset = {0};
    put_integer(model, 1, 10);
    if (file->producer)
        put_text(model, 2, file->producer);
    put_message(model, 7, &file->graph);
    put_integer(&opset, 2, file->opset);
    put_message(model, 8, &opset);
    if (file->functions.size)
        put_bytes(model, file->functions.bytes, file->functions.size);
    return model;
}

void add_input(model_file *file, const char *name, weft_dtype dtype, weft_shape shape) {
    message dims = {0}, tensor = {0}, type = {0}, input = {0};
    for (int64_t axis = 0; axis < shape.rank; axis++) {
        message dimension = {0};
        if (shape.dims[axis] == WEFT_ANY)
            put_text(&dimension, 2, "batch");
        else
            put_integer(&dimension, 1, shape.dims[axis]);
        put_message(&dims, 1, &dimension);
    }
    put_integer(&tensor, 1, type_of(dtype));
    put_message(&tensor, 2, &dims);
    put_message(&type, 1, &tensor);
    put_text(&input, 1, name);
    put_message(&input, 2, &type);
    put_message(&file->graph, 11, &input);
}

void add_output(model_file *file, const char *name) {
    message output = {0};
    put_text(&output, 1, name);
    put_message(&file->graph, 12, &output);
}

message tensor_header(const char *name, weft_dtype dtype, weft_shape shape) {
    message stored = {0};
    for (int64_t axis = 0; axis < shape.rank; axis++)
        put_integer(&stored, 1, shape.dims[axis]);
    put_integer(&stored, 2, type_of(dtype));
    put_text(&stored, 8, name);
    return stored;
}

static void put_tensor(message *m, unsigned field, const char *name, weft_tensor tensor) {
    message stored = tensor_header(name, tensor.dtype, tensor.shape);
    put_blob(&stored, 9, tensor.data,
             (size_t)weft_shape_count(tensor.shape) * weft_dtype_size(tensor.dtype));
    put_message(m, field, &stored);
}

void add_initializer(model_file *file, const char *name, weft_tensor tensor) {
    put_tensor(&file->graph, 5, name, tensor);
}

void add_misshapen(model_file *file, const char *name, weft_shape shape, size_t bytes) {
    message stored = tensor_header(name, WEFT_F32, shape);
    put_blob(&stored, 9, test_allocate(bytes, 1), bytes);
    put_message(&file->graph, 5, &stored);
}

void add_external(model_file *file, const char *name, weft_shape shape, const char *location,
                  const char *offset) {
    message stored = tensor_header(name, WEFT_F32, shape);
    put_property(&stored, 13, "location", location);
    put_property(&stored, 13, "offset", offset);
    put_integer(&stored, 14, 1);
    put_message(&file->graph, 5, &stored);
}

void add_property(model_file *file, const char *key, const char *value) {
    put_property(&file->graph, 16, key, value);
}

static bool is_literal(const char *word) {
    return strchr("[0123456789", word[0]) || (word[0] == '-' && word[1]);
}

static weft_tensor read_literal(const char *word) {
    double numbers[16];
    size_t count = 0;
    char *at = (char *)word + (word[0] == '[');
    for (; *at && *at != ']'; at += *at == ',')
        numbers[count++] = strtod(at, &at);
    weft_shape shape = word[0] == '[' ? WEFT_SHAPE((int64_t)count) : WEFT_SCALAR_SHAPE;
    if (*at && *++at == '@')
        for (shape.rank = 0; *at; shape.rank++)
            shape.dims[shape.rank] = strtol(at + 1, &at, 10);
    return test_tensor(strchr(word, '.') ? WEFT_F32 : WEFT_I64, shape, numbers, count);
}

enum { REAL = 1, INTEGER, TEXT, TENSOR, GRAPH, REALS, INTEGERS, TEXTS, KIND = 20 };

typedef struct subgraph {
    const char *name;
    message graph; /* while it is open, the one around it */
    struct subgraph *earlier;
} subgraph;

static void declare_all(model_file *file, unsigned field, char **rest) {
    for (const char *word; (word = strtok_r(NULL, " ", rest));) {
        message declaration = {0};
        put_text(&declaration, 1, word);
        put_message(&file->graph, field, &declaration);
    }
}

static void begin_subgraph(model_file *file, char **rest) {
    subgraph *begun = test_allocate(1, sizeof *begun);
    *begun = (subgraph){strtok_r(NULL, " ", rest), file->graph, file->open};
    file->open = begun;
    file->graph = (message){0};
    declare_all(file, 11, rest);
}

static void end_subgraph(model_file *file, char **rest) {
    declare_all(file, 12, rest);
    subgraph *ended = file->open;
    const subgraph open = *ended;
    *ended = (subgraph){open.name, file->graph, file->ended};
    file->graph = open.graph;
    file->open = open.earlier;
    file->ended = ended;
}

/* The field of each kind has the next number. */
static int put_numbers(message *attribute, weft_tensor numbers) {
    const bool real = numbers.dtype == WEFT_F32;
    const int kind = numbers.shape.rank ? (real ? REALS : INTEGERS) : (real ? REAL : INTEGER);
    for (int64_t i = 0; i < weft_shape_count(numbers.shape); i++) {
        if (real) {
            put_varint(attribute, (uint64_t)(kind + 1) << 3 | 5);
            put_bytes(attribute, (float *)numbers.data + i, sizeof(float));
        } else {
            put_integer(attribute, (unsigned)kind + 1, (int64_t)test_at(numbers, i));
        }
    }
    return kind;
}

static void put_attribute(const model_file *file, message *node, const char *name, char *value) {
    message attribute = {0};
    put_text(&attribute, 1, name);
    if (value[0] == '%') {
        const subgraph *named = file->ended;
        while (strcmp(named->name, value + 1) != 0)
            named = named->earlier;
        put_message(&attribute, GRAPH + 1, &named->graph);
        put_integer(&attribute, KIND, GRAPH);
    } else if (value[0] == '$') {
        put_text(&attribute, 21, value + 1);
    } else if (strchr(value, '@')) {
        put_tensor(&attribute, TENSOR + 1, "", read_literal(value));
        put_integer(&attribute, KIND, TENSOR);
    } else if (is_literal(value)) {
        put_integer(&attribute, KIND, put_numbers(&attribute, read_literal(value)));
    } else if (value[0] == '{') {
        for (char *rest, *word = strtok_r(value, "{,}", &rest); word;
             word = strtok_r(NULL, "{,}", &rest))
            put_text(&attribute, TEXTS + 1, word);
        put_integer(&attribute, KIND, TEXTS);
    } else {
        put_text(&attribute, TEXT + 1, value);
        put_integer(&attribute, KIND, TEXT);
    }
    put_message(node, 5, &attribute);
}

static void put_input(model_file *file, message *node, const char *word) {
    char name[32];
    if (is_literal(word)) {
        (void)snprintf(name, sizeof name, "val_%d", file->literals++);
        add_initializer(file, name, read_literal(word));
        word = name;
    }
    put_text(node, 1, strcmp(word, "-") == 0 ? "" : word);
}

static void add_node(model_file *file, char *line) {
    message node = {0};
    char *rest, *word = strtok_r(line, " ", &rest);
    if (strcmp(word, "graph") == 0 || strcmp(word, "end") == 0) {
        (word[0] == 'g' ? begin_subgraph : end_subgraph)(file, &rest);
        return;
    }
    for (; strcmp(word, "=") != 0; word = strtok_r(NULL, " ", &rest))
        put_text(&node, 2, strcmp(word, "-") == 0 ? "" : word);
    put_text(&node, 4, strtok_r(NULL, " ", &rest));
    while ((word = strtok_r(NULL, " ", &rest))) {
        char *equals = strchr(word, '=');
        if (equals) {
            *equals = 0;
            put_attribute(file, &node, word, equals + 1);
        } else {
            put_input(file, &node, word);
        }
    }
    put_message(&file->graph, file->is_function ? 7 : 1, &node);
}

void add_nodes(model_file *file, const char *lines) {
    const size_t size = strlen(lines) + 1;
    char *rest, *copy = memcpy(test_allocate(size, 1), lines, size);
    for (char *line = strtok_r(copy, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest))
        add_node(file, line);
}

void add_function(model_file *file, const char *name, const char *inputs, const char *lines,
                  const char *output) {
    model_file function = {.is_function = true};
    put_text(&function.graph, 1, name);
    for (const char *letter = inputs; *letter; letter++)
        put_blob(&function.graph, 4, letter, 1);
    put_text(&function.graph, 5, output);
    add_nodes(&function, lines);
    put_message(&file->functions, 25, &function.graph);
}

const weft_model *import_file(const model_file *file, const weft_onnx_options *options,
                              weft_graph **graph) {
    const message *stored = file_bytes(file);
    *graph = weft_graph_new();
    const weft_model *model =
        weft_import_onnx_from_memory(*graph, stored->bytes, stored->size, options);
    ASSERT_BUILT(model);
    return model;
}

void assert_refused(const model_file *file, weft_status status, const char *part) {
    const message *stored = file_bytes(file);
    weft_graph *graph = weft_graph_new();
    const char *path = test_write_file("folder/model.onnx", stored->bytes, stored->size);
    ck_assert_ptr_null(weft_import_onnx(graph, path, NULL));
    ASSERT_FAILS(weft_graph_status(graph), status, part);
    ASSERT_MESSAGE("model.onnx: ");
    weft_graph_free(graph);
}
