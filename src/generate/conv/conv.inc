/* Convolution of channels-last images. The same kernels compute y from x, and transposed, x from y.
 * So the image that is read is called the source, and the other the result. Their weights are
 * [taps, depth, result channels], where `depth` is the source's channels in one group.
 *
 * The work is done in tiles of up to five rows of 64 bytes, which stay in vector registers. */

/* Along one axis, tap t of result i reads the source at (i * step + t * dilation - before) /
 * spacing, if that is a whole number and inside it. The stride is `step` going forward, and
 * `spacing` in the transpose, which also negates `dilation` and `before`. */
typedef struct conv_axis {
    long source, result, kernel, step, spacing, dilation, before;
} conv_axis;

/* That position, or -1. */
WF_ALWAYS_INLINE long conv_source(conv_axis axis, long result, long tap) {
    const long spaced = result * axis.step + tap * axis.dilation - axis.before;
    const bool is_inside = spaced >= 0 && spaced < axis.source * axis.spacing;
    return is_inside && spaced % axis.spacing == 0 ? spaced / axis.spacing : -1;
}

/* Whether a tap falls between the source's pixels, for results that are `phase` into a stride. */
WF_ALWAYS_INLINE bool conv_skips(conv_axis axis, long phase, long tap) {
    return (phase + tap * axis.dilation - axis.before) % axis.spacing != 0;
}

/* sums[p][o] += sum(a[p][k * a_step] * b[k * b_step + o] for k < depth), for p < rows and o <
 * lanes. If there are `offsets`, offsets[o] is first added to b. The rows are written out because
 * compilers vectorise that best. */
WF_ALWAYS_INLINE void conv_multiply(real sums[][64 / sizeof(real)], const real *const a[],
                                    const item *b, const real *offsets, long rows, long lanes,
                                    long depth, long a_step, long b_step) {
    for (long k = 0; k < depth; k++) {
        KEEP_TRIPS_APART;
        const real a0 = a[0][k * a_step];
        const real a1 = rows > 1 ? a[1][k * a_step] : 0, a2 = rows > 2 ? a[2][k * a_step] : 0;
        const real a3 = rows > 3 ? a[3][k * a_step] : 0, a4 = rows > 4 ? a[4][k * a_step] : 0;
        for (long o = 0; o < lanes; o++) {
            const real stored = (real)b[k * b_step + o];
            const real factor = offsets ? stored + offsets[o] : stored;
            sums[0][o] += a0 * factor;
            if (rows > 1)
                sums[1][o] += a1 * factor;
            if (rows > 2)
                sums[2][o] += a2 * factor;
            if (rows > 3)
                sums[3][o] += a3 * factor;
            if (rows > 4)
                sums[4][o] += a4 * factor;
        }
    }
}

/* result[at + o] = clamp(sums[o] + bias[channel + o] + addend[at + o], low, high) for o < lanes */
WF_ALWAYS_INLINE void conv_finish(real *result, const real *sums, const real *bias,
                                  const real *addend, long at, long channel, long lanes, real low,
                                  real high) {
    KEEP_AS_LOOP
    for (long o = 0; o < lanes; o++) {
        real sum = bias ? sums[o] + bias[channel + o] : sums[o];
        sum = addend ? sum + addend[at + o] : sum;
        sum = low > -INFINITY && sum < low ? low : sum;
        result[at + o] = high < INFINITY && sum > high ? high : sum;
    }
}

/* The places of a tile's pixels in the result. */
typedef struct conv_tile {
    long row[5], column[5];
} conv_tile;

/* Adds every tap's products for a tile. `image` begins at the group's first channel, and `weights`
 * at the tile's. A tap outside the image reads `zeros`, which is absent if there is no such tap. */
WF_ALWAYS_INLINE void conv_add_taps(real sums[][64 / sizeof(real)], const real *image,
                                    const item *weights, const real *offsets, const real *zeros,
                                    const conv_tile *tile, conv_axis rows, conv_axis columns,
                                    long groups, long depth, long width, long pixels, long lanes) {
    for (long i = 0; i < rows.kernel; i++)
        for (long j = 0; j < columns.kernel; j++) {
            if (conv_skips(rows, tile->row[0], i) || conv_skips(columns, tile->column[0], j))
                continue;
            const real *under[5] = {0};
            for (long p = 0; p < pixels; p++) {
                const long row = zeros ? conv_source(rows, tile->row[p], i)
                                       : tile->row[p] * rows.step + i * rows.dilation - rows.before;
                const long column =
                    zeros ? conv_source(columns, tile->column[p], j)
                          : tile->column[p] * columns.step + j * columns.dilation - columns.before;
                under[p] = zeros && (row | column) < 0
                               ? zeros
                               : image + (row * columns.source + column) * groups * depth;
            }
            conv_multiply(sums, under, weights + (i * columns.kernel + j) * depth * groups * width,
                          offsets, pixels, lanes, depth, 1, groups * width);
        }
}

