/* A call of a kernel. The template
 *
 *     static void scale(const real *x, real *y, long count, real factor) {
 *
 * becomes a function that keeps only its tensors as parameters:
 *
 *     WF_KERNEL void scale_1(const float *restrict x, float *restrict y) {
 *         const long count = 64;
 *         const float factor = 0.5f;
 *
 * Steps with the same types and constants share it. Where a step works in place, one of the two
 * pointers becomes a local copy of the other, so that `restrict` still holds. */
#include <string.h>

#include "generate/generator.h"

enum { MOST_PARAMETERS = 24 };

typedef struct parameter {
    wf_span declaration, name;
    int type_word; /* or WF_NONE */
    bool is_const;
    const wf_argument *argument;
    const weft_tensor *tensor;       /* NULL unless the argument is one */
    const struct parameter *same_as; /* a writable one that has the same address, or NULL */
} parameter;

typedef struct kernel {
    wf_span comment, name, body; /* the body is what follows its opening brace */
    bool can_fail;
    parameter parameters[MOST_PARAMETERS];
    int count;
    wf_types types;
} kernel;

static int length_of(wf_span span) {
    return (int)(span.end - span.begin);
}

/* ---- Reading the template ---- */

/* Returns the comma or the parenthesis that ends it. */
static const char *read_parameter(parameter *p, const char *at) {
    at += strspn(at, " \n");
    *p = (parameter){.declaration = {at, at + strcspn(at, ",)")},
                     .type_word = WF_NONE,
                     .is_const = wf_spells(wf_token_at(at), "const")};
    for (wf_span token = wf_token_at(at); token.begin < p->declaration.end && *token.begin != '[';
         token = wf_token_at(token.end)) {
        if (wf_type_word(token) != WF_NONE)
            p->type_word = wf_type_word(token);
        if (wf_is_word(token))
            p->name = token;
    }
    return p->declaration.end;
}

static void read_kernel(kernel *k, wf_span text) {
    wf_span token = wf_token_at(text.begin);
    while (!wf_is_word(token))
        token = wf_token_at(token.end);
    k->comment = (wf_span){text.begin, token.begin};
    for (; *token.end != '('; token = wf_token_at(token.end))
        k->can_fail |= wf_spells(token, "int");
    k->name = token;
    const char *at = token.end;
    while (*at != ')' && k->count < MOST_PARAMETERS)
        at = read_parameter(&k->parameters[k->count++], at + 1);
    k->body = (wf_span){strchr(at, '{') + 1, text.end};
}

/* ---- Matching the arguments ---- */

/* An empty tensor has no place of its own, but the kernel must still find that it is present. */
static void take_argument(wf_generator *out, kernel *k, parameter *p, const wf_argument *argument) {
    p->argument = argument;
    p->tensor = argument->kind == WF_A_TENSOR ? argument->tensor : NULL;
    if (p->tensor && wf_count(&p->tensor->shape) == 0)
        p->tensor = wf_workspace(out, p->tensor->dtype, 1);
    if (!p->tensor || p->type_word == WF_NONE)
        return;
    const weft_dtype dtype = p->tensor->dtype == WEFT_BOOL ? WEFT_U8 : p->tensor->dtype;
    weft_dtype *type = &k->types.of[p->type_word];
    if (*type && *type != dtype)
        wf_refuse_step(out, "the template %.*s takes %.*s as %s, not %s", length_of(k->name),
                       k->name.begin, length_of(p->name), p->name.begin, weft_dtype_name(*type),
                       weft_dtype_name(dtype));
    *type = dtype;
}

static void find_equal_addresses(kernel *k) {
    for (const parameter *p = k->parameters; p < k->parameters + k->count; p++) {
        if (!p->tensor || p->is_const || p->same_as)
            continue;
        for (parameter *other = k->parameters; other < k->parameters + k->count; other++)
            if (other != p && other->tensor && other->tensor->data == p->tensor->data)
                other->same_as = p;
    }
}

static const parameter *source_of(const parameter *p) {
    return p->same_as ? p->same_as : p;
}

/* Whether no element that is written can be reached through two parameters. */
static bool are_apart(const kernel *k) {
    for (const parameter *p = k->parameters; p < k->parameters + k->count; p++)
        for (const parameter *other = k->parameters; other < k->parameters + k->count; other++)
            if (p->tensor && !p->is_const && other->tensor && source_of(p) != source_of(other) &&
                wf_tensors_overlap(p->tensor, other->tensor))
                return false;
    return true;
}

/* ---- Writing the function ---- */

static bool is_passed(const parameter *p) {
    return p->tensor && !p->same_as;
}

