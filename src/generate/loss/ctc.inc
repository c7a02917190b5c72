/* The CTC loss, whose formulas are in ops/loss/ctc.h. State 2j is blank j and state 2j + 1 is label
 * j. A row holds the logarithm of each state's probability, as a double because a long sequence
 * would use up the digits of a float. */

typedef struct ctc_sizes {
    long frames, batch, classes, labels, blank;
} ctc_sizes;

/* Refuses a length or a label that is out of range. `lengths` has the frames of each sequence, and
 * then the labels of each. */
static int check_ctc(const integer *targets, const int64_t *lengths, ctc_sizes sizes) {
    for (long n = 0; n < sizes.batch; n++) {
        const int64_t frames = lengths[n], labels = lengths[sizes.batch + n];
        if (frames < 0 || frames > sizes.frames || labels < 0 || labels > sizes.labels)
            return 1;
        for (long j = 0; j < labels; j++) {
            const int64_t label = targets[n * sizes.labels + j];
            if (label < 0 || label >= sizes.classes || label == sizes.blank)
                return 1;
        }
    }
    return 0;
}

/* The states of sequence n. Its length has been checked, but the bound tells the compiler so too.
 */
static inline long ctc_states(const int64_t *lengths, long n, ctc_sizes sizes) {
    return 2 * shorter_of((long)lengths[sizes.batch + n], sizes.labels) + 1;
}

/* log(exp(a) + exp(b)) */
static inline double add_logarithms(double a, double b) {
    const double larger = a > b ? a : b, smaller = a > b ? b : a;
    return smaller == -INFINITY ? larger : larger + log1p(exp(smaller - larger));
}

static inline long ctc_class(const integer *target, long state, long blank) {
    return state % 2 ? (long)target[state / 2] : blank;
}

/* Moves the paths in `row` on by a frame, to higher states if `direction` is 1 and to lower ones if
 * it is -1. A path stays, moves by one, or skips a blank between two labels that differ. */
static inline void ctc_advance(double *row, const integer *target, long states, long direction) {
    for (long left = states - 1; left > 0; left--) {
        const long s = direction > 0 ? left : states - 1 - left;
        row[s] = add_logarithms(row[s], row[s - direction]);
        if (s % 2 && left > 2 && target[s / 2] != target[s / 2 - direction])
            row[s] = add_logarithms(row[s], row[s - 2 * direction]);
    }
}

/* Multiplies each state by the probability of its class. False if a score is NaN or +infinity. */
static inline bool ctc_emit(double *row, const real *frame, const integer *target, long states,
                            long blank) {
    bool is_defined = true;
    for (long s = 0; s < states; s++) {
        const real score = frame[ctc_class(target, s, blank)];
        is_defined = is_defined && score < INFINITY;
        row[s] += (double)score;
    }
    return is_defined;
}

/* Puts all the probability in one state. */
static inline void ctc_begin(double *row, long states, long state) {
    for (long s = 0; s < states; s++)
        row[s] = s == state ? 0 : -(double)INFINITY;
}

/* Returns -log P. Unless `alphas` is NULL, it gets each frame's row. */
static inline double ctc_follow_paths(const real *scores, const integer *target, double *row,
                                      double *alphas, long frames, long states, ctc_sizes sizes) {
    bool is_defined = true;
    ctc_begin(row, states, 0);
    for (long t = 0; t < frames; t++) {
        ctc_advance(row, target, states, 1);
        if (!ctc_emit(row, scores + t * sizes.batch * sizes.classes, target, states, sizes.blank))
            is_defined = false;
        if (alphas)
            memcpy(alphas + t * states, row, (size_t)states * sizeof *row);
    }
    /* A further step adds the last label's paths to the last blank's. */
    ctc_advance(row, target, states, 1);
    return is_defined ? 0 - row[states - 1] : (double)NAN;
}

/* losses[n] = -log P, for log-probabilities [frames, batch, classes] and targets [batch, labels] */
static void ctc_loss(const real *scores, const integer *targets, const int64_t *lengths,
                     real *losses, double *row, ctc_sizes sizes, bool zero_infinity) {
    for (long n = 0; n < sizes.batch; n++) {
        const real loss =
            (real)ctc_follow_paths(scores + n * sizes.classes, targets + n * sizes.labels, row, 0,
                                   (long)lengths[n], ctc_states(lengths, n, sizes), sizes);
        losses[n] = zero_infinity && loss == INFINITY ? 0 : loss;
    }
}

/* alpha = alpha * beta / sum(alpha * beta), as plain numbers. That sum is P in every frame, and
 * dividing by the frame's own cancels the errors that its terms share. */
static inline void ctc_shares(double *alpha, const double *beta, long states) {
    double largest = -(double)INFINITY, sum = 0;
    for (long s = 0; s < states; s++) {
        alpha[s] += beta[s];
        largest = alpha[s] > largest ? alpha[s] : largest;
    }
    for (long s = 0; s < states; s++) {
        alpha[s] = exp(alpha[s] - largest);
        sum += alpha[s];
    }
    for (long s = 0; s < states; s++)
        alpha[s] /= sum;
}

/* gradient[t, n, c] = -upstream[n] * sum(alpha[t] * beta[t] over the states of class c) / P */
static void ctc_backward(const real *scores, const integer *targets, const int64_t *lengths,
                         const real *upstream, real *gradient, double *row, double *alphas,
                         ctc_sizes sizes) {
    clear_numbers(gradient, sizes.frames * sizes.batch * sizes.classes);
    for (long n = 0; n < sizes.batch; n++) {
        const integer *target = targets + n * sizes.labels;
        const long frames = (long)lengths[n], states = ctc_states(lengths, n, sizes);
        const real loss = (real)ctc_follow_paths(scores + n * sizes.classes, target, row, alphas,
                                                 frames, states, sizes);
        if (upstream[n] == 0 || loss == INFINITY)
            continue;
        const real factor = isnan(loss) ? loss : -upstream[n];
        ctc_begin(row, states, states - 1);
        for (long t = frames - 1; t >= 0; t--) {
            const long frame = (t * sizes.batch + n) * sizes.classes;
            double *shares = alphas + t * states;
            ctc_advance(row, target, states, -1);
            ctc_shares(shares, row, states);
            for (long s = 0; s < states; s++)
                gradient[frame + ctc_class(target, s, sizes.blank)] += factor * (real)shares[s];
            (void)ctc_emit(row, scores + frame, target, states, sizes.blank);
        }
    }
}
