/* Forms: ONNX nodes written as text, which takes far less room than the calls that would build
 * them. This is softplus, where the statements are parted by semicolons:
 *
 *     x=Exp(a); Log(Add(x, 1))
 *
 *     a to z            a slot. The first nine start as the node's inputs, or NULL if absent
 *     Op<k=v, ...>(..)  a node. A v is an integer, a real, a 'text', a [list] or a $name
 *     1, -0.5           a scalar of the type e->dtype
 *     #1                an i64 scalar
 *     [1, $axes]        an i64 vector
 *     $name             the node's attribute. As an operand it must be a real, and is a scalar
 *     @x, @x{1,3}       the lengths of x, or of its axes from 1 to before 3. @x{1} is @x{1,2}
 *     x:b               a cast to bool. The others are :l (i64), :f (f32), :d (f64), :t (e->dtype)
 *
 * Forms are the library's own text, so the parser checks nothing. */
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/require.h"
#include "onnx/export/encode.h"

enum { LONGEST_FORM = 1024, LONGEST_WORD = 32, MOST_ITEMS = 32, MOST_OPERANDS = 8 };

typedef struct parser {
    wf_exporter *e;
    const char *at;
} parser;

static const weft_attribute *field_named(const wf_exporter *e, const char *name) {
    const weft_attribute *field = e->node->op->attributes;
    while (strcmp(field->name, name) != 0)
        field++;
    return field;
}

static const void *attribute_named(const wf_exporter *e, const char *name) {
    return (const char *)e->node->attributes + field_named(e, name)->offset;
}

int64_t wf_integer_attribute(const wf_exporter *e, const char *name) {
    return *(const int64_t *)attribute_named(e, name);
}

double wf_real_attribute(const wf_exporter *e, const char *name) {
    return *(const double *)attribute_named(e, name);
}

const weft_ints *wf_list_attribute(const wf_exporter *e, const char *name) {
    return attribute_named(e, name);
}

const char *wf_list(wf_exporter *e, const int64_t *items, int64_t count) {
    enum { ITEM_BYTES = 22 };
    char *text = wf_export_allocate(e, (size_t)count + 1, ITEM_BYTES), *end = text;
    for (int64_t i = 0; text && i < count; i++)
        end += snprintf(end, ITEM_BYTES, "%" PRId64 ",", items[i]);
    return text ? text : "";
}

/* ---- Words and numbers. Commas count as spaces. ---- */

static bool take(parser *p, char mark) {
    p->at += strspn(p->at, " ,");
    if (*p->at != mark)
        return false;
    p->at++;
    return true;
}

static const char *read_word(parser *p, char word[LONGEST_WORD]) {
    const size_t length = strcspn(p->at, "<>()[]{}=,;:' ");
    WF_REQUIRE(length > 0 && length < LONGEST_WORD);
    memcpy(word, p->at, length);
    word[length] = '\0';
    p->at += length;
    return word;
}

static uint64_t read_digits(parser *p, uint64_t number) {
    while (*p->at >= '0' && *p->at <= '9')
        number = 10 * number + (uint64_t)(*p->at++ - '0');
    return number;
}

static int64_t read_integer(parser *p) {
    char word[LONGEST_WORD];
    if (take(p, '$'))
        return wf_integer_attribute(p->e, read_word(p, word));
    return (int64_t)(take(p, '-') ? 0 - read_digits(p, 0) : read_digits(p, 0));
}

/* strtod() would follow the locale. */
static double read_real(parser *p) {
    char word[LONGEST_WORD];
    if (take(p, '$'))
        return wf_real_attribute(p->e, read_word(p, word));
    double divisor = take(p, '-') ? -1 : 1;
    uint64_t digits = read_digits(p, 0);
    if (*p->at == '.') {
        const char *first = ++p->at;
        for (digits = read_digits(p, digits); first < p->at; first++)
            divisor *= 10;
    }
    return (double)digits / divisor;
}

/* The type of the number or the attribute that comes next. */
static weft_attribute_type type_ahead(parser p) {
    char word[LONGEST_WORD];
    if (take(&p, '$'))
        return field_named(p.e, read_word(&p, word))->type;
    return strchr(read_word(&p, word), '.') ? WEFT_ATTRIBUTE_FLOAT : WEFT_ATTRIBUTE_INT;
}

/* Reads up to the closing bracket, and returns the count. */
static int64_t read_list(parser *p, int64_t items[MOST_ITEMS]) {
    int64_t count = 0;
    char word[LONGEST_WORD];
    while (!take(p, ']')) {
        if (type_ahead(*p) == WEFT_ATTRIBUTE_INTS && take(p, '$')) {
            const weft_ints *list = wf_list_attribute(p->e, read_word(p, word));
            for (int64_t i = 0; i < list->count; i++)
                items[count++] = list->items[i];
        } else {
            items[count++] = read_integer(p);
        }
    }
    return count;
}

/* ---- Expressions ---- */

