#include "io/csv_records.h"

#include <inttypes.h>
#include <stdbool.h>
#include <string.h>

#include "base/error.h"

enum { SAMPLED_RECORDS = 64 };

typedef struct cell {
    const char *begin, *end; /* within any quotes */
    const char *next;        /* where the next cell or record starts */
    bool is_quoted, is_last;
    const char *problem;
} cell;

static const char *skip_spaces(const char *at, char separator) {
    while ((*at == ' ' || *at == '\t') && *at != separator)
        at++;
    return at;
}

static bool ends_cell(char c, char separator) {
    return c == separator || c == '\n' || c == '\r' || c == '\0';
}

static cell scan_cell(const char *at, char separator) {
    at = skip_spaces(at, separator);
    cell found = {.is_quoted = *at == '"'};
    found.begin = at + found.is_quoted;
    if (found.is_quoted) {
        for (at++; *at && (*at != '"' || at[1] == '"');)
            at += *at == '"' ? 2 : 1;
        found.end = at;
        found.problem = *at ? NULL : "a quote is never closed";
        at = skip_spaces(at + (*at != '\0'), separator);
        if (!ends_cell(*at, separator))
            found.problem = "there is more after the closing quote";
    }
    while (!ends_cell(*at, separator))
        at++;
    if (!found.is_quoted)
        found.end = at;
    while (found.begin < found.end && *found.begin == ' ')
        found.begin++;
    while (found.end > found.begin && (found.end[-1] == ' ' || found.end[-1] == '\t'))
        found.end--;
    found.is_last = *at != separator;
    found.next = at + (*at != '\0') + (at[0] == '\r' && at[1] == '\n');
    return found;
}

typedef struct vote {
    int64_t width, records;
} vote;

/* A tie goes to the later record, since titles come first. */
static vote commonest_width(const char *text, char separator) {
    int64_t widths[SAMPLED_RECORDS];
    int count = 0;
    vote best = {1, 0};
    while (*text && count < SAMPLED_RECORDS) {
        vote this = {0, 1};
        bool is_blank = true;
        for (cell c = {0}; !c.is_last; text = c.next, this.width++) {
            c = scan_cell(text, separator);
            is_blank = is_blank && c.begin == c.end;
        }
        if (is_blank)
            continue;
        for (int i = 0; i < count; i++)
            this.records += widths[i] == this.width;
        widths[count++] = this.width;
        best = this.records >= best.records ? this : best;
    }
    return best;
}

/* The comma comes last: where another fits as well, the commas are decimal marks. */
char wf_csv_find_separator(const char *text) {
    char separator = ',';
    int64_t most = 0;
    for (const char *candidate = "\t;|,"; *candidate; candidate++) {
        const vote found = commonest_width(text, *candidate);
        if (found.width > 1 && found.records > most) {
            separator = *candidate;
            most = found.records;
        }
    }
    return separator;
}

int64_t wf_csv_find_width(const char *text, char separator) {
    return commonest_width(text, separator).width;
}

/* In place. Counts the line breaks inside the cell. */
static const char *unquote(const cell *c, int64_t *line) {
    char *to = (char *)c->begin;
    for (const char *from = c->begin; from < c->end; from++) {
        *line += *from == '\n';
        *to++ = *from;
        from += c->is_quoted && *from == '"';
    }
    *to = '\0';
    return c->begin;
}

weft_status wf_csv_split(char *text, char separator, const weft_allocator *allocator,
                         wf_csv_records *split) {
    const char *at = text;
    for (int64_t line = 1; *at; line++) {
        wf_csv_record record = {line, (int64_t)split->cells.count, 0};
        bool is_blank = true;
        for (cell c = {0}; !c.is_last; at = c.next, record.cell_count++) {
            if (record.cell_count == WF_MAX_CSV_COLUMNS)
                return wf_fail(WEFT_ERROR_UNSUPPORTED,
                               "line %" PRId64 " has more columns than the limit of %d",
                               record.line, WF_MAX_CSV_COLUMNS);
            c = scan_cell(at, separator);
            if (c.problem)
                return wf_fail(WEFT_ERROR_FORMAT, "line %" PRId64 ", column %" PRId64 ": %s", line,
                               record.cell_count + 1, c.problem);
            is_blank = is_blank && c.begin == c.end;
            WF_TRY(WF_APPEND(allocator, &split->cells, unquote(&c, &line)));
        }
        if (is_blank)
            split->cells.count = (size_t)record.first_cell;
        else
            WF_TRY(WF_APPEND(allocator, &split->records, record));
    }
    return WEFT_OK;
}
