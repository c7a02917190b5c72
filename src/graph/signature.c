/* Equal attributes are equal bytes (see wf_node_new()), so they are hashed and compared as such. */
#include "graph/signature.h"

#include <string.h>

#include "base/random.h"
#include "graph/leaf.h"
#include "graph/node.h"

enum { LARGEST_CONSTANT_TO_MERGE = 256 };

/* Every rewrite pass hashes each node's attributes. The words are mixed with their places and
 * added up, so that the processor can work on several at once. */
static uint64_t hash_bytes(uint64_t hash, const void *bytes, size_t count) {
    uint64_t sum = 0, word;
    size_t at = 0;
    for (; at + sizeof word <= count; at += sizeof word) {
        memcpy(&word, (const char *)bytes + at, sizeof word);
        sum += wf_scramble(word + (at + 1) * UINT64_C(0x9e3779b97f4a7c15));
    }
    word = 0;
    if (at < count)
        memcpy(&word, (const char *)bytes + at, count - at);
    return wf_random_bits(hash ^ sum, word);
}

uint64_t wf_hash_type(uint64_t hash, const weft_tensor *tensor) {
    hash = wf_random_bits(hash, (uint64_t)tensor->dtype << 8 | (uint64_t)tensor->shape.rank);
    return hash_bytes(hash, tensor->shape.dims, (size_t)tensor->shape.rank * sizeof(int64_t));
}

static const weft_tensor *elements_of(const wf_node *node) {
    return node->op == &wf_constant_op ? node->leaf->initializer.tensor : NULL;
}

static uint64_t hash_contents(uint64_t hash, const wf_node *node) {
    const weft_tensor *elements = elements_of(node);
    if (elements)
        return hash_bytes(hash, elements->data, (size_t)wf_tensor_bytes(elements));
    return hash_bytes(hash, node->attributes, wf_attribute_bytes(node->op));
}

bool wf_is_pure(const wf_node *node) {
    for (int i = 0; i < node->op->output_count; i++)
        if (node->outputs[i] && node->outputs[i]->persistent_name)
            return false;
    return !node->leaf && !node->is_commit &&
           !(node->op->flags & (WEFT_OP_RANDOM | WEFT_OP_SIDE_EFFECTS));
}

bool wf_can_merge(const wf_node *node) {
    const weft_tensor *elements = elements_of(node);
    return elements ? wf_tensor_bytes(elements) <= LARGEST_CONSTANT_TO_MERGE : wf_is_pure(node);
}

uint64_t wf_hash_computation(const wf_node *node) {
    uint64_t hash = hash_contents((uintptr_t)node->op, node);
    for (int i = 0; i < node->input_count; i++)
        hash = wf_random_bits(hash, (uintptr_t)node->inputs[i]);
    return hash;
}

bool wf_same_computation(const wf_node *a, const wf_node *b) {
    if (a->op != b->op || a->input_count != b->input_count)
        return false;
    const weft_tensor *first = elements_of(a), *second = elements_of(b);
    if (first)
        return first->dtype == second->dtype && wf_shapes_equal(&first->shape, &second->shape) &&
               memcmp(first->data, second->data, (size_t)wf_tensor_bytes(first)) == 0;
    return memcmp(a->attributes, b->attributes, wf_attribute_bytes(a->op)) == 0 &&
           memcmp(a->inputs, b->inputs, (size_t)a->input_count * sizeof(weft_value *)) == 0;
}

/* `ranks` counts the subgraph's values from 1 in the order of its nodes, by their numbers. */
static uint64_t hash_node(uint64_t hash, const wf_subgraph *subgraph, const wf_node *node,
                          uint32_t *ranks, uint32_t *count) {
    hash = hash_contents(wf_hash_text(hash, node->op->name), node);
    if (node->leaf && !elements_of(node))
        hash = wf_hash_text(hash, node->outputs[0]->name);
    for (int i = 0; i < node->input_count; i++)
        hash = wf_random_bits(
            hash, node->inputs[i] ? ranks[wf_value_number(subgraph, node->inputs[i])] : 0);
    for (int i = 0; i < node->op->output_count; i++) {
        if (node->outputs[i]) {
            ranks[wf_value_number(subgraph, node->outputs[i])] = ++*count;
            hash = wf_hash_type(hash, &node->outputs[i]->tensor);
        }
    }
    return hash;
}

weft_status wf_hash_subgraph(const wf_subgraph *subgraph, weft_values outputs,
                             const weft_allocator *allocator, uint64_t *hash) {
    uint32_t count = 0;
    uint32_t *ranks = wf_allocate_zeroed(allocator, subgraph->value_count, sizeof *ranks);
    if (!ranks)
        return WEFT_ERROR_MEMORY;
    *hash = 0;
    for (size_t i = 0; i < subgraph->node_count; i++)
        *hash = hash_node(*hash, subgraph, subgraph->nodes[i], ranks, &count);
    for (size_t i = 0; i < outputs.count; i++)
        *hash = wf_random_bits(*hash, ranks[wf_value_number(subgraph, outputs.items[i])]);
    wf_release(allocator, ranks);
    return WEFT_OK;
}
