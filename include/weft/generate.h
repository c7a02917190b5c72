/* Generating C: plans become one source file and one header in plain C99, which need no Weft, no
 * heap and no threads. docs/generate.md describes that code and how to call it. The generator
 * itself needs a build with file formats.
 *
 *     weft_code_function functions[] = {WEFT_CODE_FUNCTION_DEFAULTS, WEFT_CODE_FUNCTION_DEFAULTS};
 *     functions[0].plan = predict; // becomes gesture_run()
 *     functions[1].plan = train;   // becomes gesture_train()
 *     weft_code *code = weft_generate("gesture", functions, 2);
 *     weft_status status = weft_save_code(code, "firmware"); // gesture.c and gesture.h
 *     weft_code_free(code); */
#ifndef WEFT_GENERATE_H
#define WEFT_GENERATE_H

#include <weft/executor.h>

/* One function of the generated file, which does what a run of the plan does. */
typedef struct weft_code_function {
    size_t size;
    /* Its inputs must have their shapes: feed them, or call weft_feed_shape(). Its mode and options
     * apply, but not its device. */
    weft_plan *plan;
    /* What follows the model's name and an underscore. NULL: "train" for a plan in WEFT_TRAIN, and
     * "run" for any other. */
    const char *name;
    /* The function's parameters, in order. Empty: the plan's inputs, oldest first, and its outputs.
     * Inputs that the plan does not need may be listed too. An update makes no parameter. */
    weft_values inputs, outputs;
    /* One name for each value that is listed above. Either may be NULL, for the values' own. */
    const char *const *input_names, *const *output_names;
} weft_code_function;

#define WEFT_CODE_FUNCTION_DEFAULTS                                                                \
    { sizeof(weft_code_function), NULL, NULL, {NULL, 0}, {NULL, 0}, NULL, NULL }

/* The library's struct, which later versions may lengthen. */
typedef struct weft_code {
    const char *name;            /* as it was given */
    const char *header, *source; /* the terminated texts of NAME.h and NAME.c */
    /* Of constant data: frozen weights, and the first values of the others. The size of the machine
     * code depends on the compiler, and is not included. */
    uint64_t flash_bytes;
    uint64_t ram_bytes;   /* the size of the struct */
    uint64_t stack_bytes; /* the most that a call needs */
    /* For each function: the arithmetic operations of one call, where a multiply-add is two, and
     * where each loop makes its most trips. */
    const double *operations;
} weft_code;

/* Generates a function for each of `count` plans of one executor. The variables start from their
 * present values, and carried state from zeros. Variables that none of the plans writes are const.
 * The caller frees the result, which borrows nothing but the executor's allocator.
 *
 * `name` is that of the files, less their extensions. It also names the struct and the functions,
 * with an underscore for any character that C does not allow there. A name that C or C++ has taken
 * is WEFT_ERROR_ARGUMENT.
 *
 * WEFT_ERROR_UNSUPPORTED names what cannot be generated: arithmetic in f16 or bf16, a user's op
 * with no decomposition, or a shape that depends on data. WEFT_ERROR_STATE if an input has no shape
 * or a variable no value, and WEFT_ERROR_BUSY as for weft_read_variable(). */
WEFT_API weft_code *weft_generate(const char *name, const weft_code_function *functions,
                                  size_t count);
WEFT_API void weft_code_free(weft_code *code);

/* Writes NAME.c and NAME.h into a folder that exists. Each replaces any older file in one step, and
 * only after both have been written. */
WEFT_API weft_status weft_save_code(const weft_code *code, const char *folder);

#endif
