/* Making a tokenizer's tables from tokenizer.json, or from the older vocab.json and merges.txt.
 * Those spell a token with one printable character for each of its bytes. */
#include "text/tokenizer_read.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/options.h"

#define ASCII_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
enum { SPELLING_CODES = 256 + 68 };
enum { MAX_MERGES = WF_MAX_JSON_VALUES };

/* Printable Latin-1 bytes stand for themselves, and the others take the codes from 256 on. */
static void list_spellings(int byte_of[SPELLING_CODES]) {
    int next_code = 256;
    for (int byte = 0; byte < 256; byte++) {
        const bool printable = (byte > ' ' && byte < 0x7f) || (byte > 0xa0 && byte != 0xad);
        byte_of[byte] = -1;
        byte_of[printable ? byte : next_code++] = byte;
    }
}

static weft_status find_text(const wf_tokenizer_reader *r, const json_t *number,
                             const char *spelling, wf_token_text **text) {
    const json_int_t token = json_integer_value(number);
    if (!json_is_integer(number) || token < 0 || token >= r->tokenizer->token_count)
        return wf_fail(WEFT_ERROR_FORMAT, "the token \"%s\" has a bad number", spelling);
    *text = &r->tokenizer->texts[token];
    return WEFT_OK;
}

static weft_status set_text(const wf_tokenizer_reader *r, wf_token_text *text,
                            const char *spelling) {
    const size_t size = strlen(spelling);
    char *kept = wf_region_allocate(&r->tokenizer->region, size + 1, 1);
    if (!kept)
        return WEFT_ERROR_MEMORY;
    *text = (wf_token_text){memcpy(kept, spelling, size + 1), size};
    return WEFT_OK;
}

static weft_status refuse_shared_number(const char *spelling) {
    return wf_fail(WEFT_ERROR_FORMAT, "the token \"%s\" has the number of another", spelling);
}

/* Turns a spelling into its bytes, in place. Text that is no spelling of bytes, as a special
 * token's may be, stays as it is. */
static bool unspell(const int byte_of[SPELLING_CODES], const char *spelling, wf_token_text *text) {
    char *bytes = (char *)text->bytes;
    size_t count = 0;
    for (const unsigned char *at = (const unsigned char *)spelling; *at; at += *at < 0x80 ? 1 : 2) {
        /* The UTF-8 is valid. A character of more than two bytes gives too large a code. */
        const int code = *at < 0x80 ? *at : (*at - 0xc0) * 64 + (at[1] - 0x80);
        if (code >= SPELLING_CODES || byte_of[code] < 0) {
            memcpy(bytes, spelling, text->size);
            return false;
        }
        bytes[count++] = (char)byte_of[code];
    }
    text->size = count;
    return true;
}

static weft_status read_vocabulary(wf_tokenizer_reader *r, size_t added_count) {
    added_count += json_object_size(r->listed_tokens) + json_object_size(r->described_tokens);
    weft_tokenizer *tokenizer = r->tokenizer;
    const size_t most = json_object_size(r->vocabulary) + added_count;
    if (json_object_size(r->vocabulary) == 0)
        return wf_fail(WEFT_ERROR_FORMAT, "it has no vocabulary of spellings and their numbers");
    tokenizer->token_count = (int64_t)most;
    tokenizer->texts = wf_region_allocate(&tokenizer->region, most, sizeof *tokenizer->texts);
    tokenizer->added =
        wf_region_allocate(&tokenizer->region, added_count, sizeof *tokenizer->added);
    r->is_added = wf_region_allocate(&r->scratch, most, sizeof *r->is_added);
    if (!tokenizer->texts || !tokenizer->added || !r->is_added)
        return WEFT_ERROR_MEMORY;
    int byte_of[SPELLING_CODES];
    list_spellings(byte_of);
    memset(tokenizer->byte_tokens, WF_NO_TOKEN, sizeof tokenizer->byte_tokens);
    const char *spelling;
    json_t *number;
    json_object_foreach((json_t *)r->vocabulary, spelling, number) {
        wf_token_text *text = NULL;
        WF_TRY(find_text(r, number, spelling, &text));
        WF_TRY(text->bytes ? refuse_shared_number(spelling) : set_text(r, text, spelling));
        if (unspell(byte_of, spelling, text) && text->size == 1)
            tokenizer->byte_tokens[(unsigned char)text->bytes[0]] =
                (int32_t)json_integer_value(number);
    }
    return WEFT_OK;
}

