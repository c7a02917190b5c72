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
