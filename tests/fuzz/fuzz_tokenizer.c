/* The input is a tokenizer.json, then a zero byte and a text. Without the zero, it is a text for a
 * tokenizer that knows every byte. If the text starts with #, the two are also tried as vocab.json
 * and merges.txt. */
#include "folder.h"
#include "reader_checks.h"

/* Whether the files may have a token that takes in the spaces beside it. */
static bool may_drop_spaces;

/* Whether they may have a pattern of their own, which can run out of work or memory. */
static bool has_own_pattern;

/* Text must come back as it was, unless it has a byte that the vocabulary lacks. */
static bool survives(const weft_tokenizer *tokenizer, const char *text, size_t size) {
    int64_t *tokens = malloc((size ? size : 1) * sizeof *tokens);
    char *decoded = malloc(size + 1);
    REQUIRE(tokens && decoded);
    const int64_t count = weft_tokenize(tokenizer, text, size, tokens, size);
    if (count < 0) {
        REQUIRE(weft_last_status() == WEFT_ERROR_DATA ? strstr(weft_last_error(), "lacks") != NULL
                                                      : has_own_pattern);
    } else {
        REQUIRE(count <= (int64_t)size);
        const int64_t length = weft_detokenize(tokenizer, tokens, (size_t)count, decoded, size + 1);
        REQUIRE(length >= 0 && length <= (int64_t)size && decoded[length] == '\0');
        REQUIRE(length == (int64_t)size ? memcmp(decoded, text, size) == 0 : may_drop_spaces);
    }
    free(decoded);
    free(tokens);
    return count >= 0;
}

/* Each token's own text reaches the merges, as a random text seldom would. */
static void try_each_token(const weft_tokenizer *tokenizer) {
    const int64_t count = weft_tokenizer_vocabulary_size(tokenizer);
    REQUIRE(count > 0 && weft_detokenize(tokenizer, &count, 1, NULL, 0) == -1);
    for (int64_t token = 0; token < count; token++) {
        char text[16];
        const int64_t length = weft_detokenize(tokenizer, &token, 1, text, sizeof text);
        REQUIRE(length >= 0 || (token < count - 1 && weft_last_status() == WEFT_ERROR_DATA));
        if (length >= 0 && length < (int64_t)sizeof text)
            survives(tokenizer, text, (size_t)length);
    }
}

static weft_tokenizer *open_with_every_byte(void) {
    char json[8192];
    int length = sprintf(json, "{\"pre_tokenizer\":{\"type\":\"ByteLevel\"},\"added_tokens\":["
                               "{\"id\":261,\"content\":\"<a>\"},{\"id\":262,\"content\":\"<a>b\"}"
                               "],\"model\":{\"merges\":[\"a a\",\"a b\",\"aa aa\",\"Ġ ab\","
                               "\"Ġ Ġ\"],\"vocab\":{\"aa\":256,\"ab\":257,\"aaaa\":258,"
                               "\"Ġab\":259,\"ĠĠ\":260");
    for (int byte = 0, next_code = 256; byte < 256; byte++) {
        const bool printable = (byte > ' ' && byte < 0x7f) || (byte > 0xa0 && byte != 0xad);
        length += sprintf(json + length, ",\"\\u%04x\":%d", printable ? byte : next_code++, byte);
    }
    length += sprintf(json + length, "}}}");
    return weft_tokenizer_open_from_memory(json, (size_t)length, NULL);
}

/* These can only be read from a folder. */
static void try_older_files(const char *json, size_t json_size, const char *lines,
                            size_t lines_size, const weft_tokenizer_options *options) {
    folder f;
    make_folder(
        &f, (file_contents[]){{"vocab.json", json, json_size}, {"merges.txt", lines, lines_size}});
    weft_tokenizer *tokenizer = weft_tokenizer_open(f.path, options);
    remove_folder(&f);
    if (tokenizer)
        try_each_token(tokenizer);
    else
        REQUIRE(weft_last_status() == WEFT_ERROR_FORMAT ||
                weft_last_status() == WEFT_ERROR_UNSUPPORTED);
    weft_tokenizer_free(tokenizer);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    const char *start = (const char *)bytes, *zero = size ? memchr(start, 0, size) : NULL;
    may_drop_spaces =
        zero && (strstr(start, "strip") || strstr(start, "mask") || strstr(start, "\\u00"));
    has_own_pattern = zero && (strstr(start, "Regex") || strstr(start, "\\u00"));
    if (!zero) {
        static weft_tokenizer *complete;
        complete = complete ? complete : open_with_every_byte();
        REQUIRE(complete && survives(complete, start, size));
        return 0;
    }
    const size_t json_size = (size_t)(zero - start);
    const weft_tokenizer_options options = {sizeof options, &bounded_allocator, size % 4 != 0, 0};
    const char *text = zero + 1;
    const size_t text_size = size - json_size - 1;
    if (text_size > 0 && *text == '#')
        try_older_files(start, json_size, text, text_size, &options);
    forget_last_error();
    weft_tokenizer *tokenizer = weft_tokenizer_open_from_memory(start, json_size, &options);
    if (!tokenizer) {
        require_refusal();
        return 0;
    }
    try_each_token(tokenizer);
    survives(tokenizer, text, text_size);
    weft_tokenizer_free(tokenizer);
    return 0;
}
