/* Prints the words that saved graphs are written in, as lines of graphs.txt. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "formats/model.h"
#include "ops/dynamic/dynamic.h"
#include "ops/matmul/matmul.h"
#include "ops/norm/norm.h"
#include "ops/optimizer/optimizer.h"

static void print_op(const weft_op *op) {
    static const char *const types[] = {[WEFT_ATTRIBUTE_INT] = "int",
                                        [WEFT_ATTRIBUTE_FLOAT] = "float",
                                        [WEFT_ATTRIBUTE_INTS] = "ints"};
    const wf_stored_op stored = wf_stored_op_of(op);
    printf("op %s required inputs: at most %d\n", stored.name, op->min_inputs);
    printf("op %s inputs: at least %d\n", stored.name, op->max_inputs);
    printf("op %s outputs: at least %d\n", stored.name, op->output_count);
    for (const weft_attribute *field = op->attributes; field && field->name; field++) {
        const char *name = wf_stored_attribute(stored, field).stored;
        if (name)
            printf("op %s attribute %s: %s\n", stored.name, name, types[field->type]);
    }
}

/* A constant's name in the record, which never changes, and its value in this build. */
typedef struct constant {
    const char *name;
    int64_t value;
} constant;

/* clang-format off */
#define NAMED(name) {#name, name}
/* clang-format on */
#define CONSTANTS(...) ((const constant[]){__VA_ARGS__, {0}})

/* Prints the numbers that files have for the constants of a private enum. */
static void print_enum(const char *type, const char *op_name, const char *attribute,
                       const constant *constants) {
    const weft_op *op = wf_storable_op(op_name);
    for (const weft_attribute *field = op->attributes; field->name; field++) {
        const wf_word word = wf_stored_attribute(wf_stored_op_of(op), field);
        if (!word.stored || strcmp(word.stored, attribute) != 0)
            continue;
        for (const constant *c = constants; c->name; c++)
            printf("enum %s %s: %" PRId64 "\n", type, c->name, wf_stored_number(&word, c->value));
    }
}

/* Prints where files list the optimizer's inputs, counted from where they list the input `first`.
 */
static void print_optimizer_inputs(size_t first, const constant *constants) {
    enum { MOST_POSITIONS = 64 };
    const wf_stored_op stored = wf_stored_op_of(wf_storable_op("optimizer_step"));
    size_t position_of[MOST_POSITIONS] = {0};
    for (size_t position = 0; position < MOST_POSITIONS; position++)
        if (wf_input_at(stored, position) < MOST_POSITIONS)
            position_of[wf_input_at(stored, position)] = position;
    for (const constant *c = constants; c->name; c++)
        printf("enum %s: %zu\n", c->name,
               position_of[first + (size_t)c->value] - position_of[first]);
}

static void print_translated_enums(void) {
    print_enum("wf_shape_rule", "shape_from", "rule",
               CONSTANTS(NAMED(WF_SHAPE_EXACT), NAMED(WF_SHAPE_BROADCAST), NAMED(WF_SHAPE_RESHAPE),
                         NAMED(WF_SHAPE_RESHAPE_OR_KEEP)));
    print_enum("wf_matmul_form", "matmul", "form",
               CONSTANTS(NAMED(WF_A_B), NAMED(WF_A_B_TRANSPOSED), NAMED(WF_A_TRANSPOSED_B),
                         NAMED(WF_OUTER_SUM)));
    print_enum("wf_norm_held", "norm", "held",
               CONSTANTS({"WF_HELD_NEVER", WF_FIXED_NEVER},
                         {"WF_HELD_WHEN_CACHED", WF_FIXED_WHEN_CACHED},
                         {"WF_HELD_IN_INFERENCE", WF_FIXED_IN_INFERENCE},
                         {"WF_HELD_ALWAYS", WF_FIXED_ALWAYS}));
    print_enum("wf_norm_extent", "norm_view", "extent",
               CONSTANTS(NAMED(WF_PER_ELEMENT), NAMED(WF_PER_CHANNEL), NAMED(WF_PER_SET)));
    print_enum("wf_algorithm", "optimizer_step", "algorithm",
               CONSTANTS(NAMED(WF_SGD), NAMED(WF_ADAM), NAMED(WF_ADAMW), NAMED(WF_ADAGRAD),
                         NAMED(WF_RMSPROP), NAMED(WF_LAMB)));
    print_optimizer_inputs(
        0, CONSTANTS(NAMED(WF_STEP_LEARNING_RATE), NAMED(WF_STEP_COUNT), NAMED(WF_STEP_SETTINGS),
                     NAMED(WF_STEP_GRADIENT_NORM), NAMED(WF_STEP_PLATEAU),
                     NAMED(WF_STEP_LOSS_SCALE), NAMED(WF_STEP_CLEAN_STEPS),
                     NAMED(WF_STEP_BATCH_WEIGHT), NAMED(WF_STEP_ACCUMULATED_RUNS),
                     NAMED(WF_STEP_ACCUMULATED_WEIGHT), NAMED(WF_STEP_CONTROLS)));
    print_optimizer_inputs(WF_STEP_CONTROLS,
                           CONSTANTS(NAMED(WF_SLOT_PARAMETER), NAMED(WF_SLOT_GRADIENT),
                                     NAMED(WF_SLOT_MASTER), NAMED(WF_SLOT_ACCUMULATOR),
                                     NAMED(WF_SLOT_MOMENTS), NAMED(WF_SLOTS)));
}

static void print_words(const char *kind, const char *const *words) {
    for (int i = 0; words[i]; i++)
        if (*words[i])
            printf("%s %s: %d\n", kind, words[i], i);
}

int main(void) {
    for (size_t i = 0; wf_storable_op_at(i); i++)
        print_op(wf_storable_op_at(i));

    print_translated_enums();
    print_words("role", wf_role_words);
    print_words("initializer", wf_initializer_words);
    for (int dtype = WEFT_F32; weft_dtype_size((weft_dtype)dtype); dtype++)
        printf("dtype %s: %d\n", wf_safetensors_dtype_name((weft_dtype)dtype), dtype);
    return 0;
}
