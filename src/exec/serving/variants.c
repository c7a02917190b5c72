/* Variants of one structure form a family, which keeps the block as its first member left it. For
 * member m, counted from 0, word w of the block is
 *
 *     image[w] + m * slope[w] + remainder[m][w]        modulo 2^32
 *
 * where the slopes are what the second member added. Only non-zero slopes and remainders are kept.
 *
 * Invariants:
 *
 * 1. The formula is exact for every member, since the remainders are measured. Only the memory that
 *    is saved depends on how alike the members are.
 * 2. While variants are being built, bytes of the block that are not allocated are zero. So the
 *    compiler's temporary tables leave no differences behind. */
#include "exec/serving/variants.h"

#include <string.h>

#include "base/arithmetic.h"
#include "base/error.h"

typedef uint32_t __attribute__((may_alias)) word;

typedef struct wf_word {
    uint32_t position, amount;
} wf_word;

/* A range of variants->words. */
typedef struct span {
    size_t begin, end;
} span;

typedef struct wf_family {
    uint64_t structure;
    size_t bytes;
    word *image;
    uint32_t members;
    span slopes;
} wf_family;

typedef struct wf_variant {
    uint32_t family; /* one more than its index, or 0 if the variant was not kept */
    uint32_t member;
    span remainders;
} wf_variant;

/* ---- The block. Each allocation follows a header that holds its size. ---- */

static void *allocate(void *user_data, size_t bytes, size_t alignment) {
    wf_variants *variants = user_data;
    if (alignment + bytes > variants->capacity - variants->used) {
        variants->has_overflowed = true;
        return NULL;
    }
    char *memory = variants->block + variants->used + alignment;
    memcpy(memory - sizeof bytes, &bytes, sizeof bytes);
    variants->used += alignment + bytes;
    return memory;
}

static void release(void *user_data, void *memory) {
    (void)user_data;
    size_t bytes;
    char *header = (char *)memory - sizeof bytes;
    memcpy(&bytes, header, sizeof bytes);
    memset(header, 0, sizeof bytes + bytes);
}

weft_status wf_open_variants(wf_variants *variants, const weft_allocator *allocator, size_t count,
                             size_t block_bytes) {
    *variants = (wf_variants){.allocator = allocator,
                              .in_block = {sizeof(weft_allocator), variants, allocate, release},
                              .block = wf_allocate_zeroed(allocator, block_bytes, 1),
                              .capacity = block_bytes,
                              .count = count};
    if (variants->block)
        variants->variants = wf_allocate_zeroed(allocator, count, sizeof(wf_variant));
    return variants->variants ? WEFT_OK : WEFT_ERROR_MEMORY;
}

void wf_close_variants(wf_variants *variants) {
    for (size_t i = 0; i < variants->families.count; i++)
        wf_release(variants->allocator, variants->families.items[i].image);
    wf_release(variants->allocator, variants->families.items);
    wf_release(variants->allocator, variants->words.items);
    wf_release(variants->allocator, variants->variants);
    wf_release(variants->allocator, variants->block);
}

size_t wf_variants_bytes(const wf_variants *variants) {
    size_t bytes = wf_allocated_bytes(variants->capacity) +
                   wf_allocated_bytes(variants->count * sizeof(wf_variant)) +
                   WF_LIST_BYTES(&variants->families) + WF_LIST_BYTES(&variants->words);
    for (size_t i = 0; i < variants->families.count; i++)
        bytes += variants->families.items[i].bytes;
    return bytes;
}

/* ---- Keeping ---- */

static void add_words(const wf_variants *variants, span words, uint32_t times) {
    word *block = (word *)variants->block;
    for (size_t i = words.begin; i < words.end; i++)
        block[variants->words.items[i].position] += times * variants->words.items[i].amount;
}

/* Lists the words in which the block differs from the family's image. */
static weft_status list_differences(wf_variants *variants, const wf_family *family, span *listed) {
    enum { LINE = WF_ALIGNMENT / sizeof(word) };
    const word *block = (const word *)variants->block, *image = family->image;
    listed->begin = variants->words.count;
    for (uint32_t line = 0; line < family->bytes / sizeof(word); line += LINE) {
        if (memcmp(block + line, image + line, WF_ALIGNMENT) == 0)
            continue;
        for (uint32_t at = line; at < line + LINE; at++) {
            const wf_word difference = {at, block[at] - image[at]};
            if (difference.amount)
                WF_TRY(WF_APPEND(variants->allocator, &variants->words, difference));
        }
    }
    listed->end = variants->words.count;
    return WEFT_OK;
}

/* The newest family is the likeliest. */
static wf_family *family_of(wf_variants *variants, uint64_t structure) {
    for (size_t i = variants->families.count; i-- > 0;) {
        wf_family *family = &variants->families.items[i];
        if (family->structure == structure && family->bytes == variants->used)
            return family;
    }
    const wf_family added = {structure, variants->used,
                             .image = wf_allocate(variants->allocator, variants->used)};
    if (!added.image || WF_APPEND(variants->allocator, &variants->families, added)) {
        wf_release(variants->allocator, added.image);
        return NULL;
    }
    memcpy(added.image, variants->block, added.bytes);
    return &variants->families.items[variants->families.count - 1];
}

weft_status wf_keep_variant(wf_variants *variants, size_t index, uint64_t structure) {
    wf_make_addressable(variants->block, variants->used);
    wf_family *family = family_of(variants, structure);
    if (!family)
        return WEFT_ERROR_MEMORY;
    wf_variant *variant = &variants->variants[index];
    variant->family = (uint32_t)(family - variants->families.items) + 1;
    variant->member = family->members++;
    if (variant->member < 2)
        return list_differences(variants, family, &family->slopes);
    add_words(variants, family->slopes, -variant->member);
    const weft_status status = list_differences(variants, family, &variant->remainders);
    add_words(variants, family->slopes, variant->member);
    return status;
}

/* ---- Showing ---- */

bool wf_has_variant(const wf_variants *variants, size_t index) {
    return index < variants->count && variants->variants[index].family;
}

static void restore_words(const wf_variants *variants, const wf_family *family, span words) {
    word *block = (word *)variants->block;
    for (size_t i = words.begin; i < words.end; i++)
        block[variants->words.items[i].position] = family->image[variants->words.items[i].position];
}

bool wf_show_variant(wf_variants *variants, size_t index) {
    const wf_variant *shown = variants->shown, *variant = &variants->variants[index];
    if (variant == shown)
        return false;
    const wf_family *family = &variants->families.items[variant->family - 1];
    if (shown && shown->family == variant->family) {
        restore_words(variants, family, shown->remainders);
        restore_words(variants, family, variant->remainders);
        restore_words(variants, family, family->slopes);
    } else {
        memcpy(variants->block, family->image, family->bytes);
    }
    add_words(variants, family->slopes, variant->member);
    add_words(variants, variant->remainders, 1);
    variants->shown = variant;
    return true;
}
