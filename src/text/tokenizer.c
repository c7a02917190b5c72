/* Encoding and decoding. A word starts as one token per byte. Then the neighbouring pair with the
 * lowest rank is merged, until no pair has one. A heap keeps that quick for very long words. */
#include "text/tokenizer.h"

#include <inttypes.h>
#include <string.h>

#include "base/error.h"

/* Piece i of a word starts at its byte i. Those that are merged away get WF_NO_TOKEN. */
typedef struct piece {
    int32_t token;
    size_t previous, next;
} piece;

/* The merge of the piece at `start` with the next. It is stale if either has changed since. */
typedef struct candidate {
    const wf_merge *merge;
    size_t start;
} candidate;

typedef struct encoder {
    const weft_tokenizer *tokenizer;
    const char *text;
    wf_searcher searcher;
    WF_LIST(piece) pieces;
    WF_LIST(candidate) heap;
    int64_t *tokens;
    size_t count, capacity;
} encoder;

static bool goes_first(candidate a, candidate b) {
    return a.merge == b.merge ? a.start < b.start : a.merge->rank < b.merge->rank;
}

static const wf_merge *merge_at(const encoder *e, size_t start) {
    const piece *pieces = e->pieces.items, *left = &pieces[start];
    if (left->token == WF_NO_TOKEN || left->next == e->pieces.count)
        return NULL;
    const wf_merge *slot = wf_merge_slot(e->tokenizer, left->token, pieces[left->next].token);
    return slot->rank ? slot : NULL;
}

static void offer(encoder *e, size_t start) {
    const candidate offered = {merge_at(e, start), start};
    if (!offered.merge)
        return;
    candidate *heap = e->heap.items;
    size_t at = e->heap.count++;
    for (; at > 0 && goes_first(offered, heap[(at - 1) / 2]); at = (at - 1) / 2)
        heap[at] = heap[(at - 1) / 2];
    heap[at] = offered;
}

static candidate take_first(encoder *e) {
    candidate *heap = e->heap.items;
    const candidate first = heap[0], sinking = heap[--e->heap.count];
    size_t at = 0;
    for (size_t child = 1; child < e->heap.count; child = 2 * at + 1) {
        child += child + 1 < e->heap.count && goes_first(heap[child + 1], heap[child]);
        if (!goes_first(heap[child], sinking))
            break;
        heap[at] = heap[child];
        at = child;
    }
    heap[at] = sinking;
    return first;
}

static void apply(encoder *e, candidate chosen) {
    piece *pieces = e->pieces.items, *left = &pieces[chosen.start], *right = &pieces[left->next];
    left->token = chosen.merge->joined;
    left->next = right->next;
    right->token = WF_NO_TOKEN;
    if (left->next < e->pieces.count)
        pieces[left->next].previous = chosen.start;
    if (chosen.start > 0)
        offer(e, left->previous);
    offer(e, chosen.start);
}

static void emit(encoder *e, int32_t token) {
    if (e->count < e->capacity)
        e->tokens[e->count] = token;
    e->count++;
}

static weft_status encode_word(encoder *e, const unsigned char *word, size_t size) {
    const weft_allocator *allocator = &e->tokenizer->allocator;
    WF_TRY(wf_reserve(allocator, &e->pieces.items, &e->pieces.capacity, size, sizeof(piece)));
    /* Each merge takes one candidate and adds at most two. */
    WF_TRY(wf_reserve(allocator, &e->heap.items, &e->heap.capacity, 2 * size, sizeof(candidate)));
    e->pieces.count = size;
    for (size_t i = 0; i < size; i++) {
        e->pieces.items[i] = (piece){e->tokenizer->byte_tokens[word[i]], i - 1, i + 1};
        if (e->pieces.items[i].token == WF_NO_TOKEN)
            return wf_fail(WEFT_ERROR_DATA, "the vocabulary lacks the byte 0x%02x", word[i]);
    }
    for (size_t i = 0; i < size; i++)
        offer(e, i);
    while (e->heap.count > 0) {
        const candidate first = take_first(e);
        const wf_merge *current = merge_at(e, first.start);
        if (current && current == first.merge)
            apply(e, first);
    }
    for (size_t i = 0; i < size; i = e->pieces.items[i].next)
        emit(e, e->pieces.items[i].token);
    return WEFT_OK;
}

/* The tokens are sorted, and agree before byte `at`. Returns the first in which that byte is at
 * least `least`. */
static const wf_added_token *first_from(const wf_added_token *begin, const wf_added_token *end,
                                        size_t at, int least) {
    while (begin < end) {
        const wf_added_token *middle = begin + (end - begin) / 2;
        if ((unsigned char)middle->text[at] < least)
            begin = middle + 1;
        else
            end = middle;
    }
    return begin;
}

/* The longest added token that the text starts with. Each byte narrows the range of those that
 * match so far, and one that ends there sorts first. */
