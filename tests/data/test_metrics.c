#include "support/fixtures.h"

static const char *written(weft_status (*write)(const weft_metrics *, const char *),
                           weft_metrics *metrics) {
    ASSERT_OK(write(metrics, test_path("log")));
    weft_metrics_free(metrics);
    return test_read_file(test_path("log"), NULL);
}

static int occurrences(const char *text, const char *part) {
    int count = 0;
    for (; (text = strstr(text, part)); text++)
        count++;
    return count;
}

TEST(csv_has_a_row_per_step_and_keeps_names_as_text) {
    weft_metrics *metrics = weft_metrics_new(NULL);
    ASSERT_OK(weft_metrics_add(metrics, "loss", 1, 0.5));
    ASSERT_OK(weft_metrics_add(metrics, "loss", 3, NAN));
    ASSERT_OK(weft_metrics_add(metrics, "=a,\"b\"", 2, -1.25e-7));
    ASSERT_OK(weft_metrics_add(metrics, "=a,\"b\"", 3, 4));
    ASSERT_FAILS(weft_metrics_add(metrics, "loss", 3, 0), WEFT_ERROR_ARGUMENT, "not after 3");
    ASSERT_FAILS(weft_metrics_add(metrics, "a\nb", 0, 0), WEFT_ERROR_ARGUMENT, "control");
    ASSERT_FAILS(weft_metrics_write_csv(metrics, test_path("no/log")), WEFT_ERROR_IO, "no/log");
    ck_assert_str_eq(written(weft_metrics_write_csv, metrics),
                     "step,\"loss\",\"'=a,\"\"b\"\"\"\n1,0.5,\n2,,-1.25e-07\n3,nan,4\n");
}

TEST(svg_spans_the_chart_breaks_at_nan_and_groups_by_prefix) {
    weft_metrics *metrics = weft_metrics_new(NULL);
    const double losses[] = {6, 3, NAN, 3, INFINITY, 3, 0};
    for (int step = 0; step < 7; step++)
        ASSERT_OK(weft_metrics_add(metrics, "loss/train", step, losses[step]));
    ASSERT_OK(weft_metrics_add(metrics, "a<b&c", 0, 1));
    ASSERT_OK(weft_metrics_add(metrics, "loss/test", 3, 3));
    const char *svg = written(weft_metrics_write_svg, metrics);
    ck_assert_int_eq(occurrences(svg, "d='M800 450h0L1817 1475M3850 1475h0M5883 1475h0L6900 2500'"),
                     1);
    ck_assert_int_eq(occurrences(svg, "<g "), 2);
    ck_assert_int_eq(occurrences(svg, ">a&#60;b&#38;c<"), 1);
}

TEST(extreme_numbers_give_a_few_finite_ticks) {
    const double pairs[][2] = {{0, 0},          {NAN, NAN},  {-1e308, 1e308},
                               {-9e299, 9e299}, {5e-324, 0}, {1e17, 1e17}};
    for (int i = 0; i < 6; i++) {
        weft_metrics *metrics = weft_metrics_new(NULL);
        ASSERT_OK(weft_metrics_add(metrics, "x", INT64_MAX - 1, pairs[i][0]));
        ASSERT_OK(weft_metrics_add(metrics, "x", INT64_MAX, pairs[i][1]));
        const char *svg = written(weft_metrics_write_svg, metrics);
        ck_assert_int_le(occurrences(svg, "<text"), 20);
        ck_assert_int_eq(occurrences(svg, "nan") + occurrences(svg, "inf"), 0);
    }
}

static weft_status log_and_save(const weft_allocator *allocator, void *argument) {
    (void)argument;
    weft_metrics *metrics =
        weft_metrics_new(&(weft_metrics_options){sizeof(weft_metrics_options), allocator});
    weft_status status = WEFT_OK;
    for (int step = 0; step < 20 && status == WEFT_OK; step++)
        status = weft_metrics_add(metrics, step % 2 ? "odd" : "even", step, 1);
    if (status == WEFT_OK)
        status = weft_metrics_write_csv(metrics, test_path("log"));
    weft_metrics_free(metrics);
    return status;
}

TEST(any_allocation_may_fail) {
    test_each_allocation_failing(log_and_save, NULL);
}
