/* Convolution with a 3x3 kernel and a stride of 1 by Winograd's F(2x2, 3x3), which takes 16
 * products for a square of four results in place of 36. With d as the 4x4 pixels under the square:
 *
 *     y = A' [(G weight G') * (B' d B)] A
 *
 *     B' = | 1  0 -1  0 |      A' = | 1  1  1  0 |
 *          | 0  1  1  0 |           | 0  1 -1 -1 |
 *          | 0 -1  1  0 |
 *          | 0  1  0 -1 |
 *
 * The generator has computed G weight G', as [16, channels of x, channels of y]. */

/* (a, b, c, d) becomes B' (a, b, c, d), for the four rows of `length` that are `step` apart. */
WF_ALWAYS_INLINE void winograd_spread(real *rows, long step, long length) {
    KEEP_AS_LOOP
    for (long i = 0; i < length; i++) {
        const real a = rows[i], b = rows[step + i], c = rows[2 * step + i], d = rows[3 * step + i];
        rows[i] = a - c;
        rows[step + i] = b + c;
        rows[2 * step + i] = c - b;
        rows[3 * step + i] = b - d;
    }
}

/* The first two of (a, b, c, d) become A' (a, b, c, d), for four such rows. */
WF_ALWAYS_INLINE void winograd_gather(real *rows, long step, long length) {
    KEEP_AS_LOOP
    for (long i = 0; i < length; i++) {
        const real a = rows[i], b = rows[step + i], c = rows[2 * step + i], d = rows[3 * step + i];
        rows[i] = a + b + c;
        rows[step + i] = b - c - d;
    }
}

/* patches [4, 4, 5, depth] = B' d B for the five squares of a tile, whose corners it gives. */
WF_ALWAYS_INLINE void winograd_read(real *patches, const real *image, const conv_tile *tile,
                                    conv_axis rows, conv_axis columns, long depth) {
    const long plane = 5 * depth;
    for (long p = 0; p < 5; p++)
        for (long i = 0; i < 4; i++)
            for (long j = 0; j < 4; j++) {
                const long row = conv_source(rows, tile->row[p], i);
                const long column = conv_source(columns, tile->column[p], j);
                real *to = patches + (4 * i + j) * plane + p * depth;
                if (row < 0 || column < 0)
                    clear_numbers(to, depth);
                else
                    memcpy(to, image + (row * columns.source + column) * depth,
                           (size_t)depth * sizeof(real));
            }
    winograd_spread(patches, 4 * plane, 4 * plane);
    for (long i = 0; i < 4; i++)
        winograd_spread(patches + 4 * i * plane, plane, plane);
}

/* products [4, 4, 5, 16] = A' [weights * patches] A for 16 channels of y, in the first two rows and
 * columns. Each of the 16 places is a product of matrices. */
WF_ALWAYS_INLINE void winograd_multiply(real *products, const real *patches, const item *weights,
                                        long depth, long width) {
    for (long place = 0; place < 16; place++) {
        const real *first = patches + place * 5 * depth;
        const real *const rows[] = {first, first + depth, first + 2 * depth, first + 3 * depth,
                                    first + 4 * depth};
        real sums[5][64 / sizeof(real)] = {{0}};
        conv_multiply(sums, rows, weights + place * depth * width, NULL, 5, 16, depth, 1, width);
        for (long p = 0; p < 5; p++)
            for (long o = 0; o < 16; o++)
                products[(place * 5 + p) * 16 + o] = sums[p][o];
    }
    winograd_gather(products, 4 * 80, 4 * 80);
    for (long i = 0; i < 2; i++)
        winograd_gather(products + 4 * i * 80, 80, 80);
}

/* y = conv(x, weight) + bias, and then the addend and the clamp, for x [batch, rows, columns,
 * depth] and y with `width` channels, which is at least 16. Five squares are done at a time. */
static void winograd_conv(const real *x, const item *weights, const real *bias, const real *addend,
                          real *y, real *patches, real *products, long batch, conv_axis rows,
                          conv_axis columns, long depth, long width, real low, real high) {
    const long line = (columns.result + 1) / 2, squares = (rows.result + 1) / 2 * line;
    for (long n = 0; n < batch; n++)
        for (long first = 0; first < squares; first += 5) {
            conv_tile tile;
            for (long p = 0; p < 5; p++) {
                tile.row[p] = shorter_of(first + p, squares - 1) / line * 2;
                tile.column[p] = shorter_of(first + p, squares - 1) % line * 2;
            }
            winograd_read(patches, x + n * rows.source * columns.source * depth, &tile, rows,
                          columns, depth);
            for (long start = 0; start < width; start += 16) {
                const long channel = shorter_of(start, width - 16);
                winograd_multiply(products, patches, weights + channel, depth, width);
                for (long p = 0; p < 5; p++)
                    for (long corner = 0; corner < 4; corner++) {
                        const long row = tile.row[p] + corner / 2,
                                   column = tile.column[p] + corner % 2;
                        const long pixel = (n * rows.result + row) * columns.result + column;
                        if (row < rows.result && column < columns.result)
                            conv_finish(y, products + ((corner / 2 * 4 + corner % 2) * 5 + p) * 16,
                                        bias, addend, pixel * width + channel, channel, 16, low,
                                        high);
                    }
            }
        }
}