/* An added token may share its number with a token of the vocabulary if it has that token's text,
 * or its spelling. In the second case the spelling was plain text all along. A token of one byte is
 * never replaced, because words start from those. */
static bool may_replace(const wf_tokenizer_reader *r, const wf_token_text *old, const char *content,
                        const json_t *number) {
    if (old->size == strlen(content) && memcmp(old->bytes, content, old->size) == 0)
        return true;
    return old->size > 1 && json_equal(json_object_get(r->vocabulary, content), number);
}

/* Of several files that have a token, the first to be read says how it is matched. */
static weft_status add_token(const wf_tokenizer_reader *r, wf_added_token token,
                             const json_t *number, bool is_special) {
    const char *content = token.text;
    wf_token_text *text = NULL;
    if (strlen(content) > WF_MAX_ADDED_TOKEN_BYTES)
        return wf_fail(WEFT_ERROR_UNSUPPORTED, "an added token has %zu bytes; the limit is %d",
                       strlen(content), WF_MAX_ADDED_TOKEN_BYTES);
    WF_TRY(find_text(r, number, content, &text));
    if (text->bytes && !may_replace(r, text, content, number))
        return refuse_shared_number(content);
    token.token = (int32_t)json_integer_value(number);
    if (r->is_added[token.token])
        return WEFT_OK;
    r->is_added[token.token] = true;
    WF_TRY(set_text(r, text, content));
    token.text = text->bytes;
    if (*content && (!is_special || r->options.special_tokens))
        r->tokenizer->added[r->tokenizer->added_count++] = token;
    return WEFT_OK;
}

static int in_order_of_text(const void *first, const void *second) {
    const wf_added_token *a = first, *b = second;
    const int order = strcmp(a->text, b->text);
    return order ? order : (a->token > b->token) - (a->token < b->token);
}

static weft_status reserve_merges(const wf_tokenizer_reader *r, size_t most) {
    weft_tokenizer *tokenizer = r->tokenizer;
    if (most > MAX_MERGES)
        return wf_fail(WEFT_ERROR_UNSUPPORTED, "it has more merges than the limit of %d",
                       MAX_MERGES);
    tokenizer->merge_slots = 2 * most + 1;
    tokenizer->merges =
        wf_region_allocate(&tokenizer->region, tokenizer->merge_slots, sizeof(wf_merge));
    return tokenizer->merges ? WEFT_OK : WEFT_ERROR_MEMORY;
}

/* Jansson 2.13 finds only keys that end in a zero, so the byte after the spelling is made one for
 * the length of the search. */
static int32_t token_spelt(const wf_tokenizer_reader *r, char *spelling, size_t size) {
    const char next = spelling[size];
    spelling[size] = '\0';
    const json_t *number =
        strlen(spelling) == size ? json_object_get(r->vocabulary, spelling) : NULL;
    spelling[size] = next;
    return number ? (int32_t)json_integer_value(number) : WF_NO_TOKEN;
}

/* Whether the joined token has the bytes of its parts. If all do, tokens decode to their text. */
static bool keeps_text(const weft_tokenizer *tokenizer, const wf_merge *merge) {
    const wf_token_text left = tokenizer->texts[merge->left],
                        right = tokenizer->texts[merge->right];
    const wf_token_text joined = tokenizer->texts[merge->joined];
    return joined.size == left.size + right.size &&
           memcmp(joined.bytes, left.bytes, left.size) == 0 &&
           memcmp(joined.bytes + left.size, right.bytes, right.size) == 0;
}

