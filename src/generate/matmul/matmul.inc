/* Matrix products: c [m, n] = bias + a [m, k] b [k, n]. Element [i, j] of a matrix x lies at
 * x[i * x_row + j * x_column]. The bias may be NULL. */

/* As many numbers as one instruction takes, where the compiler has such a type. Elsewhere it is a
 * single number, and the same code serves. */
#if defined(__GNUC__) && defined(__AVX512F__)
typedef real real_vector __attribute__((vector_size(64)));
#elif defined(__GNUC__) && defined(__AVX__)
typedef real real_vector __attribute__((vector_size(32)));
#elif defined(__GNUC__) && (defined(__SSE2__) || defined(__aarch64__) || defined(__wasm_simd128__))
typedef real real_vector __attribute__((vector_size(16)));
#else
typedef real real_vector;
#endif

WF_ALWAYS_INLINE long vector_lanes(void) {
    return (long)(sizeof(real_vector) / sizeof(real));
}

/* These go before loops. Sums stay in registers only if the loop over them is unrolled. */
#if defined(__GNUC__) && __GNUC__ >= 8 && !defined(__OPTIMIZE_SIZE__)
#define WF_UNROLLED _Pragma("GCC unroll 12")
#define WF_IN_PAIRS _Pragma("GCC unroll 2")
#else
#define WF_UNROLLED
#define WF_IN_PAIRS
#endif

/* The first `count` numbers at x, or as many as fit. Zeros follow them. */
WF_ALWAYS_INLINE real_vector load_vector(const real *x, long count) {
    real_vector vector = {0};
    memcpy(&vector, x, (size_t)(count < vector_lanes() ? count : vector_lanes()) * sizeof *x);
    return vector;
}

WF_ALWAYS_INLINE void store_vector(real *x, real_vector vector, long count) {
    memcpy(x, &vector, (size_t)(count < vector_lanes() ? count : vector_lanes()) * sizeof *x);
}

/* One tile of a product, whose sums are at most twelve vectors. That hides the latency of
 * their additions, and fits in the registers. Each row of b has `readable` numbers, of which
 * `columns` count. */
WF_ALWAYS_INLINE void product_tile(real *c, const real *a, const real *b, const real *bias,
                                   long rows, long columns, long readable, long k, long c_row,
                                   long a_row, long a_column, long b_row, long bias_row,
                                   long bias_column) {
    const long lanes = vector_lanes(), vectors = (columns + lanes - 1) / lanes;
    const real_vector zero = {0};
    real_vector sums[12];
    WF_UNROLLED
    for (long at = 0; at < 12; at++)
        sums[at] = zero;
    WF_IN_PAIRS
    for (long s = 0; s < k; s++) {
        WF_UNROLLED
        for (long at = 0; at < rows * vectors; at++) {
            const long i = at / vectors, j = at % vectors * lanes;
            sums[at] += a[i * a_row + s * a_column] * load_vector(b + s * b_row + j, readable - j);
        }
    }
    WF_UNROLLED
    for (long at = 0; at < rows * vectors; at++) {
        const long i = at / vectors, j = at % vectors * lanes;
        if (bias)
            sums[at] += bias_column ? load_vector(bias + i * bias_row + j, columns - j)
                                    : zero + bias[i * bias_row];
        store_vector(c + i * c_row + j, sums[at], columns - j);
    }
}

/* The tiles of one strip of columns. With a panel [k, width], that part of b is first copied into
 * it, so that its rows are contiguous and whole. */
WF_ALWAYS_INLINE void product_strip(real *c, const real *a, const real *b, const real *bias,
                                    real *panel, bool packs, long m, long columns, long k,
                                    long rows, long width, long c_row, long a_row, long a_column,
                                    long b_row, long b_column, long bias_row, long bias_column) {
    if (packs) {
        for (long s = 0; s < k; s++)
            for (long j = 0; j < width; j++)
                panel[s * width + j] = j < columns ? b[s * b_row + j * b_column] : 0;
        b = panel;
        b_row = width;
    }
    const long whole = m - m % rows, readable = packs ? width : columns;
    for (long i = 0; i < whole; i += rows)
        product_tile(c + i * c_row, a + i * a_row, b, bias ? bias + i * bias_row : NULL, rows,
                     columns, readable, k, c_row, a_row, a_column, b_row, bias_row, bias_column);
    if (whole < m)
        product_tile(c + whole * c_row, a + whole * a_row, b, bias ? bias + whole * bias_row : NULL,
                     m - whole, columns, readable, k, c_row, a_row, a_column, b_row, bias_row,
                     bias_column);
}

