/* Sums and maxima that several families share. */

/* The terms of a long sum are added in blocks of this many, and then the blocks are added. So no
 * running sum grows far beyond its next term. It is a multiple of 8. */
static inline long sum_block_length(long count) {
    return count <= 32768 ? 256 : count <= 4194304 ? 4096 : 65536;
}

static inline long shorter_of(long a, long b) {
    return a < b ? a : b;
}

/* result = the sum of `term` for i < count. A compiler may not reorder a sum of floats, so this
 * keeps eight sums side by side, which it can put in a vector. */
#define SUM_OVER(type, result, i, count, term)                                                     \
    do {                                                                                           \
        const long whole_ = (count) / 8 * 8, block_ = sum_block_length(count);                     \
        type sums_[8] = {0}, rest_ = 0;                                                            \
        for (long start_ = 0; start_ < whole_; start_ += block_) {                                 \
            const long end_ = shorter_of(start_ + block_, whole_);                                 \
            type part_[8] = {0};                                                                   \
            for (long at_ = start_; at_ < end_; at_ += 8)                                          \
                KEEP_AS_LOOP                                                                       \
            for (long lane_ = 0; lane_ < 8; lane_++) {                                             \
                const long i = at_ + lane_;                                                        \
                part_[lane_] += (term);                                                            \
            }                                                                                      \
            for (long lane_ = 0; lane_ < 8; lane_++)                                               \
                sums_[lane_] += part_[lane_];                                                      \
        }                                                                                          \
        for (long i = whole_; i < (count); i++)                                                    \
            rest_ += (term);                                                                       \
        (result) = ((sums_[0] + sums_[4]) + (sums_[2] + sums_[6])) +                               \
                   ((sums_[1] + sums_[5]) + (sums_[3] + sums_[7])) + rest_;                        \
    } while (0)

/* The largest of x[i * stride] for i < count. It ignores NaN. */
WF_ALWAYS_INLINE real largest_number(const real *x, long count, long stride) {
    const long whole = count / 8 * 8;
    real lanes[8], largest = -INFINITY;
    for (long lane = 0; lane < 8; lane++)
        lanes[lane] = -INFINITY;
    for (long at = 0; at < whole; at += 8) {
        KEEP_AS_LOOP
        for (long lane = 0; lane < 8; lane++) {
            const real next = x[(at + lane) * stride];
            lanes[lane] = next > lanes[lane] ? next : lanes[lane];
        }
    }
    for (long lane = 0; lane < 8; lane++)
        largest = lanes[lane] > largest ? lanes[lane] : largest;
    for (long i = whole; i < count; i++)
        largest = x[i * stride] > largest ? x[i * stride] : largest;
    return largest;
}

/* a * b, in which a zero hides an infinity or a NaN. */
static inline real product_or_zero(real a, real b) {
    const real product = a * b;
    return ((a == 0) | (b == 0)) ? 0 : product;
}

WF_ALWAYS_INLINE void clear_numbers(real *x, long count) {
    for (long i = 0; i < count; i++)
        x[i] = 0;
}

/* sums += terms */
WF_ALWAYS_INLINE void add_numbers(real *sums, const real *terms, long count) {
    for (long i = 0; i < count; i++)
        sums[i] += terms[i];
}

/* a + b, where integers wrap. */
static inline item add_items(item a, item b) {
    const bool is_float = (item)0.5 != 0;
    return is_float ? (item)(a + b) : (item)((uint64_t)a + (uint64_t)b);
}

/* Goes in the body of a loop that adds to a block of sums. It emits nothing, but stops GCC from
 * merging the loop's trips, which would push the sums out of the registers. */
#if defined(__GNUC__) && !defined(__TINYC__)
#define KEEP_TRIPS_APART __asm__ __volatile__("" :)
#else
#define KEEP_TRIPS_APART (void)0
#endif

/* Goes before a short loop. GCC would unroll it first, and then fail to vectorise its choices. */
#if defined(__GNUC__) && __GNUC__ >= 8 && !defined(__clang__)
#define KEEP_AS_LOOP _Pragma("GCC unroll 1")
#else
#define KEEP_AS_LOOP
#endif
