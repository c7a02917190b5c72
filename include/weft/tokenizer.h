/* Byte-level BPE, the tokenizer of GPT-2, from a Hugging Face model's own files. It gives the same
 * tokens in every locale, and several threads may use one at once. What counts as a letter or a
 * number follows the Unicode version of the PCRE2 library. */
#ifndef WEFT_TOKENIZER_H
#define WEFT_TOKENIZER_H

#include <weft/base.h>

typedef struct weft_tokenizer weft_tokenizer;

typedef struct weft_tokenizer_options {
    size_t size;
    const weft_allocator *allocator; /* NULL: the C library's */
    /* 1 reads "<|endoftext|>" and other special tokens in a text as those tokens, as the
     * transformers library does. 0 leaves them plain text, which suits text from strangers. */
    int32_t special_tokens;
    int32_t reserved; /* zero */
} weft_tokenizer_options;

#define WEFT_TOKENIZER_DEFAULTS                                                                    \
    { sizeof(weft_tokenizer_options), NULL, 1, 0 }

/* `path` is a tokenizer.json, or a folder with that or with vocab.json and merges.txt. A folder's
 * added_tokens.json and tokenizer_config.json count too. Returns a tokenizer that the caller frees,
 * or NULL: WEFT_ERROR_IO, WEFT_ERROR_FORMAT, or WEFT_ERROR_UNSUPPORTED for one that normalises
 * text, or splits it by steps other than ByteLevel, Digits and Split. */
WEFT_API weft_tokenizer *weft_tokenizer_open(const char *path,
                                             const weft_tokenizer_options *options);
/* The same from the contents of a tokenizer.json. */
WEFT_API weft_tokenizer *weft_tokenizer_open_from_memory(const void *bytes, size_t size,
                                                         const weft_tokenizer_options *options);

/* Frees the tokenizer. */
WEFT_API void weft_tokenizer_free(weft_tokenizer *tokenizer);

/* Tokens are the numbers below this. -1 for NULL. */
WEFT_API int64_t weft_tokenizer_vocabulary_size(const weft_tokenizer *tokenizer);

/* Returns how many tokens the `size` bytes of `text` make, which is never more than `size`, and
 * stores the first `capacity` of them. No start or end token is added. Bytes that are not UTF-8
 * count as punctuation. Returns -1 on failure: WEFT_ERROR_DATA for a byte that the vocabulary
 * lacks, or WEFT_ERROR_UNSUPPORTED if the file's own pattern takes too much work on this text. */
WEFT_API int64_t weft_tokenize(const weft_tokenizer *tokenizer, const char *text, size_t size,
                               int64_t *tokens, size_t capacity);

/* Writes the tokens' bytes as snprintf would: at most `capacity` with the terminator. Returns
 * their whole length, or -1 on failure: WEFT_ERROR_DATA for a token out of range. A character may
 * be spread over several tokens, so a part of a sequence need not give valid UTF-8. */
WEFT_API int64_t weft_detokenize(const weft_tokenizer *tokenizer, const int64_t *tokens,
                                 size_t count, char *text, size_t capacity);

#endif
