/* The CTC loss of one sequence, and its gradient. ctc.h has the formulas.
 *
 * 1. A probability is mantissa * 2^exponent, in two f64s. It cannot underflow however long the
 *    sequence is, and adding two takes no logarithm. Zero has the exponent -infinity.
 * 2. A row holds the states of one frame. Its column j has blank j and label j, in separate arrays,
 *    so that a vector's lanes all follow one formula.
 * 3. Each array has WF_CTC_MARGIN zeros before column 0, and is padded with zeros to whole vectors.
 * 4. beta is found by alpha's recursion, with the frames and the labels reversed. */
#include "cpu/simd/math.h"
#include "ops/loss/cpu.h"

_Static_assert(sizeof(wf_scalar) == sizeof(double), "this is compiled for f64 alone");
_Static_assert((int)LANES <= (int)WF_CTC_MARGIN, "a reversed load may start a vector early");

/* last[0], last[-1], ... */
WF_ALWAYS_INLINE vec load_reversed(const double *last) {
    vec x = {0};
#pragma GCC unroll 8
    for (int lane = 0; lane < LANES; lane++)
        x[lane] = last[-lane];
    return x;
}

/* ---- Probabilities ---- */

typedef struct probabilities {
    vec mantissa, exponent;
} probabilities;

/* The mantissas times 2^(exponent - top), where no exponent is above `top`. */
WF_ALWAYS_INLINE vec scaled_to(probabilities p, vec top) {
    const vec shift = p.exponent - top; /* NaN if both are those of zero */
    return (vec)((ivec)vec_scale(p.mantissa, shift) & (shift > -1000));
}

WF_ALWAYS_INLINE probabilities plus(probabilities a, probabilities b) {
    const vec top = vec_max(a.exponent, b.exponent);
    return (probabilities){scaled_to(a, top) + scaled_to(b, top), top};
}

/* The mantissa of the product is brought back near 1. */
WF_ALWAYS_INLINE probabilities times(probabilities a, probabilities b) {
    const vec_log_parts product = vec_split_log(a.mantissa * b.mantissa);
    return (probabilities){1 + product.f, a.exponent + b.exponent + product.n};
}

/* For a huge x, and for -infinity, only the exponent means anything. */
WF_ALWAYS_INLINE probabilities exponential(vec x) {
    const vec_exp_parts e = vec_split_exp(x);
    const vec mantissa = vec_fma(e.r, e.slope, vec_splat(1));
    return (probabilities){vec_select(vec_abs(e.r) < 1, mantissa, vec_splat(1)), e.n};
}

/* ---- Rows ---- */

typedef struct states {
    double *mantissas, *exponents;
} states;

typedef struct row {
    states blanks, labels;
} row;

WF_ALWAYS_INLINE probabilities get(states from, int64_t column) {
    return (probabilities){vec_load(from.mantissas + column), vec_load(from.exponents + column)};
}

WF_ALWAYS_INLINE void put(states to, int64_t column, probabilities p) {
    vec_store(to.mantissas + column, p.mantissa);
    vec_store(to.exponents + column, p.exponent);
}

WF_ALWAYS_INLINE probabilities zeros(void) {
    return (probabilities){vec_splat(0), vec_splat(-INFINITY)};
}

typedef struct sequence {
    const wf_ctc *ctc;
    int64_t number, frames, labels;
    int64_t stride; /* from one array of the workspace to the next */
    /* By column, for the direction that is being followed. */
    int64_t *classes;
    double *skips;  /* 1 if the label differs from the one before */
    double *scores; /* of the present frame */
    double *rows;
    bool is_undefined; /* a score was NaN or +infinity */
} sequence;

static row row_at(const sequence *s, int64_t index) {
    double *first = s->rows + 4 * index * s->stride + WF_CTC_MARGIN;
    return (row){{first, first + s->stride}, {first + 2 * s->stride, first + 3 * s->stride}};
}

/* Lists the labels in one direction, and puts all the probability in blank 0 of `first`. */
static void begin(sequence *s, bool reversed, row first) {
    for (int64_t j = 0; j < s->labels + LANES; j++) {
        const int64_t place = reversed ? s->labels - 1 - j : j;
        s->classes[j] = j < s->labels ? wf_ctc_label(s->ctc, s->number, place) : -1;
        s->skips[j] = j > 0 && s->classes[j] != s->classes[j - 1];
        s->scores[j] = -INFINITY;
    }
    for (int64_t j = -LANES; j <= s->labels; j += LANES) {
        put(first.blanks, j, zeros());
        put(first.labels, j, zeros());
    }
    first.blanks.mantissas[0] = 1;
    first.blanks.exponents[0] = 0;
}

/* blank[j] = blank[j] + label[j - 1]
 * label[j] = label[j] + blank[j], + label[j - 1] if the two labels differ */
static void advance(const sequence *s, row from, row to) {
    put(to.blanks, -LANES, zeros());
    put(to.labels, -LANES, zeros());
    for (int64_t j = 0; j <= s->labels; j += LANES) {
        const probabilities blank = get(from.blanks, j),
                            both = plus(blank, get(from.labels, j - 1));
        const ivec skips = (vec_load(s->skips + j) > 0);
        const probabilities arriving = {vec_select(skips, both.mantissa, blank.mantissa),
                                        vec_select(skips, both.exponent, blank.exponent)};
        put(to.blanks, j, both);
        put(to.labels, j, plus(get(from.labels, j), arriving));
    }
}