static weft_status add_merge(wf_tokenizer_reader *r, wf_token_text left, wf_token_text right) {
    const int32_t rank = ++r->merge_count;
    if (!left.bytes || !right.bytes)
        return wf_fail(WEFT_ERROR_FORMAT, "merge %d is not a pair of tokens", rank);
    const size_t size = left.size + right.size;
    WF_TRY(
        wf_reserve(&r->tokenizer->allocator, &r->joined.items, &r->joined.capacity, size + 1, 1));
    memcpy(r->joined.items, left.bytes, left.size);
    memcpy(r->joined.items + left.size, right.bytes, right.size);
    const wf_merge merge = {token_spelt(r, r->joined.items, left.size),
                            token_spelt(r, r->joined.items + left.size, right.size),
                            token_spelt(r, r->joined.items, size), rank};
    if (merge.left == WF_NO_TOKEN || merge.right == WF_NO_TOKEN || merge.joined == WF_NO_TOKEN)
        return wf_fail(WEFT_ERROR_FORMAT, "merge %d needs a token that the vocabulary lacks", rank);
    if (!keeps_text(r->tokenizer, &merge))
        return wf_fail(WEFT_ERROR_FORMAT, "merge %d would change the text that it joins", rank);
    *wf_merge_slot(r->tokenizer, merge.left, merge.right) = merge;
    return WEFT_OK;
}

/* The line has the two spellings with a space between them. */
static weft_status add_merge_line(wf_tokenizer_reader *r, wf_token_text line) {
    const char *space = line.bytes ? memchr(line.bytes, ' ', line.size) : NULL;
    const size_t left_size = space ? (size_t)(space - line.bytes) : 0;
    return add_merge(r, (wf_token_text){line.bytes, left_size},
                     (wf_token_text){space ? space + 1 : NULL, line.size - left_size - 1});
}

/* ---- tokenizer.json ---- */

static wf_token_text text_of(const json_t *string) {
    return (wf_token_text){json_string_value(string), json_string_length(string)};
}

weft_status wf_refuse_settings(const json_t *object, const char *const *settings) {
    for (; *settings; settings++) {
        const json_t *value = json_object_get(object, *settings);
        if (json_is_true(value) || json_is_object(value) || json_string_length(value) > 0 ||
            json_number_value(value) != 0)
            return wf_fail(WEFT_ERROR_UNSUPPORTED, "its setting \"%s\" is not supported",
                           *settings);
    }
    return WEFT_OK;
}

static weft_status read_kind(weft_tokenizer *tokenizer, const json_t *root) {
    const json_t *model = json_object_get(root, "model");
    if (!json_is_object(model))
        return wf_fail(WEFT_ERROR_FORMAT, "it has no \"model\", so it is not a tokenizer.json");
    WF_TRY(wf_read_word_rule(tokenizer, root));
    WF_TRY(wf_refuse_settings(root, (const char *[]){"normalizer", "piece_normalizer", NULL}));
    return wf_refuse_settings(model, (const char *[]){"dropout", "continuing_subword_prefix",
                                                      "end_of_word_suffix", "ignore_merges", NULL});
}

static weft_status read_added_token(const wf_tokenizer_reader *r, const json_t *token,
                                    const json_t *number) {
    const wf_added_token added = {
        .text = json_string_value(json_object_get(token, "content")),
        .takes_spaces_before = json_is_true(json_object_get(token, "lstrip")),
        .takes_spaces_after = json_is_true(json_object_get(token, "rstrip"))};
    if (!added.text)
        return wf_fail(WEFT_ERROR_FORMAT, "an added token has no content");
    WF_TRY(wf_refuse_settings(token, (const char *[]){"single_word", "control", NULL}));
    return add_token(r, added, number, json_is_true(json_object_get(token, "special")));
}

