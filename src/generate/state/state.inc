/* The rings of delay lines. A ring is [length, width], and its oldest row is at `position`. */

/* The block [rows, width] replaces the oldest rows, and so becomes the newest. rows <= length. */
static void ring_push(item *ring, int64_t *position, const item *block, long length, long rows,
                      long width) {
    long at = (long)*position;
    for (long row = 0; row < rows; row++) {
        memcpy(ring + at * width, block + row * width, (size_t)width * sizeof *ring);
        at = at + 1 < length ? at + 1 : 0;
    }
    *position = at;
}

/* y[run * rows + i] = the row of age run * spacing + i, where the oldest has the age 0. */
static void ring_read(item *y, const item *ring, const int64_t *position, long length, long runs,
                      long rows, long spacing, long width) {
    for (long run = 0; run < runs; run++)
        for (long i = 0; i < rows; i++) {
            const long beyond_end = (long)*position - length + run * spacing + i;
            const long at = beyond_end < 0 ? beyond_end + length : beyond_end;
            memcpy(y + (run * rows + i) * width, ring + at * width, (size_t)width * sizeof *y);
        }
}
