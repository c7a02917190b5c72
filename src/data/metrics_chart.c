/* Draws a log of metrics as SVG. Coordinates are whole numbers, in tenths of a pixel. */
#include <math.h>
#include <string.h>

#include "base/arithmetic.h"
#include "base/writer.h"
#include "data/metrics.h"
#include "io/file.h"
#include "platform/c_locale.h"

enum { WIDTH = 7200, HEIGHT = 3000, LEFT = 800, RIGHT = 6900, TOP = 450, BOTTOM = 2500 };

/* Keeps differences, and the ticks beyond the data, finite. */
#define LARGEST 1e300

/* From tick number `first` to `last`, where tick i stands for i * spacing. */
typedef struct axis {
    double spacing, first, last;
} axis;

static axis axis_over(double low, double high, double least_spacing) {
    if (low > high) /* no finite numbers */
        low = high = 0;
    const double range = fmax(high - low, 1e-6 * fabs(high));
    const double rough = fmax(range > 1 / LARGEST ? range / 6 : 1, least_spacing);
    const double power = pow(10, floor(log10(rough)));
    const double spacing = power * (rough <= power       ? 1
                                    : rough <= 2 * power ? 2
                                    : rough <= 5 * power ? 5
                                                         : 10);
    const double first = floor(low / spacing);
    return (axis){spacing, first, fmax(ceil(high / spacing), first + 1)};
}

static int position_on(axis a, double number, int from, int to) {
    return from + (int)lround((number / a.spacing - a.first) / (a.last - a.first) * (to - from));
}

static bool is_drawn(wf_point point) {
    return fabs(point.number) < LARGEST;
}

static void write_text(wf_sink *sink, const char *start) {
    for (const char *text = start; *text; text++) {
        if (*text == '<' || *text == '>' || *text == '&')
            wf_sink_print(sink, "&#%d;", *text);
        else
            wf_sink_write(sink, &(char){wf_byte_for_xml(start, text)}, 1);
    }
}

static void draw_axes(wf_sink *sink, axis steps, axis numbers) {
    for (int tick = 0; tick <= (int)(numbers.last - numbers.first); tick++) {
        const double number = (numbers.first + tick) * numbers.spacing;
        const int y = position_on(numbers, number, BOTTOM, TOP);
        wf_sink_print(sink, "<path d='M%d %dH%d' stroke='#ddd' stroke-width='10'/>", LEFT, y,
                      RIGHT);
        wf_sink_print(sink, "<text x='%d' y='%d' text-anchor='end'>%.9g</text>\n", LEFT - 80,
                      y + 40, number);
    }
    for (int tick = 0; tick <= (int)(steps.last - steps.first); tick++) {
        const double step = (steps.first + tick) * steps.spacing;
        wf_sink_print(sink, "<text x='%d' y='%d' text-anchor='middle'>%.12g</text>\n",
                      position_on(steps, step, LEFT, RIGHT), BOTTOM + 180, step);
    }
    wf_sink_print(sink, "<text x='%d' y='%d' text-anchor='middle'>step</text>\n",
                  (LEFT + RIGHT) / 2, BOTTOM + 380);
}

/* Each stretch starts with a line of no length, so that a lone point shows as a dot. */
static void draw_line(wf_sink *sink, const wf_series *series, axis steps, axis numbers,
                      const char *colour) {
    wf_sink_print(sink, "<path fill='none' stroke='%s' stroke-width='%d' d='", colour,
                  series->points.count > 1 ? 16 : 60);
    const wf_point *points = series->points.items;
    for (size_t i = 0; i < series->points.count; i++) {
        if (!is_drawn(points[i]))
            continue;
        const bool is_joined = i > 0 && is_drawn(points[i - 1]);
        wf_sink_print(sink, is_joined ? "L%d %d" : "M%d %dh0",
                      position_on(steps, (double)points[i].step, LEFT, RIGHT),
                      position_on(numbers, points[i].number, BOTTOM, TOP));
    }
    wf_sink_print(sink, "'/>\n");
}

static const char *colour_of(int number) {
    static const char *const colours[] = {"#0072b2", "#d55e00", "#009e73", "#cc79a7", "#555555"};
    return colours[(size_t)number % WF_LENGTH(colours)];
}

/* A series in the list of those that share a chart. */
typedef struct line {
    const wf_series *series;
    struct line *next;
    struct line *last; /* of the list, in its first line; NULL in the others */
} line;