/* Whether a token is a name in brackets, such as <s> or [CLS]. Merges cannot make one, since
 * brackets and letters fall in different words. Letters outside ASCII may be the spelling of
 * punctuation, so they do not count. */
static bool looks_special(const char *text) {
    const size_t size = strlen(text);
    const bool has_brackets = size > 2 && ((text[0] == '<' && text[size - 1] == '>') ||
                                           (text[0] == '[' && text[size - 1] == ']'));
    return has_brackets && strpbrk(text, ASCII_LETTERS);
}

/* Adds a token from a file that gives only its text and number. In the models that have <mask>, it
 * stands for a word together with the space before it. */
static weft_status add_bare_token(const wf_tokenizer_reader *r, const char *text,
                                  const json_t *number) {
    const wf_added_token token = {text, .takes_spaces_before = strcmp(text, "<mask>") == 0};
    return add_token(r, token, number, looks_special(text));
}

/* Adds the tokens of tokenizer_config.json, whose keys are numbers, and of added_tokens.json. */
static weft_status add_folders_tokens(const wf_tokenizer_reader *r) {
    const char *key;
    json_t *value;
    json_object_foreach(r->described_tokens, key, value) {
        char *end;
        const json_int_t parsed = strtoll(key, &end, 10);
        json_t *number = json_integer(end > key && !*end ? parsed : -1);
        const weft_status status = number ? read_added_token(r, value, number)
                                          : wf_fail(WEFT_ERROR_MEMORY, "out of memory");
        json_decref(number);
        if (status)
            return wf_fail_within("with tokenizer_config.json");
    }
    json_object_foreach(r->listed_tokens, key, value) {
        if (add_bare_token(r, key, value))
            return wf_fail_within("with added_tokens.json");
    }
    return WEFT_OK;
}

weft_status wf_read_tokenizer_json(wf_tokenizer_reader *r, const char *text, size_t size) {
    WF_TRY(wf_parse_json(text, size, 0, &r->root));
    WF_TRY(read_kind(r->tokenizer, r->root));
    const json_t *model = json_object_get(r->root, "model");
    const json_t *added = json_object_get(r->root, "added_tokens");
    const json_t *merges = json_object_get(model, "merges");
    r->vocabulary = json_object_get(model, "vocab");
    WF_TRY(read_vocabulary(r, json_array_size(added)));
    for (size_t i = 0; i < json_array_size(added); i++) {
        const json_t *token = json_array_get(added, i);
        WF_TRY(read_added_token(r, token, json_object_get(token, "id")));
    }
    WF_TRY(add_folders_tokens(r));
    WF_TRY(reserve_merges(r, json_array_size(merges)));
    for (size_t i = 0; i < json_array_size(merges); i++) {
        const json_t *merge = json_array_get(merges, i);
        WF_TRY(json_array_size(merge) == 2 ? add_merge(r, text_of(json_array_get(merge, 0)),
                                                       text_of(json_array_get(merge, 1)))
                                           : add_merge_line(r, text_of(merge)));
    }
    return WEFT_OK;
}

/* ---- vocab.json and merges.txt ---- */

weft_status wf_read_vocab_json(wf_tokenizer_reader *r, const char *text, size_t size) {
    WF_TRY(wf_parse_json(text, size, 0, &r->root));
    WF_TRY(wf_read_word_rule(r->tokenizer, NULL));
    r->vocabulary = r->root;
    if (json_object_get(r->root, "a</w>"))
        return wf_fail(WEFT_ERROR_UNSUPPORTED,
                       "it marks the ends of words, as CLIP's does and GPT-2's does not");
    const char *spelling;
    json_t *number;
    size_t special_count = 0;
    json_object_foreach(r->root, spelling, number) special_count += looks_special(spelling);
    WF_TRY(read_vocabulary(r, special_count));
    WF_TRY(add_folders_tokens(r));
    /* RoBERTa took over GPT-2's vocabulary, but ends a text with a token of its own. */
    const bool is_roberta = json_object_get(r->root, "<mask>") && json_object_get(r->root, "</s>");
    json_object_foreach(r->root, spelling, number) {
        if (looks_special(spelling) && !(is_roberta && strcmp(spelling, "<|endoftext|>") == 0))
            WF_TRY(add_bare_token(r, spelling, number));
    }
    return WEFT_OK;
}

