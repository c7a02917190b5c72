/* Matrix products: c [m, n] = bias + a [m, k] b [k, n]. Element [i, j] of a matrix x lies at
 * x[i * x_row + j * x_column]. The bias may be NULL. */

/* One tile of a product, of at most 64 sums. With constant sizes they stay in vector registers
 * while the loop goes along k. `lanes` columns of b are read, and the first `columns` are kept. */
WF_ALWAYS_INLINE void product_tile(real *c, const real *a, const real *b, const real *bias,
                                   long rows, long columns, long lanes, long k, long c_row,
                                   long a_row, long a_column, long b_row, long bias_row,
                                   long bias_column) {
    real sums[64];
    for (long i = 0; i < rows * lanes; i++)
        sums[i] = 0;
    for (long s = 0; s < k; s++)
        for (long i = 0; i < rows; i++)
            for (long j = 0; j < lanes; j++)
                sums[i * lanes + j] += a[i * a_row + s * a_column] * b[s * b_row + j];
    for (long i = 0; i < rows; i++)
        for (long j = 0; j < columns; j++)
            c[i * c_row + j] = sums[i * lanes + j] + (bias ? bias[i * bias_row + j * bias_column] : 0);
}

/* The tiles of one strip of columns. If b's rows are not contiguous, there is a panel [k, lanes],
 * into which the strip is copied first. */
WF_ALWAYS_INLINE void product_strip(real *c, const real *a, const real *b, const real *bias,
                                    real *panel, bool packs, long m, long columns, long k,
                                    long rows, long lanes, long c_row, long a_row, long a_column,
                                    long b_row, long b_column, long bias_row, long bias_column) {
    if (packs) {
        for (long s = 0; s < k; s++)
            for (long j = 0; j < lanes; j++)
                panel[s * lanes + j] = j < columns ? b[s * b_row + j * b_column] : 0;
        b = panel;
        b_row = lanes;
    }
    const long whole = m - m % rows;
    for (long i = 0; i < whole; i += rows)
        product_tile(c + i * c_row, a + i * a_row, b, bias ? bias + i * bias_row : NULL, rows,
                     columns, packs ? lanes : columns, k, c_row, a_row, a_column, b_row, bias_row,
                     bias_column);
    if (whole < m)
        product_tile(c + whole * c_row, a + whole * a_row, b, bias ? bias + whole * bias_row : NULL,
                     m - whole, columns, packs ? lanes : columns, k, c_row, a_row, a_column, b_row,
                     bias_row, bias_column);
}

/* c [m, n] = bias + a [m, k] b [k, n], in tiles of `rows` by `lanes`. */
static void product(real *c, const real *a, const real *b, const real *bias, real *panel,
                    bool packs, long m, long n, long k, long rows, long lanes, long c_row,
                    long a_row, long a_column, long b_row, long b_column, long bias_row,
                    long bias_column) {
    const long whole = n - n % lanes;
    for (long j = 0; j < whole; j += lanes)
        product_strip(c + j, a, b + j * b_column, bias ? bias + j * bias_column : NULL, panel,
                      packs, m, lanes, k, rows, lanes, c_row, a_row, a_column, b_row, b_column,
                      bias_row, bias_column);
    if (whole < n)
        product_strip(c + whole, a, b + whole * b_column, bias ? bias + whole * bias_column : NULL,
                      panel, packs, m, n - whole, k, rows, lanes, c_row, a_row, a_column, b_row,
                      b_column, bias_row, bias_column);
}

/* c [m, n] = bias + a [m, k] b [k, n], where both are contiguous along k. Each dot product has
 * partial sums side by side, since a compiler may not reorder a single one. */
static void dot_products(real *c, const real *a, const real *b, const real *bias, long m, long n,
                         long k, long c_row, long a_row, long b_column, long bias_row,
                         long bias_column) {
    const long whole = k - k % 8;
    for (long j = 0; j < n; j++)
        for (long i = 0; i < m; i++) {
            const real *row = a + i * a_row, *column = b + j * b_column;
            real parts[8] = {0};
            for (long s = 0; s < whole; s += 8)
                for (long lane = 0; lane < 8; lane++)
                    parts[lane] += row[s + lane] * column[s + lane];
            real sum = ((parts[0] + parts[4]) + (parts[2] + parts[6])) +
                       ((parts[1] + parts[5]) + (parts[3] + parts[7]));
            for (long s = whole; s < k; s++)
                sum += row[s] * column[s];
            c[i * c_row + j] = sum + (bias ? bias[i * bias_row + j * bias_column] : 0);
        }
}

/* c [m, n] = bias + a [m, k] b [k, n]. The sums are unsigned, so that they wrap. */
static void integer_product(integer *c, const integer *a, const integer *b, const integer *bias,
                            long m, long n, long k, long c_row, long a_row, long a_column,
                            long b_row, long b_column, long bias_row, long bias_column) {
    for (long i = 0; i < m; i++)
        for (long j = 0; j < n; j++) {
            uint64_t sum = bias ? (uint64_t)bias[i * bias_row + j * bias_column] : 0;
            for (long s = 0; s < k; s++)
                sum += (uint64_t)a[i * a_row + s * a_column] * (uint64_t)b[s * b_row + j * b_column];
            c[i * c_row + j] = (integer)sum;
        }
}
