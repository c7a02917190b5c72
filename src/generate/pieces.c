/* The templates' text, which template.h describes. It is cut into pieces and indexed by the names
 * that they define. Writing a piece out replaces its type words, and first writes the pieces that
 * it mentions. One that depends on a type is written once for each, with that type after its name:
 * wf_real_sigmoid becomes wf_real_sigmoid_f32. */
#include <stdio.h>
#include <string.h>

#include "generate/generator.h"

enum { LONGEST_NAME = 63, UNKNOWN_TYPES = -1 };

typedef struct piece {
    wf_span text;
    const char *name; /* the first that it defines */
    bool is_function;
    int type_words; /* a bit for each that it uses, itself or through other pieces */
} piece;

typedef struct word {
    char text[LONGEST_NAME + 1];
} word;

/* ---- Tokens ---- */

static bool continues_word(char c) {
    return wf_is_letter_or_digit(c) || c == '_';
}

bool wf_is_word(wf_span token) {
    return continues_word(*token.begin) && !(*token.begin >= '0' && *token.begin <= '9');
}

wf_span wf_token_at(const char *at) {
    const char *end = at + (*at != '\0');
    if (at[0] == '/' && at[1] == '*') {
        end = strstr(at, "*/") + 2;
    } else if (at[0] == '/' && at[1] == '/') {
        end = strchr(at, '\n');
    } else if (*at == '"' || *at == '\'') {
        while (*end != *at)
            end += *end == '\\' ? 2 : 1;
        end++;
    } else if (continues_word(*at)) {
        const bool is_number = *at >= '0' && *at <= '9';
        while (continues_word(*end) || (is_number && *end == '.'))
            end++;
    }
    return (wf_span){at, end};
}

bool wf_spells(wf_span token, const char *text) {
    const size_t length = (size_t)(token.end - token.begin);
    return strncmp(token.begin, text, length) == 0 && text[length] == '\0';
}

static word word_of(wf_span token) {
    word copy = {{0}};
    memcpy(copy.text, token.begin, (size_t)wf_min(token.end - token.begin, LONGEST_NAME));
    return copy;
}

/* The library's headers have several spellings of `real`. */
int wf_type_word(wf_span token) {
    static const char reals[][17] = {"real", "real_scalar", "wf_real", "WF_REAL",
                                     "WF_REAL_FUNCTION"};
    for (size_t i = 0; i < WF_LENGTH(reals); i++)
        if (wf_spells(token, reals[i]))
            return WF_REAL_TYPE;
    return wf_spells(token, "integer") ? WF_INTEGER_TYPE
           : wf_spells(token, "item")  ? WF_ITEM_TYPE
                                       : WF_NONE;
}

/* ---- The index ---- */

/* Templates come before the headers in the text, so their definition of a name is the one kept. */
static void define(wf_generator *out, piece *defining, wf_span token) {
    if (strncmp(token.begin, "__", 2) == 0 || wf_name_map_get(&out->pieces, word_of(token).text))
        return;
    const char *name = wf_format(out, "%s", word_of(token).text);
    if (!defining->name) {
        defining->name = name;
        defining->is_function = *token.end == '(';
    }
    wf_remember(out, &out->pieces, name, defining);
}

/* Returns the end of the preprocessor's line, which backslashes may continue. */
static const char *read_directive(wf_generator *out, piece *current, const char *at) {
    if (strncmp(at, "#define ", 8) == 0)
        define(out, current, wf_token_at(at + 8));
    while (*at != '\n' || at[-1] == '\\')
        at = wf_token_at(at).end;
    return at;
}

/* Outside all brackets, a word is being defined if one of `( [ = ;` follows it. Inside an enum's
 * braces, it is if it follows the brace or a comma. Returns the end of the piece. */
static const char *read_piece(wf_generator *out, piece *current, const char *at) {
    int depth = 0;
    bool is_enum = false, is_value = false;
    char previous = '\0';
    while (*at && (depth > 0 || at[0] != '\n' || at[1] != '\n')) {
        const wf_span token = wf_token_at(at);
        const char next = token.end[*token.end == ' '];
        const bool is_declared = depth == 0 && !is_value && next && strchr("([=;", next);
        const bool is_enumerator = is_enum && depth == 1 && (previous == '{' || previous == ',');
        if (wf_is_word(token) && (is_declared || is_enumerator))
            define(out, current, token);
        depth += (strchr("({[", *at) != NULL) - (strchr(")}]", *at) != NULL);
        if (depth == 0) {
            is_enum = *at != ';' && (is_enum || wf_spells(token, "enum"));
            is_value = *at != ';' && (is_value || *at == '=');
        }
        if (!strchr(" \n/", *at))
            previous = *at;
        at = *at == '#' ? read_directive(out, current, at) : token.end;
    }
    return at;
}

void wf_index_pieces(wf_generator *out) {
    const char *at = wf_template_text(out);
    while (*(at += strspn(at, "\n"))) {
        piece *current = wf_generator_allocate(out, 1, sizeof *current);
        if (!current)
            return;
        *current = (piece){.text.begin = at, .type_words = UNKNOWN_TYPES};
        at = current->text.end = read_piece(out, current, at);
    }
}

wf_span wf_piece_named(wf_generator *out, const char *name) {
    const piece *found = wf_name_map_get(&out->pieces, name);
    if (!found)
        wf_refuse_step(out, "no template defines %s", name);
    return found ? found->text : (wf_span){0};
}

/* ---- Writing ---- */

static bool is_member(wf_span token) {
    return token.begin[-1] == '.' || (token.begin[-1] == '>' && token.begin[-2] == '-');
}