weft_status wf_read_merges_txt(wf_tokenizer_reader *r, wf_token_text text) {
    size_t lines = 0;
    for (size_t at = 0; at < text.size; at += strcspn(text.bytes + at, "\r\n") + 1)
        lines += !strchr("\r\n", text.bytes[at]);
    WF_TRY(reserve_merges(r, lines));
    for (size_t at = 0; at < text.size;) {
        const wf_token_text line = {text.bytes + at, strcspn(text.bytes + at, "\r\n")};
        if (line.size > 0 && strncmp(line.bytes, "#version", strlen("#version")) != 0)
            WF_TRY(add_merge_line(r, line));
        at += line.size + 1;
    }
    return WEFT_OK;
}

/* ---- Opening either kind ---- */

static weft_status begin(wf_tokenizer_reader *r, const char *name,
                         const weft_tokenizer_options *given) {
    *r = (wf_tokenizer_reader){.options = WEFT_TOKENIZER_DEFAULTS,
                               .name = name ? name : "tokenizer"};
    weft_allocator allocator;
    WF_TRY(WF_READ_OPTIONS(&r->options, given));
    if (r->options.reserved)
        return wf_fail(WEFT_ERROR_ARGUMENT, "the options' reserved field must be zero");
    WF_TRY(wf_choose_allocator(&allocator, r->options.allocator, NULL));
    r->tokenizer = wf_allocate_zeroed(&allocator, 1, sizeof *r->tokenizer);
    if (!r->tokenizer)
        return WEFT_ERROR_MEMORY;
    r->tokenizer->allocator = allocator;
    r->tokenizer->region.allocator = r->scratch.allocator = &r->tokenizer->allocator;
    WF_TRY(wf_compile_pattern(r->scratch.allocator, "\\S", &r->tokenizer->not_space));
    return wf_compile_pattern(r->scratch.allocator, "(?<!\\s)\\s++\\z", &r->tokenizer->last_spaces);
}

static weft_tokenizer *finish(wf_tokenizer_reader *r, weft_status status) {
    weft_tokenizer *tokenizer = r->tokenizer;
    if (status)
        wf_fail_within("%s", r->name);
    if (!tokenizer)
        return NULL;
    json_decref(r->root);
    json_decref(r->config);
    json_decref(r->listed_tokens);
    wf_release(&tokenizer->allocator, r->joined.items);
    wf_region_release(&r->scratch);
    if (status) {
        weft_tokenizer_free(tokenizer);
        return NULL;
    }
    qsort(tokenizer->added, tokenizer->added_count, sizeof(wf_added_token), in_order_of_text);
    /* An added token may repeat one of the vocabulary, and was then counted twice. */
    while (!tokenizer->texts[tokenizer->token_count - 1].bytes)
        tokenizer->token_count--;
    return tokenizer;
}

weft_tokenizer *weft_tokenizer_open(const char *path, const weft_tokenizer_options *options) {
    wf_tokenizer_reader r;
    const weft_status status = begin(&r, path, options);
    return finish(&r, status ? status : wf_read_tokenizer_path(&r, path));
}

weft_tokenizer *weft_tokenizer_open_from_memory(const void *bytes, size_t size,
                                                const weft_tokenizer_options *options) {
    wf_tokenizer_reader r;
    const weft_status status = begin(&r, "memory", options);
    if (status == WEFT_OK && !bytes && size > 0)
        return finish(&r, wf_fail(WEFT_ERROR_ARGUMENT, "the bytes are NULL"));
    return finish(&r, status ? status : wf_read_tokenizer_json(&r, bytes, size));
}
