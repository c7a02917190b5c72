#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include <weft/data.h>

#include "base/error.h"
#include "base/memory.h"
#include "base/options.h"
#include "base/random.h"
#include "base/tensor.h"

/* One input, and the data that supplies it. */
typedef struct column {
    const weft_value *input;
    weft_tensor data, batch;
    double scale, offset;
    double *wide_row;      /* for scaling */
    float byte_table[256]; /* what each u8 becomes in f32 */
} column;

struct weft_batcher {
    weft_allocator allocator;
    weft_batcher_options options;
    int64_t batch_size, rows;
    WF_LIST(column) columns;
    int64_t *order; /* of the rows in the epoch of `current` */
    int64_t next_step;
    weft_batch current; /* its indices are NULL before the first */
    weft_status status; /* of the first add that failed */
    char message[WF_MESSAGE_BYTES];
};

static weft_status check_options(int64_t batch_size, const weft_batcher_options *options) {
    if (batch_size < 1 || batch_size > WF_MAX_BYTES)
        return wf_fail(WEFT_ERROR_ARGUMENT, "a batch size of %" PRId64 " is out of range",
                       batch_size);
    if (options->shard < 0 || options->shard >= options->shards)
        return wf_fail(WEFT_ERROR_ARGUMENT, "there is no shard %d of %d", options->shard,
                       options->shards);
    return WEFT_OK;
}

weft_batcher *weft_batcher_new(int64_t batch_size, const weft_batcher_options *options) {
    weft_batcher_options chosen = WEFT_BATCHER_DEFAULTS;
    weft_allocator allocator;
    if (WF_READ_OPTIONS(&chosen, options) || check_options(batch_size, &chosen) ||
        wf_choose_allocator(&allocator, chosen.allocator, NULL))
        return NULL;
    weft_batcher *batcher = wf_allocate(&allocator, sizeof *batcher);
    if (batcher)
        *batcher =
            (weft_batcher){.allocator = allocator, .options = chosen, .batch_size = batch_size};
    return batcher;
}

void weft_batcher_free(weft_batcher *batcher) {
    if (!batcher)
        return;
    const weft_allocator allocator = batcher->allocator;
    for (size_t i = 0; i < batcher->columns.count; i++) {
        wf_release(&allocator, batcher->columns.items[i].batch.data);
        wf_release(&allocator, batcher->columns.items[i].wide_row);
    }
    wf_release(&allocator, batcher->columns.items);
    wf_release(&allocator, batcher->order);
    wf_release(&allocator, batcher);
}

static weft_status check_sound(const weft_batcher *batcher) {
    if (!batcher)
        return wf_fail_null("batcher");
    return batcher->status ? wf_fail(batcher->status, "%s", batcher->message) : WEFT_OK;
}

static const column *find_column(const weft_batcher *batcher, const weft_value *input) {
    for (size_t i = 0; i < batcher->columns.count; i++)
        if (batcher->columns.items[i].input == input)
            return &batcher->columns.items[i];
    return NULL;
}

static int64_t row_length(const weft_tensor *tensor) {
    return wf_count_between(&tensor->shape, 1, tensor->shape.rank);
}

static bool is_scaled(const column *c) {
    return c->scale != 1 || c->offset != 0;
}

/* ---- Gathering ---- */

static void gather_row(const column *c, int64_t row, void *to) {
    weft_tensor from = c->data;
    from.data = wf_element(from.data, from.dtype, row * from.strides[0]);
    from.shape.dims[0] = 1;
    const int64_t length = row_length(&from);
    if (from.dtype == WEFT_U8 && c->batch.dtype == WEFT_F32 && wf_is_dense(&from)) {
        for (int64_t i = 0; i < length; i++)
            ((float *)to)[i] = c->byte_table[((const uint8_t *)from.data)[i]];
    } else if (!is_scaled(c)) {
        const weft_tensor converted = weft_tensor_view(to, c->batch.dtype, from.shape, 0);
        wf_copy_elements(&converted, &from);
    } else {
        const weft_tensor wide = weft_tensor_view(c->wide_row, WEFT_F64, from.shape, 0);
        wf_copy_elements(&wide, &from);
        for (int64_t i = 0; i < length; i++)
            wf_store_double(to, c->batch.dtype, i, c->wide_row[i] * c->scale + c->offset);
    }
}

static void gather(column *c, const weft_batch *batch) {
    const int64_t length = row_length(&c->data);
    c->batch.shape.dims[0] = batch->rows;
    for (int64_t i = 0; i < batch->rows && length > 0; i++)
        gather_row(c, batch->indices[i], wf_element(c->batch.data, c->batch.dtype, i * length));
}

