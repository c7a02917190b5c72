/* The gradient of sliding windows. The layout family's other ops are views or copies. */

/* dx[row, i] = the sum of dy[row, w, i - w * hop] over the windows w that cover i, for dy [rows,
 * windows, span] and dx [rows, columns]. */
static void overlap_windows(const real *dy, real *dx, long rows, long columns, long windows,
                            long span, long hop) {
    clear_numbers(dx, rows * columns);
    for (long row = 0; row < rows; row++)
        for (long w = 0; w < windows; w++)
            add_numbers(dx + row * columns + w * hop, dy + (row * windows + w) * span, span);
}
