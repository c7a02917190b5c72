/* The parts of the `weft` command. A function that returns false has printed why. */
#ifndef TOOLS_COMMAND_H
#define TOOLS_COMMAND_H

#include <stdio.h>

#include <weft/weft.h>

enum { MAX_FILES = 256 };

/* For an encoder, which gives features for each token. */
#define POOLING_ADVICE                                                                             \
    "export the model with a layer that pools its tokens and classifies them, as "                 \
    "transformers' AutoModelForSequenceClassification has"

/* Each is FILE or NAME=FILE.npy. */
typedef struct file_list {
    const char *items[MAX_FILES];
    size_t count;
} file_list;

typedef struct arguments {
    const char *model, *destination;
    const char *source; /* the C file to generate */
    file_list inputs, outputs;
    file_list trained, frozen, separate, ties; /* these hold names of weights */
    file_list lora;                            /* holds names of layers */
    int64_t lora_rank;                         /* 0 unless it is given */
    const char *adapters_in, *adapters_out;    /* folders */
    file_list dimensions;                      /* each is NAME=N, and N is in `lengths` too */
    int64_t lengths[MAX_FILES];
    const char *grad_of, *train_on, *optimizer, *dot, *trace;
    const char *labels, *loss, *curve;
    int64_t epochs, rows_per_step, head; /* the last two are 0 unless they are given */
    double validation;
    weft_csv_options csv; /* without the two lists below */
    file_list text_columns, missing_marks;
    weft_mode mode;
    weft_executor_options executor;
    double seconds, rate, clip;
    bool quantizes;
    int64_t batch, ram; /* `ram` is 0 for no limit */
    bool profile, train_constants, freezes_norms, has_rate;
} arguments;

/* A model of either kind, with its weights in the executor. */
typedef struct session {
    weft_graph *graph;
    weft_executor *executor;
    weft_model model;
    bool is_saved_graph;
    weft_array **feeds; /* per input; NULL where no file has it */
    char *warnings;     /* the lines that an ONNX import gave, or NULL */
    char *data_files;   /* the terminated paths of an ONNX model's external data, end to end */
    size_t data_files_size;
    weft_value *head;      /* the model's one output, after --head */
    const weft_lora *lora; /* after --lora */
    weft_value **frozen;   /* NULL, or the parameters of an ONNX model that this run leaves alone */
    size_t frozen_count;
    char *classes; /* NULL, or their words, as classes.c encodes them */
    weft_array *labels;
    weft_table *label_table; /* NULL unless the labels are words, which are in `label_column` */
    int64_t label_column;
} session;

/* With control characters spelt out, since names come from files. */
void print_text(FILE *file, const char *text);

bool refuse(const char *format, ...) WEFT_PRINTF(1);

/* Passes `succeeded` on, and prints the library's last error if it is false. */
bool check(bool succeeded);

/* Zeroed. NULL, with a message, on failure. */
void *allocate(size_t count, size_t item_size);

bool add_file(file_list *files, const char *text);

/* The rest of "NAME=...", or NULL if the item has another name. Names may hold '='. */
const char *after_name(const char *item, const char *name);

/* In any case. The extension is without its point. */
bool has_extension(const char *path, const char *extension);

typedef enum output_format { AS_SAFETENSORS, AS_MODEL, AS_DOT, AS_TRACE } output_format;

/* Refuses a name whose extension promises another format. */
bool check_extension(const char *path, output_format format);

/* Refuses a path that cannot be written, or that leads to the model, its external data or an input.
 * The library writes tensors and C to a new file that it renames; the command writes in place. */
bool check_destination(const arguments *given, const session *s, const char *path,
                       bool holds_tensors);

/* Refuses an ONNX file whose external data, if it has any, would replace a file that is read. */
bool check_onnx_data_path(const arguments *given, const session *s, const char *path);

/* The session must be closed even if this fails. */
bool open_session(const arguments *given, session *s);
void close_session(session *s);

/* Into the session's graph, or into a new graph and executor that replace those. */
bool import_onnx(const arguments *given, session *s);
bool says_what_trains(const arguments *given);

/* A model's output, or else any named value. NULL, with a message, if there is none. */
weft_value *find_output(const session *s, const char *name);

/* Inference, or with --train-on a training step and its loss. NULL, with a message, on failure. */
weft_plan *compile_step(const arguments *given, const session *s, weft_value **loss);

/* The update that --optimizer and the like ask for. NULL, with a message, on failure. */
weft_value *add_optimizer(const arguments *given, const session *s, weft_value *loss);

/* Whether that update would change the variable, in `weft generate`. */
bool is_trained(const arguments *given, const session *s, const weft_value *variable);

/* With --quantize, replaces the session's model by one whose frozen weights are int8. */
bool quantize_weights(const arguments *given, session *s);

