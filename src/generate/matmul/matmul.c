/* Matrix products. A function after one is a step of its own, which works in place on a result that
 * is still in the cache, so "fused_matmul" has no template. */
#include "ops/matmul/matmul.h"

#include <inttypes.h>

#include "base/address_range.h"
#include "generate/generator.h"
#include "generate/quantize/bytes.h"
#include "ops/loop/loop.h"

/* With fewer rows, copying b costs about as much as the product. */
enum { FEWEST_ROWS_TO_PACK = 4, PANEL_BYTES = 64 };

/* One row of this length is faster as dot products, unless the weights are in several bands. */
enum { LONG_DOT_PRODUCT = 256 };

typedef struct matrix {
    const weft_tensor *tensor; /* NULL for no bias */
    int64_t rows, columns, row_stride, column_stride;
} matrix;

/* The last two axes. The stride of one that is missing, or has a single element, is 0. */
static matrix matrix_of(const weft_tensor *tensor) {
    const int64_t rank = tensor ? tensor->shape.rank : 0;
    const int64_t rows = rank > 1 ? tensor->shape.dims[rank - 2] : 1;
    const int64_t columns = rank > 0 ? tensor->shape.dims[rank - 1] : 1;
    return (matrix){tensor, rows, columns, rows > 1 ? tensor->strides[rank - 2] : 0,
                    columns > 1 ? tensor->strides[rank - 1] : 0};
}

static int64_t panel_columns(weft_dtype dtype) {
    return PANEL_BYTES / (int64_t)(dtype == WEFT_F64 ? sizeof(double) : sizeof(float));
}

static bool is_narrower_than_a_panel(matrix b) {
    return b.columns < panel_columns(b.tensor->dtype);
}

/* `band_stride` is 0 unless b is from in_bands(). */
static void emit_matrices(wf_generator *out, matrix c, matrix a, matrix b, matrix bias,
                          int64_t band_stride) {
    const weft_dtype dtype = c.tensor->dtype;
    const int64_t m = c.rows, n = c.columns, k = a.columns;
    const int64_t band = panel_columns(dtype);
    const bool are_along_k = a.column_stride == 1 && b.row_stride == 1;
    const bool packs = (n > 1 && b.column_stride != 1) ||
                       (m > FEWEST_ROWS_TO_PACK && k > 1 && is_narrower_than_a_panel(b));
    if (!wf_is_float(dtype))
        WF_CALL(out, "integer_product", c.tensor, a.tensor, b.tensor, bias.tensor, m, n, k,
                c.row_stride, a.row_stride, a.column_stride, b.row_stride, b.column_stride,
                bias.row_stride, bias.column_stride);
    else if (are_along_k && wf_min(m, n) < FEWEST_ROWS_TO_PACK)
        WF_CALL(out, "dot_products", c.tensor, a.tensor, b.tensor, bias.tensor, m, n, k,
                c.row_stride, a.row_stride, b.column_stride, bias.row_stride, bias.column_stride);
    else
        WF_CALL(out, "product", c.tensor, a.tensor, b.tensor, bias.tensor,
                packs ? wf_workspace(out, dtype, k * band) : NULL, packs, m, n, k, c.row_stride,
                a.row_stride, a.column_stride, b.row_stride, b.column_stride,
                band_stride ? band_stride : band * b.column_stride, bias.row_stride,
                bias.column_stride);
}

/* ---- Quantised weights ---- */

static matrix transposed(matrix x) {
    return (matrix){x.tensor, x.columns, x.rows, x.column_stride, x.row_stride};
}

/* The operand that is kept as bytes, as the b of c = a b, or else of c' = b' a'. */
typedef struct byte_operand {
    wf_byte_matrix parts; /* its `bytes` are NULL if there is no such operand */
    int64_t row_stride, column_stride;
    bool is_first;
} byte_operand;