/* Multiplies each state by the probability of its class in this frame. */
static void emit(sequence *s, int64_t frame, row r) {
    const wf_ctc ctc = *s->ctc;
    const int64_t start = wf_ctc_frame_start(&ctc, s->number, frame), labels = s->labels;
    const double blank_score = wf_ctc_element(&ctc, ctc.scores, start + ctc.options.blank);
    for (int64_t j = 0; j < labels; j++)
        s->scores[j] = wf_ctc_element(&ctc, ctc.scores, start + s->classes[j]);
    const probabilities blank = exponential(vec_splat(blank_score));
    ivec defined = (vec_splat(blank_score) < INFINITY);
    for (int64_t j = 0; j <= labels; j += LANES) {
        const vec scores = vec_load(s->scores + j);
        defined &= (scores < INFINITY);
        put(r.blanks, j, times(get(r.blanks, j), blank));
        put(r.labels, j, times(get(r.labels, j), exponential(scores)));
    }
    for (int lane = 0; lane < LANES; lane++)
        s->is_undefined |= !defined[lane];
}

/* Returns -log P. Leaves frame t's alpha in row (t + 1) % row_count. */
static double find_alpha(sequence *s, int64_t row_count) {
    begin(s, false, row_at(s, 0));
    for (int64_t t = 0; t <= s->frames; t++) {
        const row next = row_at(s, (t + 1) % row_count);
        advance(s, row_at(s, t % row_count), next);
        if (t < s->frames)
            emit(s, t, next);
    }
    /* A further step has added the last label's paths to the last blank's. */
    const states end = row_at(s, (s->frames + 1) % row_count).blanks;
    const double loss = 0 - (log(end.mantissas[s->labels]) + end.exponents[s->labels] * M_LN2);
    return s->is_undefined ? NAN : loss;
}

/* ---- The gradient ---- */

/* products[j] = beta[j] * alpha[last - j]. Returns the largest exponents. */
static vec multiply_states(const sequence *s, states products, states beta, states alpha,
                           int64_t last) {
    vec top = vec_splat(-INFINITY);
    for (int64_t j = 0; j <= s->labels; j += LANES) {
        const probabilities b = get(beta, j);
        const probabilities product = {b.mantissa * load_reversed(alpha.mantissas + last - j),
                                       b.exponent + load_reversed(alpha.exponents + last - j)};
        put(products, j, product);
        top = vec_max(top, product.exponent);
    }
    return top;
}

/* Turns the mantissas into plain numbers in units of 2^top, and returns their sum. */
static double scale_states(const sequence *s, states products, double top) {
    vec sums = {0};
    for (int64_t j = 0; j <= s->labels; j += LANES) {
        const vec shares = scaled_to(get(products, j), vec_splat(top));
        vec_store(products.mantissas + j, shares);
        sums += shares;
    }
    double sum = 0;
    for (int lane = 0; lane < LANES; lane++)
        sum += sums[lane];
    return sum;
}

/* The products of a frame add up to P, and dividing by their own sum cancels shared errors. */
static void store_frame_gradient(const sequence *s, int64_t frame, row beta, row products,
                                 double upstream) {
    const wf_ctc ctc = *s->ctc;
    const row alpha = row_at(s, frame + 1);
    const vec tops =
        vec_max(multiply_states(s, products.blanks, beta.blanks, alpha.blanks, s->labels),
                multiply_states(s, products.labels, beta.labels, alpha.labels, s->labels - 1));
    double top = tops[0];
    for (int lane = 1; lane < LANES; lane++)
        top = tops[lane] > top ? tops[lane] : top;
    const double blanks = scale_states(s, products.blanks, top);
    const double factor = -upstream / (blanks + scale_states(s, products.labels, top));
    const int64_t start = wf_ctc_frame_start(&ctc, s->number, frame);
    wf_ctc_store(&ctc, start + ctc.options.blank, factor * blanks);
    for (int64_t j = 0; j < s->labels; j++) {
        const int64_t at = start + s->classes[j];
        wf_ctc_store(&ctc, at,
                     wf_ctc_element(&ctc, ctc.output, at) + factor * products.labels.mantissas[j]);
    }
}

static void find_gradient(sequence *s) {
    const wf_ctc *ctc = s->ctc;
    for (int64_t t = 0; t < ctc->frames; t++)
        memset(wf_element(ctc->output, ctc->dtype, wf_ctc_frame_start(ctc, s->number, t)), 0,
               (size_t)(ctc->classes * wf_dtype_bytes(ctc->dtype)));
    const double upstream = wf_ctc_element(ctc, ctc->upstream, s->number);
    if (upstream == 0)
        return;
    const double loss = find_alpha(s, s->frames + 2);
    if (wf_is_infinite_ctc_loss(ctc, loss))
        return;
    /* Only rows 1 to `frames` hold an alpha that is still needed. */
    row later = row_at(s, 0), beta = row_at(s, s->frames + 1);
    begin(s, true, later);
    for (int64_t t = s->frames - 1; t >= 0; t--) {
        advance(s, later, beta);
        const row spare = later;
        store_frame_gradient(s, t, beta, spare, isnan(loss) ? NAN : upstream);
        emit(s, t, beta);
        later = beta;
        beta = spare;
    }
}

static void compute_sequence(const wf_ctc *ctc, int64_t number, double *workspace) {
    const int64_t labels = wf_ctc_labels(ctc, number), stride = wf_ctc_stride(labels);
    sequence s = {ctc, number, wf_ctc_frames(ctc, number), labels, .stride = stride};
    s.classes = (int64_t *)workspace;
    s.skips = workspace + stride;
    s.scores = workspace + 2 * stride;
    s.rows = workspace + 4 * stride;
    if (ctc->upstream)
        find_gradient(&s);
    else
        wf_store_ctc_loss(ctc, number, find_alpha(&s, 2));
}

const wf_ctc_kernels WF_FOR_THIS_ISA(wf_ctc_kernels) = {compute_sequence};
