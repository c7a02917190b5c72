#include "support/fixtures.h"

enum { OUT = 50, IN = 20, TAPS = 10, COUNT = OUT * IN * TAPS };

static void assert_spread(weft_initializer initializer, double deviation, bool is_uniform) {
    weft_graph *g = weft_graph_new();
    weft_value *w = weft_parameter(g, "w", WEFT_F32, WEFT_SHAPE(OUT, IN, TAPS), initializer);
    const weft_tensor drawn = test_evaluate(g, w, NULL);
    double mean = 0, mean_square = 0, largest = 0;
    for (int64_t i = 0; i < COUNT; i++) {
        const double x = test_at(drawn, i) / deviation;
        mean += x / COUNT;
        mean_square += x * x / COUNT;
        largest = fmax(largest, fabs(x));
    }
    /* Four standard errors. */
    ck_assert_double_eq_tol(mean, 0, 4 / sqrt(COUNT));
    ck_assert_double_eq_tol(mean_square, 1, 4 * sqrt(2.0 / COUNT));
    ck_assert(is_uniform ? fabs(largest - sqrt(3)) < 0.01 : largest > 3);
    weft_graph_free(g);
}

TEST(xavier_spreads_by_both_fans) {
    const double deviation = 3 * sqrt(2.0 / ((IN + OUT) * TAPS));
    assert_spread(weft_init_xavier_uniform(WEFT_SHAPE(OUT, IN, TAPS), 3), deviation, true);
    assert_spread(weft_init_xavier_normal(WEFT_SHAPE(OUT, IN, TAPS), 3), deviation, false);
}

TEST(kaiming_spreads_by_the_fan_in) {
    const double deviation = 3 / sqrt(IN * TAPS);
    assert_spread(weft_init_kaiming_uniform(WEFT_SHAPE(OUT, IN, TAPS), 3), deviation, true);
    assert_spread(weft_init_kaiming_normal(WEFT_SHAPE(OUT, IN, TAPS), 3), deviation, false);
}
