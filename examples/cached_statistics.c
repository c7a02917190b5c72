/* What WEFT_INFER_CACHED is for: holding a LayerNorm's statistics while its input changes.
 *
 * A score is a weighted sum of normalised features. How much does each feature add to it? Ordinary
 * inference cannot say: taking one feature away moves the mean and the variance, and with them all
 * the others. With the statistics held, the norm is affine, and the parts add up to the whole. */
#include <math.h>
#include <stdio.h>

#include <weft/weft.h>

enum { FEATURES = 4 };

static const float features[FEATURES] = {3, -1, 0.5F, 2}, weights[FEATURES] = {1, 2, -1, 0.5F};

typedef struct scorer {
    weft_plan *plan;
    weft_value *x, *score;
} scorer;

/* The score with only the features whose bits are in `kept`. NaN on failure. */
static float score_of(const scorer *s, unsigned kept) {
    float row[FEATURES], score = NAN;
    for (int i = 0; i < FEATURES; i++)
        row[i] = kept >> i & 1 ? features[i] : 0;
    if (weft_feed(s->plan, s->x, WEFT_TENSOR(row, 1, FEATURES)) || weft_run(s->plan) ||
        weft_fetch(s->plan, s->score, WEFT_SCALAR(&score)))
        return NAN;
    return score;
}

enum { ALL = (1 << FEATURES) - 1 };

/* Prints what leaving out each feature costs. Returns how much of the score that leaves over. */
static float attribute(const char *title, const scorer *s) {
    const float whole = score_of(s, ALL);
    float unexplained = whole - score_of(s, 0);
    printf("%-18s", title);
    for (int i = 0; i < FEATURES; i++) {
        const float part = whole - score_of(s, ALL ^ 1U << i);
        printf(" %7.4f", part);
        unexplained -= part;
    }
    printf("   unexplained %.4f\n", fabsf(unexplained));
    return fabsf(unexplained);
}

int main(void) {
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_input(g, "x", WEFT_F32, WEFT_SHAPE(WEFT_ANY, FEATURES));
    weft_value *y = weft_nn_layer_norm(g, "norm", x, NULL);
    weft_value *w = weft_constant(g, WEFT_TENSOR(weights, FEATURES));
    weft_value *score = weft_sum(g, weft_mul(g, y, w), NULL);

    /* Training runs always save their statistics. An inference plan does on request. */
    weft_plan_options saving = WEFT_PLAN_DEFAULTS;
    saving.save_statistics = 1;
    weft_executor *exec = weft_executor_new(g, NULL);
    const scorer record = {weft_compile(exec, WEFT_INFER, WEFT_VALUES(score), &saving), x, score};
    const scorer fresh = {weft_compile(exec, WEFT_INFER, WEFT_VALUES(score), NULL), x, score};
    const scorer held = {weft_compile(exec, WEFT_INFER_CACHED, WEFT_VALUES(score), NULL), x, score};

    const float recorded = score_of(&record, ALL), replayed = score_of(&held, ALL);
    int failed = isnan(recorded) || isnan(replayed);
    if (failed) {
        (void)fprintf(stderr, "%s\n", weft_last_error());
    } else {
        printf("score %.6f, replayed %.6f\n", recorded, replayed);
        attribute("fresh statistics", &fresh);
        failed = !(attribute("cached statistics", &held) < 1e-4F) || recorded != replayed;
    }
    weft_executor_free(exec);
    weft_graph_free(g);
    return failed;
}
