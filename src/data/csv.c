/* The CSV reader's options and its file. */
#include "data/csv.h"

#include <string.h>

#include "base/options.h"
#include "data/stream.h"
#include "platform/c_locale.h"

static weft_status check_options(const weft_csv_options *options) {
    const int32_t separator = options->separator, mark = options->decimal_mark;
    if (separator < 0 || separator > '~' || (separator && strchr("\"\r\n", separator)))
        return wf_fail(WEFT_ERROR_ARGUMENT, "character %d cannot be the separator", separator);
    if (mark && mark != '.' && mark != ',')
        return wf_fail(WEFT_ERROR_ARGUMENT, "the decimal mark must be a point or a comma");
    if ((unsigned)options->header > WEFT_CSV_NO_HEADER)
        return wf_fail(WEFT_ERROR_ARGUMENT, "the header option %d is unknown", options->header);
    for (size_t i = 0; i < options->text_column_count; i++)
        if (!options->text_columns || !options->text_columns[i])
            return wf_fail(WEFT_ERROR_ARGUMENT, "text_columns[%zu] is NULL", i);
    for (size_t i = 0; i < options->missing_mark_count; i++)
        if (!options->missing_marks || !options->missing_marks[i])
            return wf_fail(WEFT_ERROR_ARGUMENT, "missing_marks[%zu] is NULL", i);
    return WEFT_OK;
}

static weft_status read_source(wf_csv_reader *r, const wf_source *source,
                               const weft_csv_options *given) {
    weft_allocator allocator;
    WF_TRY(WF_READ_OPTIONS(&r->options, given));
    WF_TRY(check_options(&r->options));
    WF_TRY(wf_choose_allocator(&allocator, r->options.allocator, NULL));
    r->table = wf_table_new(&allocator);
    void *host_locale = r->table ? wf_enter_c_locale() : NULL;
    if (!host_locale)
        return wf_fail(WEFT_ERROR_MEMORY, "out of memory for a table");
    r->searcher.allocator = &r->table->allocator;
    char *text = NULL;
    const bool failed = wf_read_text(source, &allocator, &text) || wf_csv_split(r, text) ||
                        wf_csv_find_rows(r) || wf_csv_fill_table(r);
    wf_leave_c_locale(host_locale);
    wf_searcher_release(&r->searcher);
    pcre2_code_free(r->amount);
    wf_release(&allocator, r->cells.items);
    wf_release(&allocator, r->records.items);
    wf_release(&allocator, text);
    return failed ? weft_last_status() : WEFT_OK;
}

static weft_table *read_and_close(wf_source *source, weft_status opened,
                                  const weft_csv_options *options) {
    wf_csv_reader r = {.options = WEFT_CSV_DEFAULTS};
    if (opened || read_source(&r, source, options)) {
        wf_fail_within("%s", source->name);
        weft_table_free(r.table);
        r.table = NULL;
    }
    wf_source_close(source);
    return r.table;
}

weft_table *weft_read_csv(const char *path, const weft_csv_options *options) {
    wf_source source;
    return read_and_close(&source, wf_source_open(&source, path), options);
}

weft_table *weft_read_csv_from_memory(const void *bytes, size_t size,
                                      const weft_csv_options *options) {
    wf_source source;
    return read_and_close(&source, wf_source_from_memory(&source, bytes, size), options);
}
