/* CSV's syntax: finding the separator, and cutting text into records of cells. */
#include <inttypes.h>
#include <string.h>

#include "data/csv.h"

enum { SAMPLED_RECORDS = 64, MAX_COLUMNS = 1000000 };

/* This stands for a separator that is any run of spaces and tabs. The separator option cannot be a
 * line break, so the two are never confused. */
enum { WHITESPACE = '\n' };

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

static bool ends_line(char c) {
    return c == '\n' || c == '\r' || c == '\0';
}

/* The bytes of the separator or line end here. Python on Windows often ends lines with CR CR LF. */
static int break_length(const char *at) {
    if (at[0] == '\r' && at[1] == '\r' && at[2] == '\n')
        return 3;
    return (*at != '\0') + (at[0] == '\r' && at[1] == '\n');
}

static bool ends_cell(char c, char separator) {
    return ends_line(c) || (separator == WHITESPACE ? c == ' ' || c == '\t' : c == separator);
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
        at += *at != '\0';
        if (!ends_cell(*at, separator) && !ends_cell(*skip_spaces(at, separator), separator))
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
    if (separator == WHITESPACE && ends_line(*skip_spaces(at, separator)))
        at = skip_spaces(at, separator);
    found.is_last = ends_line(*at);
    found.next = at + break_length(at);
    return found;
}

/* A value such as #ff0000 starts no comment, nor does a column's name such as "# of items". */
static bool is_comment(const char *line) {
    return *line == '#' && (ends_line(line[1]) || line[1] == ' ' || line[1] == '#') &&
           strncmp(line, "# of ", 5) != 0;
}

/* What a record would be like with some separator. */
typedef struct trial {
    int64_t width, numbers;
    bool is_blank, is_broken;
    const char *next;
} trial;

static trial try_record(const char *text, char separator) {
    trial found = {.is_blank = true, .next = text};
    wf_csv_cell unused;
    for (cell c = {0}; !c.is_last; found.next = c.next, found.width++) {
        c = scan_cell(found.next, separator);
        found.is_blank &= c.begin == c.end;
        found.is_broken |= c.problem != NULL;
        found.numbers += separator == WHITESPACE &&
                         wf_csv_parse_number(c.begin, (size_t)(c.end - c.begin), &unused);
    }
    return found;
}

/* The commonest width, how many of the sampled records have it, and the numbers in the last. */
typedef struct vote {
    int64_t width, records, sampled, numbers;
} vote;

/* Tries the first records with this separator. A tie goes to the later one, as titles come first.
 */
static vote commonest_width(const char *text, char separator) {
    int64_t widths[SAMPLED_RECORDS];
    vote best = {.width = 1};
    for (trial record; *text && best.sampled < SAMPLED_RECORDS; text = record.next) {
        record = try_record(text, separator);
        if (record.is_blank || is_comment(text))
            continue;
        int64_t alike = 1;
        for (int64_t i = 0; i < best.sampled; i++)
            alike += widths[i] == record.width;
        widths[best.sampled++] = record.width;
        if (alike >= best.records && !record.is_broken)
            best = (vote){record.width, alike, best.sampled, record.numbers};
    }
    return best;
}

/* The first candidate that most often gives the same number of cells, if that is several. */
static char best_separator(const char *text, const char *candidates, char otherwise) {
    char separator = otherwise;
    for (int64_t most = 0; *candidates; candidates++) {
        const vote found = commonest_width(text, *candidates);
        if (found.width > 1 && found.records > most) {
            separator = *candidates;
            most = found.records;
        }
    }
    return separator;
}

/* Whether spaces separate columns, and not the words of a single column. Half of the records must
 * have the same width, and the last of those must have a number. If the first line is one word, it
 * could be the name above "Apollo 11", so all of that record must be numbers. */
static bool is_spaced_table(const char *text) {
    const cell first = scan_cell(text, WHITESPACE);
    const vote found = commonest_width(text, WHITESPACE);
    const bool starts_with_one_word = first.is_last && !first.is_quoted;
    return found.width > 1 && 2 * found.records >= found.sampled &&
           found.numbers >= (starts_with_one_word ? found.width : 1);
}

/* Whether each word that has a comma is a number such as 1,5. */
static bool has_only_decimal_commas(const char *text) {
    wf_csv_cell unused;
    for (size_t size; *text; text += size + (text[size] != '\0')) {
        size = strcspn(text, " \t\r\n");
        if (memchr(text, ',', size) && !wf_csv_parse_number(text, size, &unused))
            return false;
    }
    return true;
}