static void read_attribute(parser *p) {
    wf_exporter *e = p->e;
    const size_t start = e->scratch.count;
    char name[LONGEST_WORD], text[LONGEST_WORD];
    wf_attribute_field holder = WF_HOLDS_INTEGER;
    read_word(p, name);
    take(p, '=');
    if (take(p, '[')) {
        int64_t items[MOST_ITEMS];
        holder = WF_HOLDS_INTEGERS;
        for (int64_t i = 0, count = read_list(p, items); i < count; i++)
            wf_encode_integer(e, &e->scratch, WF_HOLDS_INTEGERS, items[i]);
    } else if (take(p, '\'')) {
        holder = WF_HOLDS_TEXT;
        wf_encode_raw(e, &e->scratch, text, strlen(read_word(p, text)));
        take(p, '\'');
    } else if (type_ahead(*p) == WEFT_ATTRIBUTE_FLOAT) {
        holder = WF_HOLDS_REAL;
        wf_encode_real(e, &e->scratch, WF_HOLDS_REAL, (float)read_real(p));
    } else {
        wf_encode_integer(e, &e->scratch, WF_HOLDS_INTEGER, read_integer(p));
    }
    wf_enclose_attribute(e, &e->scratch, start, name, holder);
}

static weft_dtype result_type(const char *op, wf_draft_value *const *operands) {
    static const char *const tests[] = {"Equal", "Less", "Greater", "Is"};
    for (size_t i = 0; i < WF_LENGTH(tests); i++)
        if (strncmp(op, tests[i], strlen(tests[i])) == 0)
            return WEFT_BOOL;
    const wf_draft_value *model = operands[strcmp(op, "Where") == 0];
    /* NonZero and NonMaxSuppression give positions too. */
    const bool gives_positions = strcmp(op, "ArgMax") == 0 || strncmp(op, "Non", 3) == 0;
    return model && !gives_positions ? model->dtype : WEFT_I64;
}

static wf_draft_value *read_value(parser *p);

/* The attributes are read last, because the operands use e->scratch too. */
static wf_draft_value *read_node(parser *p) {
    char spare[LONGEST_WORD], *kept = wf_export_allocate(p->e, LONGEST_WORD, 1);
    const char *op = read_word(p, kept ? kept : spare);
    parser attributes = *p;
    p->at = strchr(p->at, '(') + 1;
    wf_draft_value *operands[MOST_OPERANDS] = {0};
    size_t count = 0;
    while (!take(p, ')'))
        operands[count++] = read_value(p);
    if (take(&attributes, '<'))
        while (!take(&attributes, '>'))
            read_attribute(&attributes);
    return wf_draft_op(p->e, kept, operands, count, result_type(op, operands));
}

static wf_draft_value *read_lengths(parser *p) {
    wf_draft_value *x = WF_SLOT(p->e, *p->at++);
    const int64_t rank = x ? x->shape.rank : 0;
    int64_t begin = 0, end = rank;
    if (take(p, '{')) {
        begin = read_integer(p);
        begin += begin < 0 ? rank : 0;
        end = begin + 1;
        while (!take(p, '}'))
            end = read_integer(p);
    }
    return wf_draft_lengths(p->e, x, begin, end);
}

static wf_draft_value *read_term(parser *p) {
    int64_t items[MOST_ITEMS];
    if (take(p, '@'))
        return read_lengths(p);
    if (take(p, '['))
        return wf_draft_integers(p->e, items, read_list(p, items));
    if (take(p, '#')) {
        items[0] = read_integer(p);
        return wf_draft_constant(p->e, &(weft_tensor){.data = items, .dtype = WEFT_I64});
    }
    if (*p->at >= 'a' && *p->at <= 'z')
        return WF_SLOT(p->e, *p->at++);
    if (*p->at >= 'A' && *p->at <= 'Z')
        return read_node(p);
    return wf_draft_scalar(p->e, p->e->dtype, read_real(p));
}

static wf_draft_value *read_value(parser *p) {
    static const char letters[] = "blfdt";
    const weft_dtype types[] = {WEFT_BOOL, WEFT_I64, WEFT_F32, WEFT_F64, p->e->dtype};
    wf_draft_value *value = read_term(p);
    while (take(p, ':'))
        value = wf_draft_cast(p->e, value, types[strchr(letters, *p->at++) - letters]);
    return value;
}

wf_draft_value *wf_form(wf_exporter *e, const char *format, ...) {
    char text[LONGEST_FORM];
    va_list arguments;
    va_start(arguments, format);
    const int length = vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    if (length >= LONGEST_FORM && !e->status)
        e->status = wf_fail(WEFT_ERROR_UNSUPPORTED, "the attributes of %s are too large to export",
                            e->node->op->name);
    parser p = {e, text};
    wf_draft_value *value = NULL;
    while (!e->status && !take(&p, '\0')) {
        wf_draft_value **slot = p.at[1] == '=' ? &WF_SLOT(e, p.at[0]) : NULL;
        p.at += slot ? 2 : 0;
        value = read_value(&p);
        if (slot)
            *slot = value;
        take(&p, ';');
    }
    return e->status ? NULL : value;
}
