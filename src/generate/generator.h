/* The C generator's own state. A plan is compiled again for a device whose kernels are the
 * templates of template.h, and each step of that program is then written as a call.
 *
 *     generate.c    the public calls
 *     save.c        writing the two files
 *     compile.c     that device, and compiling for it
 *     values.c      a program's constants are computed, and its other values placed
 *     storage.c     where each tensor lives in the generated code
 *     steps.c       the bodies of the public functions, with their loops
 *     calls.c       a kernel with its constant arguments filled in
 *     pieces.c      the templates' text, and writing out what a model needs of it
 *     header.c, source.c   the two files
 *     text.c        numbers, names and identifiers as C
 *
 * Invariants:
 *
 * 1. The first failure is kept in `status`. After it no function here does any work or sets another
 *    error, and those that return text or a tensor return a harmless one.
 * 2. Text from a model reaches the files only through wf_escaped() or wf_new_identifier().
 * 3. The text depends on no address, clock, locale or processor.
 * 4. Memory in the generated code only ever holds elements of one type. So there is an arena for
 *    each type, and nothing is cast. */
#ifndef WF_GENERATE_GENERATOR_H
#define WF_GENERATE_GENERATOR_H

#include <weft/generate.h>

#include "exec/program.h"
#include "generate/template.h"

enum {
    WF_STACK_BYTES = 4096, /* that a generated function needs at most */
    WF_ARENA_TYPES = 6,    /* f64, i64, f32, i32, i8, and u8 with bool */
    WF_VECTOR_BYTES = 32   /* arrays start at multiples of this where that costs little */
};

/* Terminated, unless it is still empty. */
typedef WF_LIST(char) wf_text;

typedef enum wf_storage_kind {
    WF_IN_CALLER, /* a parameter of the function */
    WF_IN_FLASH,  /* a const array */
    WF_IN_STRUCT, /* a member of its own */
    WF_IN_ARENA,
    WF_IN_ROW /* a part of another storage, which moves as a loop counts */
} wf_storage_kind;

/* An array of the generated code. A tensor's made-up address tells which one it lies in. */
typedef struct wf_storage {
    wf_storage_kind kind;
    weft_tensor tensor;   /* dense, at the made-up address */
    const void *elements; /* on the host: those in flash, or a member's first ones. NULL: zeros */
    float *scales;        /* of each element, if it is dequantised: see quantize/bytes.h */
    const char *label;    /* the model's name for it, or NULL */
    const char *name;     /* in C. One in flash has none until it is used */
    size_t offset;        /* in bytes, in the struct or its arena */

    bool is_used;               /* some function has its address */
    weft_role role;             /* of a variable */
    bool is_arena;              /* a member that holds a whole arena */
    bool is_carried;            /* a member that holds state between runs */
    bool is_learning_rate;      /* a member that NAME_set_learning_rate() sets */
    struct wf_storage *same_as; /* an equal array in flash, which stands for this one */
    wf_buffer buffer;           /* when a part of the arena is in use */

    /* A row's element 0 is at `origin` and `motion`, which is C such as " + row * 64". */
    const void *origin;
    const char *motion;
} wf_storage;

/* Whether a member is in the table of variables. Saved statistics are not, since they are those of
 * one batch. A checkpoint of the library's leaves them out too. */
static inline bool wf_is_listed(const wf_storage *member) {
    return member->role && member->role != WEFT_STATISTICS;
}

typedef WF_LIST(wf_storage *) wf_storages;

/* A place in a function's body that gets an address once the arena has been packed. */
typedef struct wf_gap {
    size_t position;
    const void *address;
} wf_gap;

typedef struct wf_parameter {
    const weft_value *value; /* the user's */
    const char *label, *name;
    weft_shape shape;
    bool is_output;
    const wf_storage *storage; /* of an input that the plan needs */
} wf_parameter;

/* One public function. */
typedef struct wf_entry {
    const weft_plan *plan; /* the user's */
    const char *name;
    wf_parameter *parameters;
    size_t parameter_count;
    wf_name_map inputs; /* their parameters, by the values' own names */
    wf_program *program;
    bool needs_statistics; /* it reads saved statistics that only another function gives */
    bool saves_statistics, uses_model;
    bool has_updated; /* an optimizer's step has begun in the body so far */
    double operations;
    struct wf_early_updates *early; /* or NULL: see optimizer/early.c */
} wf_entry;

