/* Between floats and scaled bytes, for tensors [outer, channels, inner] with a scale and a zero
 * point for each channel. */

/* q = round(x / scale) + zero_point, held within [least, least + 255]. NaN gives 0. */
static void quantize(const real *x, const real *scales, const item *zero_points, item *q,
                     long outer, long channels, long inner, long least) {
    for (long row = 0; row < outer; row++)
        for (long c = 0; c < channels; c++)
            for (long i = 0; i < inner; i++) {
                const long at = (row * channels + c) * inner + i;
                const real low = (real)least, high = (real)(least + 255);
                const real level = rint(x[at] / scales[c]) + (real)zero_points[c];
                q[at] = (item)(isnan(level) ? 0 : level < low ? low : level > high ? high : level);
            }
}

/* y = (q - zero_point) * scale */
static void dequantize(const item *q, const real *scales, const item *zero_points, real *y,
                       long outer, long channels, long inner) {
    for (long row = 0; row < outer; row++)
        for (long c = 0; c < channels; c++)
            for (long i = 0; i < inner; i++) {
                const long at = (row * channels + c) * inner + i;
                y[at] = (real)(q[at] - (zero_points ? zero_points[c] : 0)) * scales[c];
            }
}

/* The products below are c [m, n] = bias + a [m, k] w [k, n], where w[s, j] = (b[s, j] +
 * offsets[channel]) * scales[channel]. The channel is s if `by_rows`, and otherwise j. The offsets
 * and the bias may be NULL. Each matrix has strides for its rows and its columns. */
typedef struct byte_layout {
    long by_rows, c_row, c_column, a_row, a_column, b_row, b_column, bias_row, bias_column;
} byte_layout;

/* w[s, j] before it is scaled. */
WF_ALWAYS_INLINE real byte_level(const item *b, const real *offsets, byte_layout at, long s,
                                 long j) {
    const real byte = (real)b[s * at.b_row + j * at.b_column];
    return offsets ? byte + offsets[at.by_rows ? s : j] : byte;
}

/* For few rows, which convert each byte as they read it. A tile has up to four `rows` and 64 sums.
 * The last overlaps the one before, to keep every size constant. */
static void byte_product(real *c, const real *a, const item *b, const real *scales,
                         const real *offsets, const real *bias, byte_layout at, long m, long n,
                         long k, long rows, long lanes) {
    for (long left = 0; left < n; left += lanes)
        for (long top = 0; top < m; top += rows) {
            const long i = shorter_of(top, m - rows), j = shorter_of(left, n - lanes);
            real sums[64] = {0};
            for (long s = 0; s < k; s++) {
                const real *from = a + i * at.a_row + s * at.a_column;
                const real scale = at.by_rows ? scales[s] : 1, a0 = from[0] * scale;
                const real a1 = rows > 1 ? from[at.a_row] * scale : 0;
                const real a2 = rows > 2 ? from[2 * at.a_row] * scale : 0;
                const real a3 = rows > 3 ? from[3 * at.a_row] * scale : 0;
                KEEP_TRIPS_APART;
                for (long o = 0; o < lanes; o++) {
                    const real level = byte_level(b, offsets, at, s, j + o);
                    sums[o] += a0 * level;
                    if (rows > 1)
                        sums[lanes + o] += a1 * level;
                    if (rows > 2)
                        sums[2 * lanes + o] += a2 * level;
                    if (rows > 3)
                        sums[3 * lanes + o] += a3 * level;
                }
            }
            for (long p = i; p < i + rows; p++)
                for (long o = j; o < j + lanes; o++) {
                    const real sum = sums[(p - i) * lanes + o - j] * (at.by_rows ? 1 : scales[o]);
                    c[p * at.c_row + o * at.c_column] =
                        bias ? sum + bias[p * at.bias_row + o * at.bias_column] : sum;
                }
        }
}

/* For many rows, which share the conversion: `depth` rows of a strip of w are written to the panel
 * at a time, and their products are added to c. A row of the panel has room for 128 bytes, and
 * those of c are contiguous. The last strip overlaps the one before. */
static void byte_product_by_panels(real *c, const real *a, const item *b, const real *scales,
                                   const real *offsets, const real *bias, real *panel,
                                   byte_layout at, long m, long n, long k, long depth) {
    const long width = shorter_of(n, 2 * vector_lanes()), band = 64 / (long)sizeof(real);
    for (long start = 0; start < n; start += width) {
        const long left = shorter_of(start, n - width);
        for (long i = 0; i < m; i++)
            for (long j = left; j < left + width; j++)
                c[i * at.c_row + j] = bias ? bias[i * at.bias_row + j * at.bias_column] : 0;
        for (long top = 0; top < k; top += depth) {
            const long count = shorter_of(depth, k - top);
            for (long s = 0; s < count; s++)
                for (long j = 0; j < width; j++)
                    panel[s * width + j] = byte_level(b, offsets, at, top + s, left + j) *
                                           scales[at.by_rows ? top + s : left + j];
            product_strip(c + left, a + top * at.a_column, panel, c + left, NULL, false, m, width,
                          count, 6, width, at.c_row, at.a_row, at.a_column, width, 1, band,
                          at.c_row, 1);
        }
    }
}
