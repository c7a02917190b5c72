/* The table in docs/ops/README.md is what the builders really accept.
 *
 * Every row of the op table is built in all eight types, while wrappers note which builders it
 * calls and which of those calls succeed. The manual's table is written from those notes. With
 * WEFT_WRITE_MANUAL set it replaces the page's, and otherwise it must equal the page's. */
#include <stdio.h>

#include "base/arithmetic.h"
#include "manual/builders.h"
#include "support/op_trial.h"

#define HEADING "| Header | Builders | Types |\n|---|---|---|\n"

static weft_dtype dtype_under_test;

/* An optimizer that is given its gradients has no loss to take the type from. */
void note_accepted(builder *called, weft_dtype dtype) {
    called->dtypes |= OP_TYPE(dtype ? dtype : dtype_under_test);
}

/* A type that the row does not list may be refused, and its reference need not serve that type. */
static void build_in_every_type(const op_row *entry) {
    op_case row = *entry->row;
    row.reference = NULL;
    row.flags |= OP_NO_GRADIENT;
    for (weft_dtype dtype = WEFT_F32; dtype <= WF_LAST_DTYPE; dtype++) {
        dtype_under_test = dtype;
        const op_problem problem = op_make_problem(&row, dtype);
        op_results unused;
        const weft_status status =
            op_run_trial(&problem, &(op_variant){.inspect = op_refuse_host_steps}, &unused);
        ck_assert_msg(status == WEFT_OK || !op_row_has_dtype(&row, dtype), "%s: %s", entry->name,
                      weft_last_error());
        test_clean_up();
    }
}

static void print_types(FILE *table, unsigned dtypes) {
    static const struct {
        const char *name;
        unsigned dtypes;
    } groups[] = {
        {"all", OP_ALL_TYPES}, {"floats", OP_FLOATS}, {"integers", OP_INTEGERS | OP_BYTES}};
    const char *separator = "";
    for (size_t i = 0; i < WF_LENGTH(groups); i++)
        if ((dtypes & groups[i].dtypes) == groups[i].dtypes) {
            (void)fprintf(table, "%s%s", separator, groups[i].name);
            dtypes &= ~groups[i].dtypes;
            separator = ", ";
        }
    for (weft_dtype dtype = WEFT_F32; dtype <= WF_LAST_DTYPE; dtype++)
        if (dtypes & OP_TYPE(dtype)) {
            (void)fprintf(table, "%s%s", separator, weft_dtype_name(dtype));
            separator = ", ";
        }
}

static bool share_a_line(const builder *a, const builder *b) {
    return strcmp(a->header, b->header) == 0 && a->dtypes == b->dtypes;
}

static bool starts_a_line(const builder *b) {
    for (const builder *earlier = builders; earlier < b; earlier++)
        if (share_a_line(earlier, b))
            return false;
    return true;
}

/* The builders of one header that take the same types share a line. The caller frees the text. */
static char *make_table(void) {
    char *text;
    size_t size;
    FILE *table = open_memstream(&text, &size);
    (void)fputs(HEADING, table);
    for (const builder *first = builders; first->name; first++) {
        ck_assert_msg(first->dtypes, "no row of the op table calls weft_%s", first->name);
        if (!starts_a_line(first))
            continue;
        (void)fprintf(table, "| `%s` |", first->header);
        for (const builder *b = first; b->name; b++)
            if (share_a_line(first, b))
                (void)fprintf(table, " `%s`", b->name);
        (void)fputs(" | ", table);
        print_types(table, first->dtypes);
        (void)fputs(" |\n", table);
    }
    ck_assert_int_eq(fclose(table), 0);
    return text;
}

TEST(the_table_of_ops_is_up_to_date) {
    for (size_t i = 0; i < op_row_count(); i++)
        build_in_every_type(op_row_at(i));
    const char *page = test_read_file(PAGE_PATH, NULL), *start = strstr(page, HEADING);
    ck_assert_msg(start && strstr(start, "\n\n"), "%s has no table of ops", PAGE_PATH);
    const char *end = strstr(start, "\n\n") + 1;

    char *table = make_table();
    if (getenv("WEFT_WRITE_MANUAL")) {
        FILE *file = fopen(PAGE_PATH, "w");
        ck_assert_ptr_nonnull(file);
        (void)fprintf(file, "%.*s%s%s", (int)(start - page), page, table, end);
        ck_assert_int_eq(fclose(file), 0);
    } else {
        ck_assert_msg(strlen(table) == (size_t)(end - start) &&
                          !memcmp(table, start, strlen(table)),
                      "%s is stale: build the target manual_table", PAGE_PATH);
    }
    free(table);
}