/* A model that trains reads weights both ways, so there they are stored as they lie. */
static byte_operand as_bytes(wf_generator *out, const weft_tensor *operand, bool is_first) {
    const matrix b = is_first ? transposed(matrix_of(operand)) : matrix_of(operand);
    const bool is_turned = out->trains && b.column_stride > b.row_stride;
    const matrix stored = is_turned ? transposed(b) : b;
    weft_tensor view = *operand;
    view.shape = WEFT_SHAPE(stored.rows, stored.columns);
    view.strides[0] = stored.row_stride;
    view.strides[1] = stored.column_stride;
    const wf_byte_matrix *parts =
        operand->shape.rank == 2 ? wf_as_byte_matrix(out, &view, stored.columns) : NULL;
    if (!parts)
        return (byte_operand){0};
    byte_operand found = {*parts, is_turned ? 1 : b.columns, is_turned ? b.rows : 1, is_first};
    found.parts.has_rows_as_channels ^= is_turned;
    return found;
}

static void emit_with_bytes(wf_generator *out, matrix c, matrix a, const byte_operand *b,
                            matrix bias) {
    enum { TILE_ROWS = 4, TILE_SUMS = 64, PANEL_ROWS = 32, PANEL_COLUMNS = 32 };
    const wf_byte_matrix *w = &b->parts;
    const int64_t m = c.rows, n = c.columns, k = a.columns, depth = wf_min(k, PANEL_ROWS);
    const wf_argument layout = WF_LIST_OF(w->has_rows_as_channels, c.row_stride, c.column_stride,
                                          a.row_stride, a.column_stride, b->row_stride,
                                          b->column_stride, bias.row_stride, bias.column_stride);
    if (m > TILE_ROWS && c.column_stride == 1 && n >= PANEL_COLUMNS)
        WF_CALL(out, "byte_product_by_panels", c.tensor, a.tensor, w->bytes, w->scales, w->offsets,
                bias.tensor, wf_workspace(out, WEFT_F32, depth * PANEL_COLUMNS), layout, m, n, k,
                depth);
    else
        WF_CALL(out, "byte_product", c.tensor, a.tensor, w->bytes, w->scales, w->offsets,
                bias.tensor, layout, m, n, k, wf_min(m, TILE_ROWS),
                wf_min(n, TILE_SUMS / (m > 2 ? TILE_ROWS : m)));
}

/* ---- Batches are loops round the call ---- */

/* The tensor without its first axis, which `counter` walks. A broadcast one stays where it is. */
static const weft_tensor *in_batch(wf_generator *out, const weft_tensor *tensor, int64_t rank,
                                   const char *counter) {
    if (tensor->shape.rank < rank)
        return tensor;
    const weft_tensor first = wf_row_of(tensor, 0);
    return wf_moving(out, &first, counter, tensor->shape.dims[0] > 1 ? tensor->strides[0] : 0);
}

/* Frozen weights [k, n] are stored again as [bands, k, columns of a band], so that a tile reads
 * them in their order. A band is a panel wide, or has all the columns if that does not divide them.
 * NULL if b is to be read where it lies: a model that trains would need it in flash both ways. */
static const weft_tensor *in_bands(wf_generator *out, const weft_tensor *b, matrix a) {
    const matrix layout = matrix_of(b);
    weft_tensor elements;
    if (out->trains || b->shape.rank != 2 || !wf_is_float(b->dtype) ||
        is_narrower_than_a_panel(layout) || wf_byte_span_of(b).bytes < wf_tensor_bytes(b) ||
        !wf_is_known(out, b, &elements))
        return NULL;
    const int64_t panel = panel_columns(b->dtype);
    const int64_t band = layout.columns % panel ? layout.columns : panel;
    const bool suits_dot_products =
        a.rows == 1 && a.column_stride == 1 && a.columns >= LONG_DOT_PRODUCT;
    if (band == layout.columns && (layout.column_stride == 1 || suits_dot_products))
        return NULL;
    const char *key = wf_format(out, "%p %s %" PRId64 " %" PRId64, b->data,
                                WF_SHAPE_TEXT(&b->shape), layout.row_stride, layout.column_stride);
    const weft_tensor *table = wf_name_map_get(&out->tables, key);
    if (table)
        return table;
    elements.shape = WEFT_SHAPE(layout.columns / band, layout.rows, band);
    elements.strides[0] = band * layout.column_stride;
    elements.strides[1] = layout.row_stride;
    elements.strides[2] = layout.column_stride;
    table = wf_table(out, &elements);
    wf_remember(out, &out->tables, key, (void *)table);
    const char *label = wf_storage_at(out, b->data)->label;
    if (label && !out->status)
        wf_storage_at(out, table->data)->label = wf_format(out, "%s, in bands", label);
    return table;
}