/* What a loop is called in C. `trips` is a number or a variable. */
typedef struct wf_counter {
    const char *row, *trips;
    const char *trips_variable, *first_variable;
} wf_counter;

struct wf_generator {
    weft_status status;
    weft_executor *executor; /* the user's */
    weft_executor *compiler; /* whose device has the templates as its kernels */
    wf_device_functions device_functions;
    wf_region region;
    weft_tensor nothing; /* what is returned for a tensor after a failure */

    const char *file_name, *name, *macro_prefix;
    wf_entry *entries;
    size_t entry_count;
    bool trains; /* some function writes a parameter */

    wf_name_map identifiers;  /* all that are taken */
    wf_name_map public_names; /* those of the header, which the templates' own must avoid */
    wf_name_map pieces;       /* by each name that they define */
    wf_name_map instances;    /* of pieces and kernels that have been written */
    wf_name_map written;      /* the names of the variables that some function writes */
    wf_name_map variables;    /* their storage, by shape and name */
    wf_name_map tables; /* storage in flash, by its elements' hash or by what it was made from */

    wf_storages storages; /* in the order of their addresses */
    wf_storages members;  /* of the struct, in their order there */
    uintptr_t next_address;
    wf_storage *arenas[WF_ARENA_TYPES], *has_statistics;
    uint64_t flash_bytes, ram_bytes;
    size_t padding_bytes; /* at the end of the struct */

    wf_text kernels, functions;
    int kernel_count;

    /* The function that is being written. */
    wf_entry *entry;
    wf_text body;
    WF_LIST(wf_gap) gaps;
    const wf_node *node; /* of the step that is being written, or NULL */
    int32_t step, step_number;
    int indent;
    wf_counter counters[WF_MAX_LOOP_DEPTH + 1]; /* by the loop's depth */
    const char *batch_counters[WEFT_MAX_RANK];
};

/* Keeps `status` if it is the first failure. True if there has been none. */
bool wf_goes_on(wf_generator *out, weft_status status);

#define WF_ADD(out, list, item)                                                                    \
    (!(out)->status && wf_goes_on((out), WF_APPEND((out)->region.allocator, (list), (item))))

/* The map borrows the name. */
void wf_remember(wf_generator *out, wf_name_map *map, const char *name, void *item);

/* ---- text.c ---- */

void wf_append(wf_generator *out, wf_text *text, const char *characters, size_t count);
void wf_print(wf_generator *out, wf_text *text, const char *format, ...) WF_PRINTF(3);
void wf_print_list(wf_generator *out, wf_text *text, const char *format, va_list arguments);
void wf_release_text(wf_generator *out, wf_text *text);

static inline const char *wf_characters(const wf_text *text) {
    return text->items ? text->items : "";
}

/* These texts last as long as the generator. The first call releases its argument. */
const char *wf_keep_text(wf_generator *out, wf_text *text);
const char *wf_format(wf_generator *out, const char *format, ...) WF_PRINTF(2);

/* The same text inside a string literal. It is also safe inside a comment. */
const char *wf_escaped(wf_generator *out, const char *text);

/* `text` with an underscore for each run of characters that an identifier cannot have. */
const char *wf_as_identifier(wf_generator *out, const char *text, bool keeps_case);
const char *wf_upper_case(wf_generator *out, const char *word);

/* Whether C, C++ or the headers that the generated code includes may have taken the word. */
bool wf_is_reserved_word(const char *word);

/* Whether it is a function of <math.h> that has a form for float. */
bool wf_is_math_function(const char *word);

/* An identifier like `text` that `taken` does not have yet, and now has. */
const char *wf_new_identifier(wf_generator *out, wf_name_map *taken, const char *text);
void wf_take_identifier(wf_generator *out, wf_name_map *taken, const char *name);

/* Of ASCII, whatever the locale. */
bool wf_is_letter_or_digit(char c);

const char *wf_c_type(weft_dtype dtype);