static const wf_added_token *added_token_at(const weft_tokenizer *tokenizer, const char *text,
                                            size_t size) {
    const wf_added_token *found = NULL;
    const wf_added_token *begin = tokenizer->added, *end = begin + tokenizer->added_count;
    for (size_t at = 0; at < size && text[at] && begin < end; at++) {
        begin = first_from(begin, end, at, (unsigned char)text[at]);
        end = first_from(begin, end, at, (unsigned char)text[at] + 1);
        if (begin < end && !begin->text[at + 1])
            found = begin;
    }
    return found;
}

/* Cuts a part of the text with the patterns from number `step` on, and encodes the words. */
static weft_status encode_words(encoder *e, wf_span part, size_t step) {
    if (step == e->tokenizer->pattern_count && part.begin < part.end)
        return encode_word(e, (const unsigned char *)e->text + part.begin, part.end - part.begin);
    wf_span match;
    for (size_t at = part.begin; at < part.end; at = match.end) {
        WF_TRY(wf_search(&e->searcher, e->tokenizer->patterns[step], part, at, &match));
        WF_TRY(encode_words(e, (wf_span){at, match.begin}, step + 1));
        WF_TRY(encode_words(e, match, step + 1));
    }
    return WEFT_OK;
}

static weft_status encode(encoder *e, size_t size) {
    const weft_tokenizer *tokenizer = e->tokenizer;
    WF_TRY(wf_search_in(&e->searcher, e->text, size));
    for (wf_span rest = {0, size}; rest.begin < size;) {
        size_t end = rest.begin;
        const wf_added_token *added = NULL;
        for (; end < size; end++) {
            added = added_token_at(tokenizer, e->text + end, size - end);
            if (added)
                break;
        }
        wf_span plain = {rest.begin, end}, found = {end, end};
        if (added && added->takes_spaces_before)
            WF_TRY(wf_search(&e->searcher, tokenizer->last_spaces, plain, plain.begin, &found));
        plain.end = found.begin;
        WF_TRY(encode_words(e, plain, 0));
        if (!added)
            break;
        emit(e, added->token);
        found.begin = end + tokenizer->texts[added->token].size;
        if (added->takes_spaces_after)
            WF_TRY(wf_search(&e->searcher, tokenizer->not_space, rest, found.begin, &found));
        rest.begin = found.begin;
    }
    return WEFT_OK;
}

static weft_status check_call(const weft_tokenizer *tokenizer, const void *input, size_t count) {
    if (!tokenizer)
        return wf_fail_null("tokenizer");
    if (!input && count > 0)
        return wf_fail(WEFT_ERROR_ARGUMENT, "the tokenizer's input is NULL, but not empty");
    return WEFT_OK;
}

int64_t weft_tokenize(const weft_tokenizer *tokenizer, const char *text, size_t size,
                      int64_t *tokens, size_t capacity) {
    if (check_call(tokenizer, text, size))
        return -1;
    encoder e = {tokenizer, text, .searcher = {.allocator = &tokenizer->allocator},
                 .tokens = tokens, .capacity = tokens ? capacity : 0};
    const weft_status status = size > 0 ? encode(&e, size) : WEFT_OK;
    wf_searcher_release(&e.searcher);
    wf_release(&tokenizer->allocator, e.pieces.items);
    wf_release(&tokenizer->allocator, e.heap.items);
    return status ? -1 : (int64_t)e.count;
}

int64_t weft_detokenize(const weft_tokenizer *tokenizer, const int64_t *tokens, size_t count,
                        char *text, size_t capacity) {
    if (check_call(tokenizer, tokens, count))
        return -1;
    const size_t room = text && capacity > 0 ? capacity - 1 : 0;
    size_t length = 0;
    for (size_t i = 0; i < count; i++) {
        const bool in_range = tokens[i] >= 0 && tokens[i] < tokenizer->token_count;
        const wf_token_text token = in_range ? tokenizer->texts[tokens[i]] : (wf_token_text){0};
        if (!token.bytes) {
            wf_set_error(WEFT_ERROR_DATA,
                         "token %" PRId64 " at position %zu is not in the vocabulary", tokens[i],
                         i);
            return -1;
        }
        if (length < room)
            memcpy(text + length, token.bytes,
                   token.size < room - length ? token.size : room - length);
        length += token.size;
    }
    if (text && capacity > 0)
        text[length < room ? length : room] = '\0';
    return (int64_t)length;
}

int64_t weft_tokenizer_vocabulary_size(const weft_tokenizer *tokenizer) {
    return check_call(tokenizer, NULL, 0) ? -1 : tokenizer->token_count;
}

void weft_tokenizer_free(weft_tokenizer *tokenizer) {
    if (!tokenizer)
        return;
    const weft_allocator allocator = tokenizer->allocator;
    for (size_t i = 0; i < tokenizer->pattern_count; i++)
        pcre2_code_free(tokenizer->patterns[i]);
    pcre2_code_free(tokenizer->not_space);
    pcre2_code_free(tokenizer->last_spaces);
    wf_region_release(&tokenizer->region);
    wf_release(&allocator, tokenizer);
}
