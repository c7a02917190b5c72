/* Thousands of programs in little memory. A plan's programs for neighbouring sizes differ only in a
 * few hundred numbers, and most of those rise evenly with the size. So each program is built in one
 * and the same block of memory, where its pointers come out equal to the others', and only the
 * words in which it differs are kept. To show a variant is to write those words back. */
#ifndef WF_EXEC_SERVING_VARIANTS_H
#define WF_EXEC_SERVING_VARIANTS_H

#include <stdbool.h>

#include "base/memory.h"

typedef struct wf_variants {
    const weft_allocator *allocator;
    weft_allocator in_block; /* for building a variant; all must be released before the next */
    char *block;
    size_t capacity, used;
    bool has_overflowed; /* in_block has refused an allocation */

    struct wf_variant *variants;
    size_t count;
    WF_LIST(struct wf_family) families;
    WF_LIST(struct wf_word) words;
    const struct wf_variant *shown; /* or NULL */
} wf_variants;

/* Makes room for variants 0 to count - 1. Close it even after a failure. It must not be moved. */
weft_status wf_open_variants(wf_variants *variants, const weft_allocator *allocator, size_t count,
                             size_t block_bytes);
void wf_close_variants(wf_variants *variants);

/* Starts the next variant, at the start of the block. */
static inline void wf_begin_variant(wf_variants *variants) {
    variants->used = 0;
}

/* Keeps what the block holds. Variants with an equal `structure` must have the same objects at the
 * same addresses. Neighbouring variants should be kept one after another. */
weft_status wf_keep_variant(wf_variants *variants, size_t index, uint64_t structure);

bool wf_has_variant(const wf_variants *variants, size_t index);

/* Puts a variant in the block, and returns false if it was there already. If the one before had the
 * same structure, words that are equal in both keep whatever has been written to them since. */
bool wf_show_variant(wf_variants *variants, size_t index);

/* What it holds of the allocator's memory. */
size_t wf_variants_bytes(const wf_variants *variants);

#endif