/* c [m, n] = bias + a [m, k] b [k, n]. Unless it packs, the rows of b are contiguous. Those of the
 * bias are too, or else bias_column is 0. A row of the panel has room for 64 bytes. */
static void product(real *c, const real *a, const real *b, const real *bias, real *panel,
                    bool packs, long m, long n, long k, long c_row, long a_row, long a_column,
                    long b_row, long b_column, long bias_row, long bias_column) {
    const long vectors = packs ? (sizeof(real_vector) < 64 ? 2 : 1) : m > 2 ? 2 : 8 / m;
    const long rows = 12 / vectors, width = vectors * vector_lanes(), whole = n - n % width;
    for (long j = 0; j < whole; j += width)
        product_strip(c + j, a, b + j * b_column, bias ? bias + j * bias_column : NULL, panel,
                      packs, m, width, k, rows, width, c_row, a_row, a_column, b_row, b_column,
                      bias_row, bias_column);
    if (whole < n)
        product_strip(c + whole, a, b + whole * b_column, bias ? bias + whole * bias_column : NULL,
                      panel, packs, m, n - whole, k, rows, width, c_row, a_row, a_column, b_row,
                      b_column, bias_row, bias_column);
}

/* The sum of x[s] * y[s], with four vectors of partial sums. */
WF_ALWAYS_INLINE real dot_product(const real *x, const real *y, long count) {
    const long lanes = vector_lanes(), fours = count - count % (4 * lanes);
    const long whole = count - count % lanes;
    const real_vector zero = {0};
    real_vector sums[4] = {zero, zero, zero, zero};
    for (long s = 0; s < fours; s += 4 * lanes) {
        WF_UNROLLED
        for (long i = 0; i < 4; i++)
            sums[i] +=
                load_vector(x + s + i * lanes, lanes) * load_vector(y + s + i * lanes, lanes);
    }
    for (long s = fours; s < whole; s += lanes)
        sums[0] += load_vector(x + s, lanes) * load_vector(y + s, lanes);
    real parts[sizeof(real_vector) / sizeof(real)];
    store_vector(parts, (sums[0] + sums[1]) + (sums[2] + sums[3]), lanes);
    for (long half = lanes / 2; half > 0; half /= 2)
        for (long i = 0; i < half; i++)
            parts[i] += parts[half + i];
    for (long s = whole; s < count; s++)
        parts[0] += x[s] * y[s];
    return parts[0];
}

/* c [m, n] = bias + a [m, k] b [k, n], where a and b are both contiguous along k. */
static void dot_products(real *c, const real *a, const real *b, const real *bias, long m, long n,
                         long k, long c_row, long a_row, long b_column, long bias_row,
                         long bias_column) {
    for (long j = 0; j < n; j++)
        for (long i = 0; i < m; i++)
            c[i * c_row + j] = dot_product(a + i * a_row, b + j * b_column, k) +
                               (bias ? bias[i * bias_row + j * bias_column] : 0);
}

/* c [m, n] = bias + a [m, k] b [k, n]. The sums are unsigned, so that they wrap. */
static void integer_product(integer *c, const integer *a, const integer *b, const integer *bias,
                            long m, long n, long k, long c_row, long a_row, long a_column,
                            long b_row, long b_column, long bias_row, long bias_column) {
    for (long i = 0; i < m; i++)
        for (long j = 0; j < n; j++) {
            uint64_t sum = bias ? (uint64_t)bias[i * bias_row + j * bias_column] : 0;
            for (long s = 0; s < k; s++)
                sum +=
                    (uint64_t)a[i * a_row + s * a_column] * (uint64_t)b[s * b_row + j * b_column];
            c[i * c_row + j] = (integer)sum;
        }
}
