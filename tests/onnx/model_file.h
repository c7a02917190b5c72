/* Writes small ONNX files, byte by byte, so that the tests share nothing with the importer. */
#ifndef WF_TESTS_ONNX_MODEL_FILE_H
#define WF_TESTS_ONNX_MODEL_FILE_H

#include "support/fixtures.h"

typedef struct message {
    unsigned char *bytes;
    size_t size, capacity;
} message;

/* A protocol buffer's fields, for files that the functions further down cannot write. */
void put_integer(message *m, unsigned field, int64_t number);
void put_blob(message *m, unsigned field, const void *bytes, size_t size);
void put_text(message *m, unsigned field, const char *text);
void put_message(message *m, unsigned field, const message *inner);
void put_property(message *m, unsigned field, const char *key, const char *value);
/* A tensor that has no elements yet. */
message tensor_header(const char *name, weft_dtype dtype, weft_shape shape);

typedef struct model_file {
    int opset, literals;
    bool is_function;     /* so `graph` has a function's fields */
    const char *producer; /* or NULL */
    message graph, functions;
    struct subgraph *open, *ended; /* each the newest of a list */
} model_file;

/* These last until the test ends. */
model_file *new_file(int opset);
const message *file_bytes(const model_file *file);

/* Each WEFT_ANY is named "batch". */
void add_input(model_file *file, const char *name, weft_dtype dtype, weft_shape shape);
void add_output(model_file *file, const char *name);
void add_initializer(model_file *file, const char *name, weft_tensor tensor);
void add_external(model_file *file, const char *name, weft_shape shape, const char *location,
                  const char *offset);
/* An f32 initializer whose elements take `bytes`, whatever its shape says. */
void add_misshapen(model_file *file, const char *name, weft_shape shape, size_t bytes);
void add_property(model_file *file, const char *key, const char *value);

/* A node a line: "y = Gemm x w b transB=1 alpha=0.5". A - is an absent value. An input such as 2,
 * 0.5 or [0,-1] becomes an initializer, of i64 or f32, and [1,2]@3x2 repeats to fill that shape. An
 * attribute may be any of those, a word, or words such as {Tanh,Relu}.
 *
 * The lines from "graph NAME INPUT..." to "end OUTPUT..." are a subgraph, which a later attribute
 * gives as %NAME. They may nest. */
void add_nodes(model_file *file, const char *lines);

/* Adds a function of the domain "" with one output, and an input for each letter of `inputs`. Its
 * nodes are written as above, but can have no initializers. An attribute with the value $NAME
 * refers to the caller's. */
void add_function(model_file *file, const char *name, const char *inputs, const char *lines,
                  const char *output);

/* Into a new graph that the caller frees. It must succeed, or must fail with that message. */
const weft_model *import_file(const model_file *file, const weft_onnx_options *options,
                              weft_graph **graph);
void assert_refused(const model_file *file, weft_status status, const char *part);

#endif
