/* The selection family's CPU kernels. Memory limits the scans, so they use only the 16-byte vectors
 * that every processor has, which the compiler makes of loops of CHUNK trips. */
#include <string.h>

#include "cpu/cpu.h"
#include "ops/selection/selection.h"
#include "ops/selection/support.h"

enum { CHUNK = 32 };

/* ---- Masks ---- */

static int trues_in_chunk(const uint8_t *mask) {
    uint8_t count = 0;
    for (int i = 0; i < CHUNK; i++)
        count += mask[i] != 0;
    return count;
}

weft_status wf_compute_true_count(weft_compute_context *context) {
    const uint8_t *mask = context->inputs[0]->data;
    const int64_t length = wf_count(&context->inputs[0]->shape);
    int64_t count = 0, i = 0;
    for (; i + CHUNK <= length; i += CHUNK)
        count += trues_in_chunk(mask + i);
    for (; i < length; i++)
        count += mask[i] != 0;
    *(int64_t *)context->outputs[0]->data = count;
    return WEFT_OK;
}

/* Every position is written, and a false one is then overwritten by the next. That needs no branch,
 * which the processor could not predict. */
weft_status wf_compute_true_positions(weft_compute_context *context) {
    const uint8_t *mask = context->inputs[0]->data;
    int64_t *positions = context->outputs[0]->data, found = 0;
    const int64_t length = context->inputs[0]->shape.dims[0];
    const int64_t count = context->outputs[0]->shape.dims[0];
    for (int64_t first = 0; first < length && found < count; first += CHUNK) {
        const int64_t end = wf_min(first + CHUNK, length);
        if (end - first == CHUNK && trues_in_chunk(mask + first) == 0)
            continue;
        for (int64_t i = first; i < end && found < count; i++) {
            positions[found] = i;
            found += mask[i] != 0;
        }
    }
    while (found < count)
        positions[found++] = 0;
    return WEFT_OK;
}

/* ---- Suppression ----
 *
 * A line's candidates go into a heap, and come out from the best down until enough are kept. Each
 * is compared with the boxes kept so far. So a line takes time in proportion to its boxes, plus its
 * candidates times its kept boxes, and memory in proportion to its boxes. */

/* The lines are dealt to this many teams at most. Each has its own workspace, and one thread. */
enum { MOST_TEAMS = 16, GRAIN_SCORES = 1 << 15, GROUP = 8 };

/* Kept boxes, a side to an array. Unused places hold boxes with no area. */
typedef struct box_group {
    float left[GROUP], top[GROUP], right[GROUP], bottom[GROUP];
} box_group;

static size_t team_bytes(int64_t box_count) {
    return (size_t)box_count * sizeof(int64_t) +
           (size_t)wf_divide_up(box_count, GROUP) * sizeof(box_group);
}

wf_cpu_memory wf_kept_boxes_memory(const wf_node *node) {
    const int64_t *dims = wf_shape_of(node->inputs[WF_SCORES])->dims;
    const size_t teams = (size_t)wf_min(dims[0] * dims[1], MOST_TEAMS);
    return (wf_cpu_memory){.workspace_bytes = teams * team_bytes(dims[2])};
}

/* An integer that is larger for a higher score, and among equal scores for an earlier box. A
 * float's bits are a sign and a magnitude, which orders them once it is an integer. */
static int64_t key_of(float score, int64_t box) {
    int32_t bits;
    memcpy(&bits, &score, sizeof bits);
    return (int64_t)(bits < 0 ? -(bits & INT32_MAX) : bits) * (INT64_C(1) << 32) + INT32_MAX - box;
}

static int64_t box_of(int64_t key) {
    return INT32_MAX - (key & INT32_MAX);
}

static bool has_score_above(const float *scores, float threshold) {
    int found = 0;
    for (int i = 0; i < CHUNK; i++)
        found |= scores[i] > threshold;
    return found;
}

static int64_t list_candidates(const float *scores, int64_t length, const float *threshold,
                               int64_t *restrict keys) {
    int64_t count = 0;
    for (int64_t first = 0; first < length; first += CHUNK) {
        const int64_t end = wf_min(first + CHUNK, length);
        if (threshold && end - first == CHUNK && !has_score_above(scores + first, *threshold))
            continue;
        for (int64_t box = first; box < end; box++)
            if (wf_is_candidate(scores[box], threshold))
                keys[count++] = key_of(scores[box], box);
    }
    return count;
}

/* Puts a key into a heap whose `slot` is empty, by moving children up. The root is the largest. */
static void sink(int64_t *heap, int64_t size, int64_t slot, int64_t key) {
    for (int64_t child = 2 * slot + 1; child < size; slot = child, child = 2 * slot + 1) {
        child += child + 1 < size && heap[child + 1] > heap[child];
        if (heap[child] < key)
            break;
        heap[slot] = heap[child];
    }
    heap[slot] = key;
}

static bool overlaps_any(wf_box box, const box_group *groups, int64_t count, float threshold) {
    for (const box_group *g = groups; g < groups + wf_divide_up(count, GROUP); g++) {
        int found = 0;
        for (int i = 0; i < GROUP; i++)
            found |= wf_boxes_overlap(
                box, (wf_box){g->left[i], g->top[i], g->right[i], g->bottom[i]}, threshold);
        if (found)
            return true;
    }
    return false;
}

static void put_box(box_group *groups, int64_t place, wf_box box) {
    box_group *g = &groups[place / GROUP];
    const int64_t i = place % GROUP;
    if (i == 0)
        *g = (box_group){0};
    g->left[i] = box.left;
    g->top[i] = box.top;
    g->right[i] = box.right;
    g->bottom[i] = box.bottom;
}

static void suppress_line(const wf_suppression *s, int64_t line, void *workspace) {
    int64_t *heap = workspace;
    box_group *groups = (box_group *)(heap + s->box_count);
    uint8_t *kept = memset(s->kept + line * s->box_count, 0, (size_t)s->box_count);
    int64_t size =
        list_candidates(s->scores + line * s->box_count, s->box_count, s->score_threshold, heap);
    for (int64_t slot = size / 2 - 1; slot >= 0; slot--)
        sink(heap, size, slot, heap[slot]);
    for (int64_t count = 0; size > 0 && count < *s->most_per_class;) {
        const int64_t best = box_of(heap[0]);
        size--;
        sink(heap, size, 0, heap[size]);
        const wf_box box = wf_box_at(s, line / s->classes, best);
        if (!overlaps_any(box, groups, count, *s->iou_threshold)) {
            put_box(groups, count++, box);
            kept[best] = 1;
        }
    }
}

static void suppress_in_teams(void *argument, int64_t begin, int64_t end, const wf_cpu *worker) {
    (void)worker;
    const weft_compute_context *context = argument;
    const wf_suppression s = wf_suppression_of(context);
    char *workspace = (char *)context->workspace + (size_t)begin * team_bytes(s.box_count);
    for (int64_t team = begin; team < end; team++)
        for (int64_t line = team; line < s.lines; line += MOST_TEAMS)
            suppress_line(&s, line, workspace);
}

weft_status wf_compute_kept_boxes(weft_compute_context *context) {
    const wf_suppression s = wf_suppression_of(context);
    const int64_t scores_per_team = wf_divide_up(s.lines, MOST_TEAMS) * s.box_count;
    wf_parallel_for(context->cpu, wf_min(s.lines, MOST_TEAMS),
                    wf_divide_up(GRAIN_SCORES, scores_per_team), suppress_in_teams, context);
    return WEFT_OK;
}