/* Fisher and Yates's shuffle, filling the array as it goes. */
static void order_rows(weft_batcher *batcher, int64_t epoch) {
    const uint64_t key = wf_random_bits(batcher->options.seed, (uint64_t)epoch);
    for (int64_t i = 0; i < batcher->rows; i++) {
        const int64_t place = batcher->options.shuffle
                                  ? (int64_t)(wf_random_bits(key, (uint64_t)i) % (uint64_t)(i + 1))
                                  : i;
        batcher->order[i] = batcher->order[place];
        batcher->order[place] = i;
    }
}

int64_t weft_batcher_steps_per_epoch(const weft_batcher *batcher) {
    if (check_sound(batcher))
        return -1;
    if (batcher->columns.count == 0) {
        wf_set_error(WEFT_ERROR_STATE, "the batcher has no data: call weft_batcher_add() first");
        return -1;
    }
    return batcher->options.drop_last ? batcher->rows / batcher->batch_size
                                      : wf_divide_up(batcher->rows, batcher->batch_size);
}

/* The first shards take one row more each, until the remainder is used up. */
static int64_t shard_start(int64_t total_rows, int64_t shard, int64_t shards) {
    return total_rows / shards * shard + wf_min(shard, total_rows % shards);
}

weft_status weft_batcher_next(weft_batcher *batcher) {
    WF_TRY(check_sound(batcher));
    const int64_t steps = weft_batcher_steps_per_epoch(batcher);
    if (steps < 1)
        return WEFT_ERROR_STATE;
    const int64_t step = batcher->next_step++, epoch = step / steps;
    if (!batcher->current.indices || epoch != batcher->current.epoch)
        order_rows(batcher, epoch);
    const int64_t first = step % steps * batcher->batch_size;
    const int64_t total_rows = wf_min(batcher->batch_size, batcher->rows - first);
    const int64_t shard = batcher->options.shard, shards = batcher->options.shards;
    const int64_t begin = shard_start(total_rows, shard, shards);
    batcher->current = (weft_batch){.size = sizeof(weft_batch),
                                    .step = step,
                                    .epoch = epoch,
                                    .rows = shard_start(total_rows, shard + 1, shards) - begin,
                                    .total_rows = total_rows,
                                    .indices = batcher->order + first + begin};
    for (size_t i = 0; i < batcher->columns.count; i++)
        gather(&batcher->columns.items[i], &batcher->current);
    return WEFT_OK;
}

weft_status weft_batcher_seek(weft_batcher *batcher, int64_t step) {
    WF_TRY(check_sound(batcher));
    if (step < 0 || step > INT64_MAX / 2)
        return wf_fail(WEFT_ERROR_ARGUMENT, "cannot seek to step %" PRId64, step);
    batcher->next_step = step;
    return WEFT_OK;
}

static weft_status check_gathered(const weft_batcher *batcher) {
    WF_TRY(check_sound(batcher));
    if (!batcher->current.indices)
        return wf_fail(WEFT_ERROR_STATE, "there is no batch yet: call weft_batcher_next() first");
    return WEFT_OK;
}

weft_status weft_batcher_feed(const weft_batcher *batcher, weft_plan *plan) {
    WF_TRY(check_gathered(batcher));
    for (size_t i = 0; i < batcher->columns.count; i++)
        WF_TRY(weft_feed(plan, batcher->columns.items[i].input, batcher->columns.items[i].batch));
    return WEFT_OK;
}

weft_status weft_batcher_tensor(const weft_batcher *batcher, const weft_value *input,
                                weft_tensor *view) {
    WF_TRY(check_gathered(batcher));
    if (!input)
        return wf_fail_null("input");
    if (!view)
        return wf_fail(WEFT_ERROR_ARGUMENT, "the view to set is NULL");
    const column *c = find_column(batcher, input);
    if (!c)
        return wf_fail(WEFT_ERROR_ARGUMENT, "the batcher has no data for \"%s\"",
                       weft_value_name(input));
    *view = c->batch;
    return WEFT_OK;
}

weft_status weft_batcher_current(const weft_batcher *batcher, weft_batch *batch) {
    WF_TRY(check_gathered(batcher));
    return wf_write_sized(batch, &batcher->current, sizeof batcher->current);
}

/* ---- Adding inputs ---- */

static weft_status check_row_count(const weft_batcher *batcher, const weft_shape *shape) {
    if (shape->rank == 0 || shape->dims[0] == 0)
        return wf_fail(WEFT_ERROR_SHAPE, "data of shape %s has no rows", WF_SHAPE_TEXT(shape));
    const int64_t rows = shape->dims[0];
    if (batcher->columns.count > 0 && rows != batcher->rows)
        return wf_fail(WEFT_ERROR_SHAPE,
                       "the data has %" PRId64 " rows, but that of \"%s\" %" PRId64, rows,
                       weft_value_name(batcher->columns.items[0].input), batcher->rows);
    if (batcher->options.drop_last && rows < batcher->batch_size)
        return wf_fail(WEFT_ERROR_SHAPE, "%" PRId64 " rows do not fill one batch of %" PRId64, rows,
                       batcher->batch_size);
    return WEFT_OK;
}