/* Each changes the session's model if its option, --lora or --adapters, is given. */
bool add_adapters(const arguments *given, session *s);
bool merge_adapters(const arguments *given, session *s);

/* Refuses a path that leads to one of the files of --adapters. */
bool check_spares_adapters(const arguments *given, const char *path);

/* As convert_model(), with the adapters merged. It saves them alone too, if that is asked for. */
bool write_adapted_model(const arguments *given, const session *s);

/* Says how to quantise the written model again, if a merge has turned int8 weights into floats. */
void note_merged_floats(const arguments *given, const session *s);

/* ---- The words of a model's classes ---- */

/* The key of the metadata in which a model keeps them. */
#define CLASSES_KEY "class_words"

/* Takes them from a saved graph, if it has them. */
bool read_saved_classes(const char *path, session *s);

/* Writes the model, as ONNX if the path says so. */
bool write_with_classes(const session *s, const char *path);

/* Numbers labels that are words as the model's classes are. If the model has no words for that many
 * classes, it gets those of the labels. */
bool number_words(const arguments *given, session *s, int64_t classes);

/* ---- Types and shapes. A row is one index of the first axis. ---- */

bool is_float_type(weft_dtype dtype);

typedef struct shape_text {
    char text[WEFT_MAX_RANK * 22 + 2];
} shape_text;

shape_text text_of_shape(weft_shape shape);

/* The number of elements in a row, or -1 if that is unknown. */
int64_t row_length(weft_shape shape);

/* Whether the shapes agree after their first axis. */
bool rows_fit(weft_shape found, weft_shape wanted);

/* A flat view of part of a dense tensor. */
weft_tensor elements_of(weft_tensor dense, int64_t first, int64_t count);

enum { NUMBERS_AT_ONCE = 1024 };

/* Returns how many it has read, which is 0 at the end. */
int64_t read_numbers(weft_tensor dense, int64_t first, double numbers[NUMBERS_AT_ONCE]);

/* A copy of a dense tensor. NULL, with a message about `name`, if the type cannot hold it. */
weft_array *converted(weft_tensor from, weft_dtype dtype, weft_shape shape, const char *name);

/* Takes over the array, and returns it as the input wants it. NULL, with a message, on failure. */
weft_array *conform(weft_array *array, const weft_value *input, const char *name);

/* Refuses an input that no file has, or whose rows have the wrong shape. */
bool check_rows_fit(const session *s, size_t input);

/* ---- CSV and printed results ---- */

bool is_csv(const char *path);
bool set_csv_option(arguments *given, const char *item);

/* The columns of numbers, as f64. The one that --labels names becomes the session's labels instead.
 * NULL, with a message, on failure. */
weft_array *read_csv_input(const arguments *given, const char *path, const weft_value *input,
                           session *s);
bool read_csv_labels(const arguments *given, session *s);

/* Refuses tensors that write_csv() cannot put side by side. */
bool check_one_table(const weft_named_tensor *tensors, size_t count);
bool write_csv(const char *path, const weft_named_tensor *tensors, size_t count);
void print_results(const weft_named_tensor *tensors, size_t count);

/* ---- Inputs and outputs ---- */

/* The file of an item of --inputs. */
const char *input_path(const char *item, const session *s);

/* Whether --labels is a column or a tensor in the files of --inputs, and not a file itself. */
bool labels_are_named(const arguments *given);

/* The labels are read after the inputs. */
bool read_inputs(const arguments *given, session *s);
bool read_labels(const arguments *given, session *s);

weft_status feed_inputs(const session *s, weft_plan *plan);

/* A dynamic dimension takes its length from --dimension, or from a file's dimension of the same
 * name. Otherwise it is --batch, which sets `guessed`. */
weft_shape shape_of_input(const arguments *given, const session *s, size_t input, bool *guessed);

/* As feed_inputs(), with shape_of_input() for each input that no file has. */
weft_status feed_shapes(const arguments *given, const session *s, weft_plan *plan, bool *guessed);

/* Adds that input to another graph, with the lengths that --dimension gives. */
void declare_with_dimensions(const arguments *given, const session *s, size_t input,
                             weft_graph *graph);

/* Refuses a --dimension that the model does not have. */
bool check_dimensions(const arguments *given, const session *s);

/* Writes nothing unless every item of --outputs is in order. */
bool write_outputs(const arguments *given, const session *s, const weft_named_tensor *tensors,
                   size_t count);

/* ---- The commands ---- */

bool list_devices(void);
bool inspect_model(const arguments *given, session *s);
bool run_model(const arguments *given, session *s);
bool bench_model(const arguments *given, session *s);
bool train_model(const arguments *given, session *s);
bool evaluate_model(const arguments *given, session *s);
bool convert_model(const arguments *given, session *s);
bool generate_code(const arguments *given, session *s);

#endif