static void draw_chart(wf_sink *sink, const line *first) {
    double earliest = INFINITY, latest = -INFINITY, lowest = INFINITY, highest = -INFINITY;
    for (const line *each = first; each; each = each->next) {
        for (size_t i = 0; i < each->series->points.count; i++) {
            const wf_point point = each->series->points.items[i];
            earliest = fmin(earliest, (double)point.step);
            latest = fmax(latest, (double)point.step);
            lowest = is_drawn(point) ? fmin(lowest, point.number) : lowest;
            highest = is_drawn(point) ? fmax(highest, point.number) : highest;
        }
    }
    const axis steps = axis_over(earliest, latest, 1), numbers = axis_over(lowest, highest, 0);
    draw_axes(sink, steps, numbers);
    int number = 0;
    for (const line *each = first; each; each = each->next)
        draw_line(sink, each->series, steps, numbers, colour_of(number++));

    wf_sink_print(sink, "<text x='%d' y='%d' font-weight='bold'>", LEFT - 200, TOP - 170);
    number = 0;
    for (const line *each = first; each; each = each->next) {
        wf_sink_print(sink, "<tspan dx='200' fill='%s'>", colour_of(number++));
        write_text(sink, each->series->name);
        wf_sink_print(sink, "</tspan>");
    }
    wf_sink_print(sink, "</text>\n");
}

/* Fills a line for each series, and `charts` with the first line of each title. A series' title is
 * its name up to a slash. */
static weft_status group_lines(const weft_metrics *metrics, line *lines, wf_region *scratch,
                               wf_name_map *charts) {
    for (size_t i = 0; i < metrics->series.count; i++) {
        lines[i].series = metrics->series.items[i];
        const char *name = lines[i].series->name;
        const char *title = wf_region_format(scratch, "%.*s", (int)strcspn(name, "/"), name);
        if (!title)
            return WEFT_ERROR_MEMORY;
        line *first = wf_name_map_get(charts, title);
        if (first) {
            first->last->next = &lines[i];
            first->last = &lines[i];
        } else {
            lines[i].last = &lines[i];
            WF_TRY(wf_name_map_put(charts, scratch->allocator, title, &lines[i]));
        }
    }
    return WEFT_OK;
}

static weft_status write_charts(const line *lines, size_t count, size_t charts, const char *path) {
    void *host_locale = wf_enter_c_locale();
    if (!host_locale)
        return wf_fail(WEFT_ERROR_MEMORY, "out of memory for writing metrics");
    const size_t height = HEIGHT * (charts ? charts : 1);
    wf_sink sink;
    wf_sink_open(&sink, path);
    wf_sink_print(&sink,
                  "<svg xmlns='http://www.w3.org/2000/svg' width='%d' height='%zu' "
                  "viewBox='0 0 %d %zu' font-family='sans-serif' font-size='120' "
                  "stroke-linecap='round' stroke-linejoin='round'>\n"
                  "<rect width='100%%' height='100%%' fill='white'/>\n",
                  WIDTH / 10, height / 10, WIDTH, height);
    for (size_t i = 0, drawn = 0; i < count; i++) {
        if (lines[i].last) {
            wf_sink_print(&sink, "<g transform='translate(0 %zu)'>\n", HEIGHT * drawn++);
            draw_chart(&sink, &lines[i]);
            wf_sink_print(&sink, "</g>\n");
        }
    }
    wf_sink_print(&sink, "</svg>\n");
    wf_leave_c_locale(host_locale);
    return wf_sink_finish(&sink, WEFT_OK) ? wf_fail_within("%s", sink.name) : WEFT_OK;
}

weft_status weft_metrics_write_svg(const weft_metrics *metrics, const char *path) {
    if (!metrics)
        return wf_fail_null("log of metrics");
    wf_region scratch = {.allocator = &metrics->allocator};
    wf_name_map charts = {0};
    line *lines = wf_region_allocate(&scratch, metrics->series.count, sizeof *lines);
    weft_status status = lines ? group_lines(metrics, lines, &scratch, &charts) : WEFT_ERROR_MEMORY;
    if (lines && status == WEFT_OK)
        status = write_charts(lines, metrics->series.count, charts.count, path);
    wf_name_map_release(&charts, &metrics->allocator);
    wf_region_release(&scratch);
    return status;
}
