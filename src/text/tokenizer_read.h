/* Reading a tokenizer: tokenizer_files.c finds its files, tokenizer_read.c makes the tables, and
 * tokenizer_words.c compiles the rule that splits words. */
#ifndef WF_TEXT_TOKENIZER_READ_H
#define WF_TEXT_TOKENIZER_READ_H

#include "base/error.h"
#include "io/json_text.h"
#include "text/tokenizer.h"

typedef struct wf_tokenizer_reader {
    weft_tokenizer *tokenizer;
    weft_tokenizer_options options;
    wf_region scratch;
    const char *name; /* of the file that is being read */
    json_t *root;
    const json_t *vocabulary; /* from spellings to tokens */
    /* A folder's tokenizer_config.json, the added tokens in that, and its added_tokens.json. Each
     * may be NULL. */
    json_t *config, *described_tokens, *listed_tokens;
    bool *is_added; /* per token */
    int32_t merge_count;
    WF_LIST(char) joined;
} wf_tokenizer_reader;

/* `path` is a tokenizer.json or a folder. */
weft_status wf_read_tokenizer_path(wf_tokenizer_reader *r, const char *path);

/* `root` is a tokenizer.json. With NULL, the rule is GPT-2's. */
weft_status wf_read_word_rule(weft_tokenizer *tokenizer, const json_t *root);

/* WEFT_ERROR_UNSUPPORTED if the object turns on one of the settings, whose list ends with NULL. */
weft_status wf_refuse_settings(const json_t *object, const char *const *settings);

/* Call either the first of these, or the other two in order. The text of merges.txt is terminated.
 */
weft_status wf_read_tokenizer_json(wf_tokenizer_reader *r, const char *text, size_t size);
weft_status wf_read_vocab_json(wf_tokenizer_reader *r, const char *text, size_t size);
weft_status wf_read_merges_txt(wf_tokenizer_reader *r, wf_token_text text);

#endif