static void print_value(wf_generator *out, wf_text *to, const kernel *k, const parameter *p) {
    const wf_argument *argument = p->argument;
    const bool is_single = p->type_word == WF_NONE
                               ? wf_spells(wf_token_at(p->declaration.begin), "float")
                               : k->types.of[p->type_word] == WEFT_F32;
    if (p->same_as) {
        wf_append(out, to, p->same_as->name.begin, (size_t)length_of(p->same_as->name));
    } else if (argument->kind == WF_AN_INTEGER) {
        wf_print_integer(out, to, argument->integer);
    } else if (argument->kind == WF_A_NUMBER) {
        wf_print_number(out, to, is_single ? WEFT_F32 : WEFT_F64, argument->number);
    } else if (argument->kind == WF_A_LIST) { /* C has no empty arrays */
        for (int i = 0; i == 0 || i < argument->count; i++) {
            wf_print(out, to, i ? ", " : "{");
            wf_print_integer(out, to, i < argument->count ? argument->list[i] : 0);
        }
        wf_print(out, to, "}");
    } else {
        wf_print(out, to, "%s", argument->kind == WF_A_TEXT ? argument->text : "NULL");
    }
}

static void print_constant(wf_generator *out, wf_text *to, const kernel *k, const parameter *p) {
    const wf_argument *argument = p->argument;
    const bool is_aggregate =
        argument->kind == WF_A_LIST || (argument->kind == WF_A_TEXT && *argument->text == '{');
    wf_print(out, to, "\n    %s%s%.*s = ", is_aggregate ? "static " : "",
             p->is_const || argument->kind == WF_A_TENSOR ? "" : "const ",
             length_of(p->declaration), p->declaration.begin);
    print_value(out, to, k, p);
    wf_print(out, to, ";");
}

/* All that follows the function's name. */
static void print_function(wf_generator *out, wf_text *to, const kernel *k) {
    const char *qualifier = are_apart(k) ? "restrict " : "", *separator = "(";
    for (const parameter *p = k->parameters; p < k->parameters + k->count; p++) {
        if (!is_passed(p))
            continue;
        wf_print(out, to, "%s\n    %.*s%s%.*s", separator,
                 (int)(p->name.begin - p->declaration.begin), p->declaration.begin, qualifier,
                 length_of(p->name), p->name.begin);
        separator = ",";
    }
    wf_print(out, to, "%s)\n{", *separator == '(' ? "(void" : "");
    for (const parameter *p = k->parameters; p < k->parameters + k->count; p++)
        if (!is_passed(p))
            print_constant(out, to, k, p);
    wf_append(out, to, k->body.begin, (size_t)length_of(k->body));
}

/* The name of the function for these types and constants, which is written if it is new. */
static const char *function_for(wf_generator *out, const kernel *k) {
    wf_text key = {0}, text = {0};
    wf_print(out, &key, "%d %d %d ", k->types.of[0], k->types.of[1], k->types.of[2]);
    const size_t function_start = key.count;
    print_function(out, &key, k);
    const char *name = wf_name_map_get(&out->instances, wf_characters(&key));
    if (!name && !out->status) {
        name = wf_new_identifier(
            out, &out->identifiers,
            wf_format(out, "%.*s_%d", length_of(k->name), k->name.begin, ++out->kernel_count));
        wf_print(out, &text, "%.*sWF_KERNEL %s %s%s", length_of(k->comment), k->comment.begin,
                 k->can_fail ? "int" : "void", name, key.items + function_start);
        wf_remember(out, &out->instances, wf_keep_text(out, &key), (void *)name);
        if (!out->status)
            wf_write_instance(out, (wf_span){text.items, text.items + text.count}, &k->types);
    }
    wf_release_text(out, &key);
    wf_release_text(out, &text);
    return name ? name : "";
}

static void print_call(wf_generator *out, const kernel *k, const char *name) {
    wf_start_line(out, "%s%s(", k->can_fail ? "if (" : "", name);
    const char *separator = "";
    for (const parameter *p = k->parameters; p < k->parameters + k->count; p++) {
        if (is_passed(p)) {
            wf_print(out, &out->body, "%s", separator);
            wf_print_address(out, p->tensor);
            separator = ", ";
        }
    }
    wf_print(out, &out->body, k->can_fail ? "))\n" : ");\n");
    if (k->can_fail)
        wf_start_line(out, "    return %d;\n", out->step_number);
}

void wf_call_text(wf_generator *out, wf_span text, const wf_argument *arguments, int count) {
    if (out->status)
        return;
    kernel k = {0};
    read_kernel(&k, text);
    if (k.count != count) {
        wf_refuse_step(out, "the template %.*s takes %d arguments, not %d", length_of(k.name),
                       k.name.begin, k.count, count);
        return;
    }
    if (k.can_fail && out->entry->has_updated)
        wf_refuse_step(out, "its template can fail, but variables have changed by then");
    for (int i = 0; i < count; i++)
        take_argument(out, &k, &k.parameters[i], &arguments[i]);
    for (int i = 0; i < WF_TYPE_WORDS; i++) /* for a word that no tensor has decided */
        if (!k.types.of[i])
            k.types.of[i] = i == WF_INTEGER_TYPE ? WEFT_I64 : WEFT_F32;
    find_equal_addresses(&k);
    print_call(out, &k, function_for(out, &k));
}

void wf_call(wf_generator *out, const char *kernel_name, const wf_argument *arguments, int count) {
    wf_call_text(out, wf_piece_named(out, kernel_name), arguments, count);
}