/* The input's shape, with the data's dimensions where it leaves them open. */
static weft_status choose_shape(const column *c, int64_t rows, weft_shape *shape) {
    const weft_shape declared = weft_value_shape(c->input);
    *shape = declared;
    shape->dims[0] = rows;
    for (int64_t axis = 1; axis < shape->rank && shape->rank == c->data.shape.rank; axis++)
        if (shape->dims[axis] == WEFT_ANY)
            shape->dims[axis] = c->data.shape.dims[axis];
    if (shape->rank == 0 || wf_check_shape(shape) ||
        wf_count_between(shape, 1, shape->rank) != row_length(&c->data))
        return wf_fail(WEFT_ERROR_SHAPE, "rows of data %s cannot supply shape %s",
                       WF_SHAPE_TEXT(&c->data.shape), WF_SHAPE_TEXT(&declared));
    return WEFT_OK;
}

/* A label of 2.5, or of 300 for u8, must not quietly become another. */
static weft_status check_exact(const column *c) {
    const int64_t length = row_length(&c->data);
    column wide = *c;
    wide.batch.dtype = WEFT_F64;
    for (int64_t row = 0; row < c->data.shape.dims[0] && length > 0; row++) {
        gather_row(c, row, c->batch.data);
        gather_row(&wide, row, c->wide_row);
        for (int64_t i = 0; i < length; i++)
            if (wf_load_double(c->batch.data, c->batch.dtype, i) != c->wide_row[i])
                return wf_fail(WEFT_ERROR_DATA, "row %" PRId64 " has %.17g, which %s cannot hold",
                               row, c->wide_row[i], weft_dtype_name(c->batch.dtype));
    }
    return WEFT_OK;
}

static weft_status add_column(weft_batcher *batcher, column added) {
    const weft_dtype dtype = weft_value_dtype(added.input);
    if (batcher->current.indices || find_column(batcher, added.input))
        return wf_fail(WEFT_ERROR_STATE, "add each input once, before the first batch");
    if (!isfinite(added.scale) || !isfinite(added.offset))
        return wf_fail(WEFT_ERROR_ARGUMENT, "the scale and the offset must be finite");
    if (is_scaled(&added) && !wf_is_float(dtype))
        return wf_fail(WEFT_ERROR_DTYPE, "an input of %s cannot be scaled", weft_dtype_name(dtype));
    WF_TRY(wf_check_host_tensor(&added.data));
    WF_TRY(check_row_count(batcher, &added.data.shape));
    const int64_t rows = added.data.shape.dims[0];
    weft_shape shape;
    WF_TRY(choose_shape(
        &added, wf_divide_up(wf_min(batcher->batch_size, rows), batcher->options.shards), &shape));
    added.batch = weft_tensor_view(NULL, dtype, shape, 0);
    for (int byte = 0; byte < 256; byte++)
        added.byte_table[byte] = (float)(byte * added.scale + added.offset);

    const weft_allocator *allocator = &batcher->allocator;
    WF_TRY(WF_APPEND(allocator, &batcher->columns, added));
    column *c = &batcher->columns.items[batcher->columns.count - 1];
    c->batch.data = wf_allocate(allocator, (size_t)wf_tensor_bytes(&c->batch));
    c->wide_row = wf_allocate_zeroed(allocator, (size_t)row_length(&c->data), sizeof(double));
    if (!batcher->order)
        batcher->order = wf_allocate_zeroed(allocator, (size_t)rows, sizeof(int64_t));
    batcher->rows = rows;
    if (!c->batch.data || !c->wide_row || !batcher->order)
        return WEFT_ERROR_MEMORY;
    return wf_is_float(dtype) || dtype == c->data.dtype ? WEFT_OK : check_exact(c);
}

weft_status weft_batcher_add_scaled(weft_batcher *batcher, const weft_value *input,
                                    weft_tensor data, double scale, double offset) {
    WF_TRY(check_sound(batcher));
    /* A NULL input, or the view of a NULL array, comes from an earlier failure. That message
     * explains more than a new one would, so it is kept. */
    if (!input || (!data.data && data.dtype == WEFT_NO_DTYPE))
        batcher->status = wf_fail_null(input ? "array" : "input");
    else if (add_column(batcher,
                        (column){.input = input, .data = data, .scale = scale, .offset = offset}))
        batcher->status = wf_fail_within("batches for \"%s\"", weft_value_name(input));
    if (batcher->status)
        (void)snprintf(batcher->message, sizeof batcher->message, "%s", weft_last_error());
    return batcher->status;
}

weft_status weft_batcher_add(weft_batcher *batcher, const weft_value *input, weft_tensor data) {
    return weft_batcher_add_scaled(batcher, input, data, 1, 0);
}