/* result[n, i, o] = bias[o] + sum(source[n, position of tap t, c] * weights[t, c, o]), over the
 * taps and the `depth` channels of o's group, which has `width` results. Then the addend and the
 * clamp. Weights that are bytes stand for (weights[t, c, o] + offsets[o]) * scales[o].
 *
 * A tile has `pixels` by `lanes` results. Its pixels are at one phase of the transpose's stride, so
 * they use the same taps. The last tile overlaps the one before, to keep every size constant. */
static void conv(const real *source, const item *weights, const real *scales, const real *offsets,
                 const real *bias, const real *addend, const real *zeros, real *result, long batch,
                 conv_axis rows, conv_axis columns, long groups, long depth, long width,
                 long pixels, long lanes, real low, real high) {
    const long down = shorter_of(rows.spacing, rows.result);
    const long across = shorter_of(columns.spacing, columns.result);
    for (long pass = 0; pass < batch * down * across; pass++) {
        const long n = pass / (down * across), top = pass / across % down, left = pass % across;
        const long line = (columns.result - left + columns.spacing - 1) / columns.spacing;
        const long count = (rows.result - top + rows.spacing - 1) / rows.spacing * line;
        const real *image = source + n * rows.source * columns.source * groups * depth;
        for (long first = 0; first < count; first += pixels) {
            conv_tile tile = {{0}, {0}};
            for (long p = 0; p < pixels; p++) {
                const long pixel = shorter_of(first + p, count - 1);
                tile.row[p] = top + pixel / line * rows.spacing;
                tile.column[p] = left + pixel % line * columns.spacing;
            }
            for (long group = 0; group < groups; group++)
                for (long start = 0; start < width; start += lanes) {
                    const long channel = group * width + shorter_of(start, width - lanes);
                    real sums[5][64 / sizeof(real)] = {{0}};
                    conv_add_taps(sums, image + group * depth, weights + channel,
                                  offsets ? offsets + channel : NULL, zeros, &tile, rows, columns,
                                  groups, depth, width, pixels, lanes);
                    for (long p = 0; p < pixels; p++) {
                        for (long o = 0; scales && o < lanes; o++)
                            sums[p][o] *= scales[channel + o];
                        const long pixel =
                            (n * rows.result + tile.row[p]) * columns.result + tile.column[p];
                        conv_finish(result, sums[p], bias, addend, pixel * groups * width + channel,
                                    channel, lanes, low, high);
                    }
                }
        }
    }
}

/* result[n, i, c] = bias[c] + sum(source[n, position of tap t, c] * weights[t, c]) over the taps,
 * for `lanes` channels at a time. Then the addend and the clamp. Bytes are read as in conv(). */
static void depthwise_conv(const real *source, const item *weights, const real *scales,
                           const real *offsets, const real *bias, const real *addend, real *result,
                           long batch, conv_axis rows, conv_axis columns, long channels, long lanes,
                           real low, real high) {
    for (long line = 0; line < batch * rows.result; line++)
        for (long across = 0; across < columns.result; across++)
            for (long start = 0; start < channels; start += lanes) {
                const long channel = shorter_of(start, channels - lanes);
                real sums[128 / sizeof(real)] = {0};
                for (long i = 0; i < rows.kernel; i++) {
                    const long row = conv_source(rows, line % rows.result, i);
                    for (long j = 0; row >= 0 && j < columns.kernel; j++) {
                        const long column = conv_source(columns, across, j);
                        if (column < 0)
                            continue;
                        const long pixel =
                            (line / rows.result * rows.source + row) * columns.source + column;
                        const real *under = source + pixel * channels + channel;
                        const item *tap = weights + (i * columns.kernel + j) * channels + channel;
                        for (long c = 0; c < lanes; c++)
                            sums[c] += under[c] * (offsets ? (real)tap[c] + offsets[channel + c]
                                                           : (real)tap[c]);
                    }
                }
                for (long c = 0; scales && c < lanes; c++)
                    sums[c] *= scales[channel + c];
                conv_finish(result, sums, bias, addend,
                            (line * columns.result + across) * channels + channel, channel, lanes,
                            low, high);
            }
}

/* The first result whose tap is at or beyond `position` in the source, going forward. */
WF_ALWAYS_INLINE long conv_first_reaching(conv_axis axis, long tap, long position) {
    const long distance = position + axis.before - tap * axis.dilation;
    return distance <= 0 ? 0 : shorter_of((distance + axis.step - 1) / axis.step, axis.result);
}

