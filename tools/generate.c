/* `weft generate` */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "command.h"
#include "common/paths.h"

/* The parts of DIR/NAME.c, which it owns. */
typedef struct file_names {
    char *folder, *name, *header;
} file_names;

static bool split_destination(const char *path, file_names *names) {
    const size_t length = strlen(path);
    const char *file = path + folder_length(path);
    if (strlen(file) < 3 || strcmp(path + length - 2, ".c") != 0)
        return refuse("%s: the file to generate must be called NAME.c", path);
    names->folder = strdup(file == path ? "." : path);
    names->name = strdup(file);
    names->header = strdup(path);
    if (!names->folder || !names->name || !names->header)
        return refuse("out of memory");
    if (file != path) /* Only the top folder keeps its slash. */
        names->folder[file - path > 1 ? file - path - 1 : 1] = '\0';
    names->name[strlen(file) - 2] = '\0';
    names->header[length - 1] = 'h';
    return true;
}

/* ---- Training ---- */

#define LOSS_ADVICE                                                                                \
    "--train-on names a loss that the model itself computes: have forward() take "                 \
    "the labels and return the loss too, and export that (docs/generate.md, \"From PyTorch\")"

/* Sets `step` to the loss and the update. */
static bool add_training(const arguments *given, const session *s, weft_value *step[2]) {
    weft_value *output = weft_find(s->graph, given->train_on);
    if (!output)
        return refuse("the model has no output named %s. " LOSS_ADVICE, given->train_on);
    const weft_shape shape = weft_value_shape(output);
    if (shape.rank > 1 && row_length(shape) != 1)
        refuse("warning: %s is %s, which does not look like a loss, and the step only lowers its "
               "mean. " LOSS_ADVICE,
               given->train_on, text_of_shape(shape).text);
    step[0] = weft_value_shape(output).rank ? weft_mean(s->graph, output, NULL) : output;
    step[1] = add_optimizer(given, s, step[0]);
    return step[1];
}

/* ---- The files ---- */

static void print_summary(const weft_code *code, const char *path, const char *header,
                          size_t count) {
    printf("wrote ");
    print_text(stdout, path);
    printf(" and ");
    print_text(stdout, header);
    printf("\nflash %" PRIu64 " bytes of constants, beside the machine code\n", code->flash_bytes);
    printf("RAM %" PRIu64 " bytes, and at most %" PRIu64 " of stack\n", code->ram_bytes,
           code->stack_bytes);
    printf("operations %.0f per run\n", code->operations[0]);
    if (count > 1)
        printf("operations %.0f per training step\n", code->operations[1]);
}

/* What is generated: inference, and the training step if there is one. */
typedef struct request {
    weft_code_function functions[2];
    size_t count;
    weft_value *step[2];
    bool has_guessed_shapes;
} request;

static bool compile_function(const arguments *given, const session *s, request *r, int index,
                             int recompute) {
    static const char *const loss_name[] = {"loss"};
    weft_plan_options options = WEFT_PLAN_DEFAULTS;
    options.recompute = recompute;
    weft_code_function *function = &r->functions[index];
    weft_plan_free(function->plan);
    *function = (weft_code_function)WEFT_CODE_FUNCTION_DEFAULTS;
    function->plan =
        index ? weft_compile(s->executor, WEFT_TRAIN, (weft_values){r->step, 2}, &options)
              : weft_compile(s->executor, WEFT_INFER, s->model.outputs, NULL);
    function->inputs = s->model.inputs;
    function->input_names = s->model.input_names;
    function->outputs = index ? (weft_values){r->step, 1} : s->model.outputs;
    function->output_names = index ? loss_name : s->model.output_names;
    return check(function->plan &&
                 feed_shapes(given, s, function->plan, &r->has_guessed_shapes) == WEFT_OK);
}

/* With the least recomputation that fits in --ram. NULL, with a message, on failure. */
static weft_code *generate_to_fit(const arguments *given, const session *s, const char *name,
                                  request *r) {
    uint64_t least = UINT64_MAX;
    for (int recompute = 0; recompute <= (given->train_on ? 2 : 0); recompute++) {
        if (given->train_on && !compile_function(given, s, r, 1, recompute))
            return NULL;
        weft_code *code = weft_generate(name, r->functions, r->count);
        if (!check(code) || !code)
            return NULL;
        const uint64_t bytes = code->ram_bytes + code->stack_bytes;
        if (given->ram == 0 || bytes <= (uint64_t)given->ram)
            return code;
        least = bytes < least ? bytes : least;
        weft_code_free(code);
    }
    refuse("the model needs at least %" PRIu64 " bytes of RAM, which is more than --ram", least);
    return NULL;
}

static bool generate(const arguments *given, const session *s, const file_names *names) {
    request r = {.count = given->train_on ? 2 : 1};
    if (!compile_function(given, s, &r, 0, 0) ||
        (given->train_on && !add_training(given, s, r.step)))
        return false;
    weft_code *code = generate_to_fit(given, s, names->name, &r);
    const bool is_saved = code && check(weft_save_code(code, names->folder) == WEFT_OK);
    if (r.has_guessed_shapes) /* which may be why it failed */
        (void)fprintf(is_saved ? stdout : stderr,
                      "each dynamic dimension is %" PRId64
                      "; --inputs, --dimension or --batch gives others\n",
                      given->batch);
    if (is_saved)
        print_summary(code, given->source, names->header, r.count);
    weft_code_free(code);
    return is_saved;
}

static bool check_options(const arguments *given) {
    const bool is_for_training = given->optimizer || given->has_rate || given->clip > 0 ||
                                 given->trained.count || given->frozen.count;
    return given->train_on || !is_for_training ||
           refuse("--optimizer, --rate, --clip, --trained and --frozen need --train-on");
}

/* A slip in the name must not destroy a source that someone wrote. */
static bool check_generated(const char *path) {
    static const char mark[] = "/* Generated by Weft.";
    char start[sizeof mark] = "";
    FILE *file = fopen(path, "rb");
    if (!file)
        return true;
    const size_t length = fread(start, 1, sizeof start - 1, file);
    (void)fclose(file);
    return length == 0 || strcmp(start, mark) == 0 ||
           refuse("%s was not generated by Weft: choose another name, or remove that file", path);
}

bool generate_code(const arguments *given, session *s) {
    file_names names = {0};
    const bool succeeded = check_options(given) && split_destination(given->source, &names) &&
                           check_destination(given, s, given->source, true) &&
                           check_destination(given, s, names.header, true) &&
                           check_generated(given->source) && check_generated(names.header) &&
                           check_dimensions(given, s) && read_inputs(given, s) &&
                           generate(given, s, &names);
    free(names.folder);
    free(names.name);
    free(names.header);
    return succeeded;
}
