/* Writing C: growing texts, literals, and names that came from a model. */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "generate/generator.h"

/* C99 promises that 63 characters of a name count, which leaves room for a prefix and a number. */
enum { LONGEST_IDENTIFIER = 48 };

/* Makes room for `count` more characters and the terminator. */
static bool make_room(wf_generator *out, wf_text *text, size_t count) {
    enum { LEAST_BYTES = 1024 }; /* so that most texts never move */
    const size_t needed = text->count + count + 1;
    return !out->status &&
           wf_goes_on(out, wf_reserve(out->region.allocator, &text->items, &text->capacity,
                                      needed < LEAST_BYTES ? LEAST_BYTES : needed, 1));
}

void wf_append(wf_generator *out, wf_text *text, const char *characters, size_t count) {
    if (!make_room(out, text, count))
        return;
    memcpy(text->items + text->count, characters, count);
    text->count += count;
    text->items[text->count] = '\0';
}

void wf_print_list(wf_generator *out, wf_text *text, const char *format, va_list arguments) {
    char usual[256];
    va_list again;
    va_copy(again, arguments);
    const size_t length = (size_t)wf_max(vsnprintf(usual, sizeof usual, format, arguments), 0);
    if (length < sizeof usual)
        wf_append(out, text, usual, length);
    else if (make_room(out, text, length))
        text->count += (size_t)vsnprintf(text->items + text->count, length + 1, format, again);
    va_end(again);
}

void wf_print(wf_generator *out, wf_text *text, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    wf_print_list(out, text, format, arguments);
    va_end(arguments);
}

void wf_release_text(wf_generator *out, wf_text *text) {
    wf_release(out->region.allocator, text->items);
    *text = (wf_text){0};
}

const char *wf_keep_text(wf_generator *out, wf_text *text) {
    char *kept = wf_generator_allocate(out, text->count + 1, 1);
    if (kept)
        memcpy(kept, wf_characters(text), text->count);
    wf_release_text(out, text);
    return kept ? kept : "";
}

const char *wf_format(wf_generator *out, const char *format, ...) {
    va_list arguments, again;
    va_start(arguments, format);
    va_copy(again, arguments);
    const size_t bytes = (size_t)wf_max(vsnprintf(NULL, 0, format, arguments), 0) + 1;
    char *text = wf_generator_allocate(out, bytes, 1);
    if (text)
        (void)vsnprintf(text, bytes, format, again);
    va_end(again);
    va_end(arguments);
    return text ? text : "";
}

/* ---- Names ---- */

/* Two question marks may start a trigraph, and an asterisk beside a slash opens or ends a comment.
 * An octal escape has at most three digits, so a digit may follow it. */
const char *wf_escaped(wf_generator *out, const char *text) {
    wf_text escaped = {0};
    for (const unsigned char *at = (const unsigned char *)text; *at; at++) {
        if (*at == '"')
            wf_append(out, &escaped, "\\\"", 2);
        else if (*at < ' ' || *at > '~' || strchr("\\?*", *at))
            wf_print(out, &escaped, "\\%03o", *at);
        else
            wf_append(out, &escaped, (const char *)at, 1);
    }
    return wf_keep_text(out, &escaped);
}

static bool is_upper_case(char c) {
    return c >= 'A' && c <= 'Z';
}

static bool is_digit(char c) {
    return c >= '0' && c <= '9';
}

bool wf_is_letter_or_digit(char c) {
    return (c >= 'a' && c <= 'z') || is_upper_case(c) || is_digit(c);
}

/* C and C++ reserve names that start with an underscore, or have two in a row. */
const char *wf_as_identifier(wf_generator *out, const char *text, bool keeps_case) {
    char word[LONGEST_IDENTIFIER + 1];
    size_t length = 0;
    for (; *text && length < LONGEST_IDENTIFIER; text++) {
        if (wf_is_letter_or_digit(*text))
            word[length++] =
                (char)(is_upper_case(*text) && !keeps_case ? *text - 'A' + 'a' : *text);
        else if (length > 0 && word[length - 1] != '_')
            word[length++] = '_';
    }
    length -= length > 0 && word[length - 1] == '_';
    word[length] = '\0';
    return wf_format(out, "%s%s", length == 0 ? "unnamed" : is_digit(*word) ? "n" : "", word);
}

const char *wf_upper_case(wf_generator *out, const char *word) {
    char *upper = wf_generator_allocate(out, strlen(word) + 1, 1);
    for (size_t i = 0; upper && word[i]; i++)
        upper[i] = (char)(word[i] >= 'a' && word[i] <= 'z' ? word[i] - 'a' + 'A' : word[i]);
    return upper ? upper : "";
}

/* Each word of the list has a space on both sides. */
static bool is_among(const char *list, const char *word) {
    const size_t length = strlen(word);
    for (const char *at = list; length && (at = strstr(at, word)); at++)
        if (at[-1] == ' ' && at[length] == ' ')
            return true;
    return false;
}