/* For one tap, sums[p][o] += sum(x[under the tap, from[p]] * y[pixel, o]) over the pixels of lines
 * [begin, end) of y. `x_channels` and `y_channels` are those of all the groups. */
WF_ALWAYS_INLINE void conv_add_lines(real sums[][64 / sizeof(real)], const real *x, const item *y,
                                     const long from[], conv_axis rows, conv_axis columns, long tap,
                                     long begin, long end, long left, long right, long x_channels,
                                     long y_channels, long channels, long lanes) {
    const long column = conv_source(columns, left, tap % columns.kernel);
    for (long line = begin; line < end; line++) {
        const long row = conv_source(rows, line % rows.result, tap / columns.kernel);
        if (row < 0)
            continue;
        const long pixel = (line / rows.result * rows.source + row) * columns.source + column;
        const real *under[5] = {0};
        for (long p = 0; p < channels; p++)
            under[p] = x + pixel * x_channels + from[p];
        conv_multiply(sums, under, y + (line * columns.result + left) * y_channels, NULL, channels,
                      lanes, right - left, columns.step * x_channels, y_channels);
    }
}

/* weights[o, c, t] = sum(y[n, i, o] * x[n, position of tap t, c]) over the images and their pixels,
 * for the `depth` channels c of o's group, which has `width` channels of y.
 *
 * A tile has `channels` of x by `lanes` of y. Pixels are added in blocks of `lines` by `run`, so
 * that a long sum stays accurate. */
static void conv_weight_gradient(const real *x, const item *y, real *weights, long batch,
                                 conv_axis rows, conv_axis columns, long groups, long depth,
                                 long width, long channels, long lanes, long lines, long run) {
    const long taps = rows.kernel * columns.kernel, strips = (width + lanes - 1) / lanes;
    clear_numbers(weights, groups * width * depth * taps);
    for (long begin = 0; begin < batch * rows.result; begin += lines)
        for (long tap = 0; tap < taps; tap++) {
            const long end = shorter_of(begin + lines, batch * rows.result);
            const long stop = conv_first_reaching(columns, tap % columns.kernel, columns.source);
            for (long left = conv_first_reaching(columns, tap % columns.kernel, 0); left < stop;
                 left += run)
                for (long strip = 0; strip < groups * strips; strip++)
                    for (long first = 0; first < depth; first += channels) {
                        const long group = strip / strips, wanted = strip % strips * lanes;
                        const long start = shorter_of(wanted, width - lanes);
                        real sums[5][64 / sizeof(real)] = {{0}};
                        long from[5] = {0};
                        for (long p = 0; p < channels; p++)
                            from[p] = group * depth + shorter_of(first + p, depth - 1);
                        conv_add_lines(sums, x, y + group * width + start, from, rows, columns, tap,
                                       begin, end, left, shorter_of(left + run, stop),
                                       groups * depth, groups * width, channels, lanes);
                        for (long p = 0; p < channels && first + p < depth; p++)
                            for (long o = wanted - start; o < lanes; o++)
                                weights[((group * width + start + o) * depth + first + p) * taps +
                                        tap] += sums[p][o];
                    }
        }
}

/* weights[c, t] = sum(y[n, i, c] * x[n, position of tap t, c]) over the images and their pixels.
 * They are added in blocks of `lines` by `run`, in `part` [channels]. */
static void depthwise_weight_gradient(const real *x, const real *y, real *weights, real *part,
                                      long batch, conv_axis rows, conv_axis columns, long channels,
                                      long lines, long run) {
    const long taps = rows.kernel * columns.kernel;
    clear_numbers(weights, channels * taps);
    for (long begin = 0; begin < batch * rows.result; begin += lines)
        for (long left = 0; left < columns.result; left += run)
            for (long tap = 0; tap < taps; tap++) {
                clear_numbers(part, channels);
                for (long line = begin; line < shorter_of(begin + lines, batch * rows.result);
                     line++)
                    for (long across = left; across < shorter_of(left + run, columns.result);
                         across++) {
                        const long row =
                            conv_source(rows, line % rows.result, tap / columns.kernel);
                        const long column = conv_source(columns, across, tap % columns.kernel);
                        if (row < 0 || column < 0)
                            continue;
                        const long pixel =
                            (line / rows.result * rows.source + row) * columns.source + column;
                        const real *own = y + (line * columns.result + across) * channels;
                        for (long c = 0; c < channels; c++)
                            part[c] += x[pixel * channels + c] * own[c];
                    }
                for (long c = 0; c < channels; c++)
                    weights[c * taps + tap] += part[c];
            }
}