static char choose_separator(const char *text, const weft_csv_options *options) {
    /* Two spaces in a row stand for an empty cell only if more rows then have the same width. */
    if (options->separator == ' ')
        return best_separator(text, (char[]){WHITESPACE, ' ', '\0'}, ' ');
    if (options->separator)
        return (char)options->separator;
    const bool is_spaced = is_spaced_table(text);
    if (options->decimal_mark == ',' && has_only_decimal_commas(text))
        return best_separator(text, "\t;|", is_spaced ? WHITESPACE : ';');
    /* The comma comes last: where another fits as well, the commas are decimal marks. */
    return best_separator(text, "\t;|,", is_spaced ? WHITESPACE : ',');
}

/* numpy.savetxt puts spaces between numbers, even below a header such as "x,y". */
static char separator_of_header(const wf_csv_reader *r, const char *line, char separator) {
    const trial names = try_record(line, ',');
    const bool is_list = separator == WHITESPACE && names.width == r->width && !names.is_broken &&
                         try_record(line, WHITESPACE).numbers == 0;
    const bool is_above_numbers = !*names.next || try_record(names.next, WHITESPACE).numbers > 0;
    return (char)(is_list && is_above_numbers ? ',' : separator);
}

/* Ends the cell and undoubles its quotes in place, and counts the line breaks inside it. */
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

static weft_status read_record(wf_csv_reader *r, const char **at, char separator, int64_t *line) {
    wf_csv_record record = {*line, .first_cell = (int64_t)r->cells.count,
                            .empty_above = r->empty_lines};
    for (cell c = {0}; !c.is_last; *at = c.next, record.cell_count++) {
        if (record.cell_count == MAX_COLUMNS)
            return wf_fail(WEFT_ERROR_UNSUPPORTED,
                           "line %" PRId64 " has more columns than the limit of %d", record.line,
                           MAX_COLUMNS);
        c = scan_cell(*at, separator);
        if (c.problem)
            return wf_fail(WEFT_ERROR_FORMAT, "line %" PRId64 ", column %" PRId64 ": %s", *line,
                           record.cell_count + 1, c.problem);
        record.starts_quoted |= c.is_quoted && record.cell_count == 0;
        record.filled += c.begin < c.end;
        record.filled_width = c.begin < c.end ? record.cell_count + 1 : record.filled_width;
        wf_csv_cell kept;
        WF_TRY(wf_csv_read_cell(r, unquote(&c, line), &kept));
        record.number_count += kept.kind == WF_NUMERIC;
        WF_TRY(WF_APPEND(&r->table->allocator, &r->cells, kept));
    }
    /* In a single column, "" is a missing value even in the first or the last line. */
    const bool is_kept = record.filled > 0 || (record.starts_quoted && r->width == 1);
    r->empty_lines = is_kept ? 0 : r->empty_lines + (record.cell_count == r->width);
    if (is_kept)
        return WF_APPEND(&r->table->allocator, &r->records, record);
    r->cells.count = (size_t)record.first_cell;
    return WEFT_OK;
}

/* Comments at the end are left out if the first column has numbers. Below text they may be rows. */
static weft_status read_records(wf_csv_reader *r, const char *text, char separator, int64_t line) {
    size_t above_footer = r->records.count;
    for (const char *at = text; *at; line++) {
        /* A spreadsheet writes ### for a number that is too wide for its column. */
        const bool may_be_footer = is_comment(at) && at[1] != '#';
        const size_t before = r->records.count;
        WF_TRY(read_record(r, &at, at == text ? separator_of_header(r, at, separator) : separator,
                           &line));
        if (!may_be_footer && r->records.count > before)
            above_footer = r->records.count;
    }
    if (above_footer == r->records.count)
        return WEFT_OK;
    r->rows = r->records.items;
    r->end = r->rows + above_footer;
    if (wf_csv_column_kind(r, 0) == WF_NUMERIC)
        r->records.count = above_footer;
    return WEFT_OK;
}

weft_status wf_csv_split(wf_csv_reader *r, char *text) {
    text += strncmp(text, "\xef\xbb\xbf", 3) == 0 ? 3 : 0; /* a byte order mark */
    const char *comment = NULL; /* of those at the top, only the last may be the header */
    int64_t line = 1, comment_line = 0;
    for (; *text && (ends_line(*text) || is_comment(text)); line++) {
        if (!ends_line(text[strspn(text, "# ")])) {
            comment = text + strspn(text, "# ");
            comment_line = line;
        }
        char *end = text + strcspn(text, "\r\n");
        text = end + break_length(end);
        *end = '\0'; /* so that no quote in a comment reaches past it */
    }
    const char separator = choose_separator(text, &r->options);
    r->separator = (char)(separator == WHITESPACE ? ' ' : separator);
    r->width = commonest_width(text, separator).width;
    if (comment && !try_record(comment, separator).is_broken)
        WF_TRY(read_record(r, &comment, separator_of_header(r, comment, separator), &comment_line));
    r->has_comment = r->records.count > 0;
    return read_records(r, text, separator, line);
}