/* Literals that keep every bit, except those of a NaN. */
void wf_print_number(wf_generator *out, wf_text *text, weft_dtype dtype, double number);
void wf_print_integer(wf_generator *out, wf_text *text, int64_t integer);
void wf_print_element(wf_generator *out, wf_text *text, const void *elements, weft_dtype dtype,
                      int64_t index);

/* ---- storage.c ---- */

/* NULL after a failure. */
wf_storage *wf_add_storage(wf_generator *out, wf_storage_kind kind, weft_dtype dtype,
                           weft_shape shape, const char *label);
wf_storage *wf_storage_at(const wf_generator *out, const void *address);

/* `row` as it lies when it has moved on by `stride` elements for each count of `counter`. */
const weft_tensor *wf_moving(wf_generator *out, const weft_tensor *row, const char *counter,
                             int64_t stride);

/* Adds the address of a tensor's first element to the body. */
void wf_print_address(wf_generator *out, const weft_tensor *tensor);

/* Gives the entry's buffers their places in the arenas, and moves its body to `to`. */
void wf_finish_body(wf_generator *out, size_t first_storage, wf_text *to);

/* Fills `members` and `ram_bytes`, once every function has been written. */
void wf_lay_out_struct(wf_generator *out);

/* ---- compile.c ---- */

const wf_template *wf_template_of(const wf_node *node);
bool wf_has_plan_in(const wf_generator *out, weft_mode mode);
void wf_compile_entries(wf_generator *out);

/* ---- values.c ---- */

/* Computes the entry's constants, and gives every value a made-up address. */
void wf_place_entry(wf_generator *out, wf_entry *entry);

/* ---- optimizer/early.c. The first two come before and after the buffers are planned. ---- */

void wf_find_early_updates(wf_generator *out);
void wf_keep_early_gradients(const wf_generator *out);

/* Writes those that follow the present step. */
void wf_write_early_updates(wf_generator *out);

/* ---- steps.c ---- */

void wf_write_entry(wf_generator *out, wf_entry *entry);

/* Starts a line of the body at the present indent. */
void wf_start_line(wf_generator *out, const char *format, ...) WF_PRINTF(2);

/* Ends a block that a line has opened with a brace and `indent++`. */
void wf_close_block(wf_generator *out);

/* ---- pieces.c and calls.c ---- */

/* The types that `real`, `integer` and `item` stand for, in that order. */
enum { WF_REAL_TYPE, WF_INTEGER_TYPE, WF_ITEM_TYPE, WF_TYPE_WORDS };
typedef struct wf_types {
    weft_dtype of[WF_TYPE_WORDS];
} wf_types;

typedef struct wf_span {
    const char *begin, *end;
} wf_span;

/* The token that starts here: a word, a number, a comment, a literal or one other character. */
wf_span wf_token_at(const char *at);
bool wf_is_word(wf_span token);
bool wf_spells(wf_span token, const char *word);

/* WF_REAL_TYPE and so on, or WF_NONE. */
int wf_type_word(wf_span token);

void wf_index_pieces(wf_generator *out);

/* The piece that defines the name. It fails if there is none. */
wf_span wf_piece_named(wf_generator *out, const char *name);

/* Adds text to `kernels` with its types filled in, after the pieces that it needs. */
void wf_write_instance(wf_generator *out, wf_span text, const wf_types *types);

/* wf_call() of a kernel whose text the caller has made. */
void wf_call_text(wf_generator *out, wf_span text, const wf_argument *arguments, int count);

/* ---- embedded.c, which the build fills ---- */

extern const wf_template *const wf_template_lists[]; /* ends with NULL */

/* The text of every kernel, which lasts as long as the generator. Empty after a failure. */
const char *wf_template_text(wf_generator *out);

/* ---- header.c and source.c ---- */

void wf_print_signature(wf_generator *out, wf_text *text, const wf_entry *entry,
                        const char *qualifier);
void wf_write_header(wf_generator *out, wf_text *text);
void wf_write_source(wf_generator *out, wf_text *text);

/* Which of the optional public functions the model has. */
typedef struct wf_extras {
    size_t variables;
    bool carries_state, has_learning_rate;
} wf_extras;

wf_extras wf_extras_of(const wf_generator *out);

#endif