bool wf_is_math_function(const char *word) {
    return is_among(" acos acosh asin asinh atan atan2 atanh cbrt ceil copysign cos cosh erf erfc"
                    " exp exp2 expm1 fabs fdim floor fma fmax fmin fmod frexp hypot ilogb ldexp"
                    " lgamma llrint llround log log10 log1p log2 logb lrint lround modf nan"
                    " nearbyint nextafter pow remainder rint round scalbn sin sinh sqrt tan tanh"
                    " tgamma trunc ",
                    word);
}

/* After the keywords come macros of common compilers and systems, and the functions that a public
 * function calls. */
bool wf_is_reserved_word(const char *word) {
    const size_t length = strlen(word);
    return (length > 2 && strcmp(word + length - 2, "_t") == 0) ||
           is_among(" alignas alignof and and_eq asm auto bitand bitor bool break case catch char"
                    " class co_await co_return co_yield compl concept const const_cast consteval"
                    " constexpr constinit continue decltype default delete do double dynamic_cast"
                    " else enum explicit export extern false float for friend goto if inline int"
                    " long mutable namespace new noexcept not not_eq nullptr operator or or_eq"
                    " private protected public register reinterpret_cast requires restrict return"
                    " short signed sizeof static static_assert static_cast struct switch template"
                    " this thread_local throw true try typedef typeid typename typeof"
                    " typeof_unqual union unsigned using virtual void volatile while xor xor_eq"
                    " cdecl complex errno far i386 imaginary interface linux math_errhandling mips"
                    " near noreturn pascal pixel signgam small sparc stderr stdin stdout sun unix"
                    " vector memcpy memset ",
                    word);
}

/* The map holds, for each identifier, the last number that was tried after it. So many equal names
 * take no longer than different ones. */
const char *wf_new_identifier(wf_generator *out, wf_name_map *taken, const char *text) {
    const char *stem = wf_as_identifier(out, text, false);
    if (wf_is_reserved_word(stem))
        stem = wf_format(out, "%s_value", stem);
    const char *name = stem;
    int64_t *last = wf_name_map_get(taken, stem);
    while (last && !out->status && wf_name_map_get(taken, name))
        name = wf_format(out, "%s_%" PRId64, stem, ++*last + 1);
    wf_take_identifier(out, taken, name);
    return name;
}

void wf_take_identifier(wf_generator *out, wf_name_map *taken, const char *name) {
    if (!wf_name_map_get(taken, name))
        wf_remember(out, taken, name, wf_generator_allocate(out, 1, sizeof(int64_t)));
}

/* ---- Literals ---- */

const char *wf_c_type(weft_dtype dtype) {
    return dtype == WEFT_F32   ? "float"
           : dtype == WEFT_F64 ? "double"
           : dtype == WEFT_I64 ? "int64_t"
           : dtype == WEFT_I32 ? "int32_t"
           : dtype == WEFT_I8  ? "int8_t"
                               : "uint8_t";
}

static void print_digits(wf_generator *out, wf_text *text, weft_dtype dtype, double number,
                         int digits) {
    if (!isfinite(number)) {
        wf_print(out, text, "%s",
                 isnan(number) ? "NAN"
                 : number > 0  ? "INFINITY"
                               : "WF_MINUS_INFINITY");
        return;
    }
    char literal[40];
    size_t length = (size_t)snprintf(literal, sizeof literal - 3, "%.*g", digits, number);
    if (!strpbrk(literal, ".e")) {
        literal[length++] = '.';
        literal[length++] = '0';
    }
    if (dtype == WEFT_F32)
        literal[length++] = 'f';
    wf_append(out, text, literal, length);
}

/* With few digits, if they give the same number back. */
void wf_print_number(wf_generator *out, wf_text *text, weft_dtype dtype, double number) {
    const bool is_single = dtype == WEFT_F32;
    const double exact = is_single ? (float)number : number;
    char brief[32];
    (void)snprintf(brief, sizeof brief, "%.6g", exact);
    const bool is_enough = (is_single ? strtof(brief, NULL) : strtod(brief, NULL)) == exact;
    print_digits(out, text, dtype, exact, is_enough ? 6 : is_single ? 9 : 17);
}

void wf_print_integer(wf_generator *out, wf_text *text, int64_t integer) {
    if (integer == INT64_MIN)
        wf_print(out, text, "INT64_MIN");
    else
        wf_print(out, text, "%" PRId64, integer);
}

void wf_print_element(wf_generator *out, wf_text *text, const void *elements, weft_dtype dtype,
                      int64_t index) {
    if (wf_is_float(dtype))
        print_digits(out, text, dtype, wf_load_double(elements, dtype, index),
                     dtype == WEFT_F32 ? 9 : 17);
    else
        wf_print_integer(out, text, wf_load_integer(elements, dtype, index));
}
