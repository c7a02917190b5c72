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

/* Where column j of b begins. Its columns come in bands of 64 bytes, which start `b_band` apart. */
WF_ALWAYS_INLINE long column_place(long j, long b_column, long b_band) {
    const long band = 64 / (long)sizeof(real);
    return j / band * b_band + j % band * b_column;
}

/* Asks the cache for x[ahead], which need not exist. */
WF_ALWAYS_INLINE void prefetch_number(const real *x, long ahead) {
#if defined(__GNUC__) && (defined(__SSE2__) || defined(__aarch64__))
    __builtin_prefetch((const void *)((uintptr_t)x + (uintptr_t)ahead * sizeof *x));
#else
    (void)x, (void)ahead;
#endif
}

/* One tile of a product, whose sums are at most twelve vectors. That hides the latency of
 * their additions, and fits in the registers. Each row of b has `readable` numbers, of which
 * `columns` count. */
WF_ALWAYS_INLINE void product_tile(real *c, const real *a, const real *b, const real *bias,
                                   long rows, long columns, long readable, long k, long c_row,
                                   long a_row, long a_column, long b_row, long b_band,
                                   long bias_row, long bias_column) {
    const long lanes = vector_lanes(), vectors = (columns + lanes - 1) / lanes;
    const real_vector zero = {0};
    real_vector sums[12];
    WF_UNROLLED
    for (long at = 0; at < 12; at++)
        sums[at] = zero;
    WF_IN_PAIRS
    for (long s = 0; s < k; s++) {
        if (rows > 2 && b_band == k * b_row) /* each band follows the one before */
            prefetch_number(b + s * b_row, b_band);
        WF_UNROLLED
        for (long at = 0; at < rows * vectors; at++) {
            const long i = at / vectors, j = at % vectors * lanes;
            sums[at] += a[i * a_row + s * a_column] *
                        load_vector(b + s * b_row + column_place(j, 1, b_band), readable - j);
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
                                    long b_row, long b_column, long b_band, long bias_row,
                                    long bias_column) {
    if (packs) {
        for (long s = 0; s < k; s++)
            for (long j = 0; j < width; j++)
                panel[s * width + j] = j < columns ? b[s * b_row + j * b_column] : 0;
        b = panel;
        b_row = width;
        b_band = 0; /* the panel is one band */
    }
    const long whole = m - m % rows, readable = packs ? width : columns;
    for (long i = 0; i < whole; i += rows)
        product_tile(c + i * c_row, a + i * a_row, b, bias ? bias + i * bias_row : NULL, rows,
                     columns, readable, k, c_row, a_row, a_column, b_row, b_band, bias_row,
                     bias_column);
    if (whole < m)
        product_tile(c + whole * c_row, a + whole * a_row, b, bias ? bias + whole * bias_row : NULL,
                     m - whole, columns, readable, k, c_row, a_row, a_column, b_row, b_band,
                     bias_row, bias_column);
}

/* c [m, n] = bias + a [m, k] b [k, n]. Unless it packs, the rows of b are contiguous within a band.
 * Those of the bias are too, or else bias_column is 0. A row of the panel has room for 64 bytes. */
static void product(real *c, const real *a, const real *b, const real *bias, real *panel,
                    bool packs, long m, long n, long k, long c_row, long a_row, long a_column,
                    long b_row, long b_column, long b_band, long bias_row, long bias_column) {
    const long vectors = packs ? (sizeof(real_vector) < 64 ? 2 : 1) : m > 2 ? 2 : 8 / m;
    const long rows = 12 / vectors, width = vectors * vector_lanes(), whole = n - n % width;
    for (long j = 0; j < whole; j += width)
        product_strip(c + j, a, b + column_place(j, b_column, b_band),
                      bias ? bias + j * bias_column : NULL, panel, packs, m, width, k, rows, width,
                      c_row, a_row, a_column, b_row, b_column, b_band, bias_row, bias_column);
    if (whole < n)
        product_strip(c + whole, a, b + column_place(whole, b_column, b_band),
                      bias ? bias + whole * bias_column : NULL, panel, packs, m, n - whole, k, rows,
                      width, c_row, a_row, a_column, b_row, b_column, b_band, bias_row,
                      bias_column);
}

WF_ALWAYS_INLINE real sum_of_lanes(real_vector vector) {
    real parts[sizeof(real_vector) / sizeof(real)];
    store_vector(parts, vector, vector_lanes());
    for (long half = vector_lanes() / 2; half > 0; half /= 2)
        for (long i = 0; i < half; i++)
            parts[i] += parts[half + i];
    return parts[0];
}

/* c[j] = bias[j] + a . (column j of b), for `columns` values of j that are `gap` apart. There are
 * at most four, and each has two vectors of partial sums. */
WF_ALWAYS_INLINE void dots_abreast(real *c, const real *a, const real *b, const real *bias,
                                   long columns, long gap, long k, long b_column,
                                   long bias_column) {
    const long lanes = vector_lanes(), whole = k - k % lanes, pairs = k - k % (2 * lanes);
    const real_vector zero = {0};
    real_vector even[4] = {zero, zero, zero, zero}, odd[4] = {zero, zero, zero, zero};
    for (long s = 0; s < pairs; s += 2 * lanes) {
        WF_UNROLLED
        for (long j = 0; j < columns; j++) {
            const real *column = b + j * gap * b_column;
            even[j] += load_vector(a + s, lanes) * load_vector(column + s, lanes);
            odd[j] += load_vector(a + s + lanes, lanes) * load_vector(column + s + lanes, lanes);
        }
    }
    WF_UNROLLED
    for (long j = 0; j < columns; j++) {
        const real *column = b + j * gap * b_column;
        if (pairs < whole)
            even[j] += load_vector(a + pairs, lanes) * load_vector(column + pairs, lanes);
        real sum = sum_of_lanes(even[j] + odd[j]);
        for (long s = whole; s < k; s++)
            sum += a[s] * column[s];
        c[j * gap] = bias ? sum + bias[j * gap * bias_column] : sum;
    }
}

/* c [m, n] = bias + a [m, k] b [k, n], where a and b are both contiguous along k. The four quarters
 * of b are read side by side, since a processor fetches several long runs faster than one. */
static void dot_products(real *c, const real *a, const real *b, const real *bias, long m, long n,
                         long k, long c_row, long a_row, long b_column, long bias_row,
                         long bias_column) {
    const long quarter = n / 4, rest = 4 * quarter;
    for (long j = 0; j < quarter; j++)
        for (long i = 0; i < m; i++)
            dots_abreast(c + i * c_row + j, a + i * a_row, b + j * b_column,
                         bias ? bias + i * bias_row + j * bias_column : NULL, 4, quarter, k,
                         b_column, bias_column);
    for (long i = 0; rest < n && i < m; i++)
        dots_abreast(c + i * c_row + rest, a + i * a_row, b + rest * b_column,
                     bias ? bias + i * bias_row + rest * bias_column : NULL, n - rest, 1, k,
                     b_column, bias_column);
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