void wf_emit_product(wf_generator *out, const weft_tensor *c, const weft_tensor *a,
                     const weft_tensor *b, const weft_tensor *bias) {
    if (out->status || wf_count(&c->shape) == 0)
        return;
    if (matrix_of(a).columns == 0) {
        if (bias)
            wf_emit_copy(out, c, bias);
        else
            wf_emit_fill(out, c, 0);
        return;
    }
    byte_operand bytes = as_bytes(out, b, false);
    if (!bytes.parts.bytes)
        bytes = as_bytes(out, a, true);
    const weft_tensor *bands = bytes.parts.bytes ? NULL : in_bands(out, b, matrix_of(a));
    const weft_tensor *strided_bias = (uint64_t)matrix_of(bias).column_stride > 1 ? bias : NULL;
    const weft_tensor *whole_c = c;
    bias = strided_bias ? NULL : bias;
    const int indent = out->indent;
    for (int64_t rank = c->shape.rank; rank > 2 && !out->status; rank--) {
        const char **counter = &out->batch_counters[out->indent - indent];
        if (!*counter)
            *counter = wf_new_identifier(out, &out->identifiers, "batch");
        if (c->shape.dims[0] > 1) {
            wf_start_line(out, "for (long %s = 0; %s < %" PRId64 "; %s++) {\n", *counter, *counter,
                          c->shape.dims[0], *counter);
            out->indent++;
        }
        a = in_batch(out, a, rank, *counter);
        b = in_batch(out, b, rank, *counter);
        c = in_batch(out, c, rank, *counter);
    }
    if (bytes.is_first)
        emit_with_bytes(out, transposed(matrix_of(c)), transposed(matrix_of(b)), &bytes,
                        transposed(matrix_of(bias)));
    else if (bytes.parts.bytes)
        emit_with_bytes(out, matrix_of(c), matrix_of(a), &bytes, matrix_of(bias));
    else if (!out->status)
        emit_matrices(out, matrix_of(c), matrix_of(a), matrix_of(bands ? bands : b),
                      matrix_of(bias), bands && bands->shape.dims[0] > 1 ? bands->strides[0] : 0);
    while (out->indent > indent)
        wf_close_block(out);
    if (strided_bias)
        wf_emit_formula(out, (wf_formula){.function = WF_FN_ADD}, whole_c, whole_c, strided_bias);
}

/* ---- The op ---- */

/* A view that has the tensor's batch axes, if the product has any, and then this matrix. */
static weft_tensor with_matrix(weft_tensor tensor, bool is_batched, matrix last) {
    const int64_t rank = tensor.shape.rank = is_batched ? tensor.shape.rank : 2;
    tensor.shape.dims[rank - 2] = last.rows;
    tensor.shape.dims[rank - 1] = last.columns;
    tensor.strides[rank - 2] = last.row_stride;
    tensor.strides[rank - 1] = last.column_stride;
    return tensor;
}

static void emit_matmul(wf_generator *out, const weft_compute_context *context) {
    const weft_tensor *const *in = context->inputs;
    const wf_matmul_geometry g = wf_matmul_geometry_of(
        wf_form_of(context->attributes), in[WF_MATMUL_A], in[WF_MATMUL_B], context->outputs[0]);
    const bool is_batched = g.batch_rank > 0;
    const weft_tensor a = with_matrix(*in[WF_MATMUL_A], is_batched,
                                      (matrix){NULL, g.m, g.k, g.a_row_stride, g.a_column_stride});
    const weft_tensor b = with_matrix(*in[WF_MATMUL_B], is_batched,
                                      (matrix){NULL, g.k, g.n, g.b_row_stride, g.b_column_stride});
    const weft_tensor c =
        with_matrix(*context->outputs[0], is_batched, (matrix){NULL, g.m, g.n, g.n, 1});
    wf_emit_product(out, &c, &a, &b, in[WF_MATMUL_BIAS]);
}

const wf_template wf_matmul_templates[] = {{"matmul", emit_matmul, NULL}, {0}};
