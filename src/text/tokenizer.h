/* The tables of a byte-level BPE tokenizer. */
#ifndef WF_TEXT_TOKENIZER_H
#define WF_TEXT_TOKENIZER_H

#include <stdbool.h>

#include <weft/tokenizer.h>

#include "base/memory.h"
#include "base/random.h"
#include "io/pattern.h"

enum { WF_NO_TOKEN = -1 };

/* These bound the work that each byte of a text can cost. */
enum { WF_MAX_ADDED_TOKEN_BYTES = 1024, WF_MAX_PATTERNS = 8 };

typedef struct wf_token_text {
    const char *bytes; /* NULL for a number that the files leave out */
    size_t size;
} wf_token_text;

/* A token that is found in the text as it stands, before that is split. */
typedef struct wf_added_token {
    const char *text; /* terminated, and not empty */
    int32_t token;
    bool takes_spaces_before, takes_spaces_after; /* which then get no tokens of their own */
} wf_added_token;

typedef struct wf_merge {
    int32_t left, right, joined;
    int32_t rank; /* lower ones apply first, from 1; 0 marks an empty slot */
} wf_merge;

struct weft_tokenizer {
    weft_allocator allocator;
    wf_region region; /* holds all of the tables */
    wf_token_text *texts;
    int64_t token_count;
    int32_t byte_tokens[256];
    wf_merge *merges; /* a hash table that is at most half full */
    size_t merge_slots;
    wf_added_token *added; /* sorted by text */
    size_t added_count;
    /* The first pattern cuts a text before and after each match. The next cuts each of those parts,
     * and so on. What is left are the words. */
    pcre2_code *patterns[WF_MAX_PATTERNS];
    size_t pattern_count;
    pcre2_code *not_space, *last_spaces; /* for added tokens that take the spaces beside them */
};

/* The slot that has this pair, or else the empty one where it would go. The table's address keys
 * the hash, so that no file can be made to pile its merges into one run of slots. */
WF_INLINE wf_merge *wf_merge_slot(const weft_tokenizer *tokenizer, int32_t left, int32_t right) {
    const uint64_t pair = (uint64_t)left << 32 | (uint32_t)right;
    for (uint64_t hash = wf_random_bits((uintptr_t)tokenizer->merges, pair);; hash++) {
        wf_merge *slot = &tokenizer->merges[hash % tokenizer->merge_slots];
        if (!slot->rank || (slot->left == left && slot->right == right))
            return slot;
    }
}

#endif