/* The piece that a token of `text` refers to, or NULL. A variable may have a function's name. */
static piece *piece_for(const wf_generator *out, wf_span text, wf_span token) {
    if (!wf_is_word(token) || (token.begin > text.begin + 1 && is_member(token)))
        return NULL;
    piece *found = wf_name_map_get(&out->pieces, word_of(token).text);
    return found && (!found->is_function || *token.end == '(') ? found : NULL;
}

/* What generated code has in place of words from headers that it does not include. */
static const char *replacement_for(wf_span token) {
    static const char words[][2][26] = {{"bool", "int"},
                                        {"true", "1"},
                                        {"false", "0"},
                                        {"WF_INLINE", "static inline"},
                                        {"WF_FORMULA", "static inline"},
                                        {"FLT_MIN", "1.17549435e-38f"},
                                        {"FLT_MAX", "3.40282347e+38f"},
                                        {"FLT_EPSILON", "1.19209290e-7f"},
                                        {"DBL_MIN", "2.2250738585072014e-308"},
                                        {"DBL_MAX", "1.7976931348623157e+308"},
                                        {"DBL_EPSILON", "2.2204460492503131e-16"}};
    for (size_t i = 0; i < WF_LENGTH(words); i++)
        if (wf_spells(token, words[i][0]))
            return words[i][1];
    return NULL;
}

// NOLINTNEXTLINE(misc-no-recursion): as deep as the templates' helpers call each other
static int type_words_of(const wf_generator *out, piece *p) {
    if (p->type_words != UNKNOWN_TYPES)
        return p->type_words;
    p->type_words = 0;
    for (wf_span token = wf_token_at(p->text.begin); token.begin < p->text.end;
         token = wf_token_at(token.end)) {
        piece *used = replacement_for(token) ? NULL : piece_for(out, p->text, token);
        if (wf_type_word(token) != WF_NONE)
            p->type_words |= 1 << wf_type_word(token);
        else if (used)
            p->type_words |= type_words_of(out, used);
    }
    return p->type_words;
}

static bool mentions_real(wf_span text) {
    for (wf_span token = wf_token_at(text.begin); token.begin < text.end;
         token = wf_token_at(token.end))
        if (wf_type_word(token) == WF_REAL_TYPE)
            return true;
    return false;
}

/* A name that the header has taken gets an underscore after it. */
static void print_name(wf_generator *out, wf_text *to, const char *name, int type_words,
                       const wf_types *types) {
    const size_t start = to->count;
    wf_append(out, to, name, strlen(name));
    for (int i = 0; i < WF_TYPE_WORDS; i++)
        if (type_words >> i & 1)
            wf_print(out, to, "_%s", weft_dtype_name(types->of[i]));
    if (!out->status && wf_name_map_get(&out->public_names, to->items + start))
        wf_append(out, to, "_", 1);
}

/* Prints a name that the piece defines, and writes the piece out unless that has been done. */
// NOLINTNEXTLINE(misc-no-recursion): as above
static void use_piece(wf_generator *out, wf_text *to, piece *used, const char *name,
                      const wf_types *types) {
    print_name(out, to, name, type_words_of(out, used), types);
    wf_text key = {0};
    print_name(out, &key, used->name, used->type_words, types);
    if (!out->status && !wf_name_map_get(&out->instances, wf_characters(&key))) {
        wf_remember(out, &out->instances, wf_keep_text(out, &key), used);
        wf_write_instance(out, used->text, types);
    }
    wf_release_text(out, &key);
}

/* The templates' own form of a function for f32, such as exp_f32 for exp, or NULL. */
static piece *form_for_float(const wf_generator *out, wf_span token) {
    char name[sizeof(word) + sizeof "_f32"];
    (void)snprintf(name, sizeof name, "%s_f32", word_of(token).text);
    return wf_name_map_get(&out->pieces, name);
}

static void print_type(wf_generator *out, wf_text *to, wf_span token, const wf_types *types) {
    const char *type = wf_c_type(types->of[wf_type_word(token)]);
    if (wf_spells(token, "WF_REAL"))
        wf_print(out, to, "(%s)", type);
    else
        wf_print(out, to, "%s%s", wf_spells(token, "WF_REAL_FUNCTION") ? "static inline " : "",
                 type);
}

// NOLINTNEXTLINE(misc-no-recursion): as above
void wf_write_instance(wf_generator *out, wf_span text, const wf_types *types) {
    const bool is_single = types->of[WF_REAL_TYPE] == WEFT_F32 && mentions_real(text);
    wf_text written = {0};
    for (wf_span token = wf_token_at(text.begin); token.begin < text.end && !out->status;
         token = wf_token_at(token.end)) {
        const bool calls_for_float = is_single && *token.end == '(';
        piece *own = calls_for_float ? form_for_float(out, token) : NULL;
        piece *used = piece_for(out, text, token);
        if (!wf_is_word(token))
            wf_append(out, &written, token.begin, (size_t)(token.end - token.begin));
        else if (wf_type_word(token) != WF_NONE)
            print_type(out, &written, token, types);
        else if (replacement_for(token))
            wf_print(out, &written, "%s", replacement_for(token));
        else if (own)
            use_piece(out, &written, own, own->name, types);
        else if (calls_for_float && wf_is_math_function(word_of(token).text))
            wf_print(out, &written, "%sf", word_of(token).text);
        else if (used)
            use_piece(out, &written, used, word_of(token).text, types);
        else
            print_name(out, &written, word_of(token).text, 0, types);
    }
    wf_print(out, &out->kernels, "%s\n\n", wf_characters(&written));
    wf_release_text(out, &written);
}
