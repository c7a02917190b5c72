#include <stdio.h>

#include "support/fixtures.h"

static weft_table *parse(const char *text, const weft_csv_options *options) {
    return weft_read_csv_from_memory(text, strlen(text), options);
}

static void expect(weft_table *table, const char *first_name, weft_tensor expected) {
    ASSERT_BUILT(table);
    ck_assert_str_eq(weft_table_column_name(table, 0), first_name);
    ASSERT_CLOSE(weft_table_tensor(table), expected, 0);
    weft_table_free(table);
}

static const char *const spellings[] = {
    "a,b,c\n1.5,-2,0.001\n4,1200,6\n",
    "\xef\xbb\xbf\"a\",\"b\",\"c\"\r\n\"1.5\",\"-2\",\"0.001\"\r\n4,1200,6",
    "a;b;c\r1,5;-2;0,001\r4;1200;6\r",
    "a,b,c\n\"1,5\",-2,\"0,001\"\n4,1200,6\n",
    "a\tb\tc\n1.5\t\u22122\t1e-3\n+4.\t1.2E+3\t6\n",
    "Results, 2nd run\n\n a , b , c \n\n 1.5 , -2 , .001 \n,,\n4,1200,6\n\n",
    "Results;;;\nExported;today;;\n;;;\na;b;c;\n1.5;-2;0.001;\n4;1200;6;\n",
    "sep=|\na|\"b\n\"\"x\"\"\"|c\n1.5|-2|0.001\n4|1200|6\n",
    "a,b,c\n1.5,\u20132,0.1D-2\n4,1200,6\n",
    "a b c\n1.5e+00 -2.0e+00 1.0e-03\n4.0e+00 1.2e+03 6.0e+00\n",
    "A run, the second\n    a \t b     c \r\n  1.5   -2 0.001\r\n    4 1200     6  ",
    "# a b c\n1.5 -2 0.001\n4 1200 6\n",
    "# a, b, c\n1.5 -2 0.001\n4 1200 6\n# end\n",
    "# a,b b,c\n1.5 -2 0.001\n4 1200 6\n# the end of it\n\n#\n",
    "a,b,c\n1.5 -2 0.001\n4 1200 6\n",
    "a,b,c\n1.5,-2,0.001\n4,1200,6\n# end",
    "#a,b,c\n1.5,-2,0.001\n4,1200,6\n",
    "## made by; hand\r\n\r\n# a;b;c\r\n#\r\n1,5;-2;0,001\r\n4;1200;6\r\n",
    "# one two three\na b c\n1.5 -2 0.001\n4 1200 6\n",
    "# \"never closed\na,b,c\n1.5,-2,0.001\n4,1200,6\n",
};

REPEATED_TEST(files_as_people_save_them_give_one_table, sizeof spellings / sizeof *spellings) {
    const char *path = test_write_file("f", spellings[_i], strlen(spellings[_i]));
    expect(weft_read_csv(path, NULL), "a",
           TENSOR_OF(WEFT_F64, WEFT_SHAPE(2, 3), 1.5, -2, 0.001, 4, 1200, 6));
}

TEST(the_header_is_optional) {
    expect(parse("1,2\n3,4\n", NULL), "", TENSOR_OF(WEFT_F64, WEFT_SHAPE(2, 2), 1, 2, 3, 4));
    expect(parse("b,2\na,4\n", NULL), "", TENSOR_OF(WEFT_F64, WEFT_SHAPE(2, 2), 1, 2, 0, 4));
    expect(parse(",x\n0,7\n", NULL), "", TENSOR_OF(WEFT_F64, WEFT_SHAPE(1, 2), 0, 7));
    expect(parse("x\n1\n2\n", NULL), "x", TENSOR_OF(WEFT_F64, WEFT_SHAPE(2, 1), 1, 2));
}

TEST(a_first_line_that_counts_up_is_a_row_if_the_next_does_too) {
    expect(parse("a,1,2\nb,7,8\n", NULL), "",
           TENSOR_OF(WEFT_F64, WEFT_SHAPE(2, 3), 0, 1, 2, 1, 7, 8));
    expect(parse("a,2019\nb,2004\n", NULL), "",
           TENSOR_OF(WEFT_F64, WEFT_SHAPE(2, 2), 0, 2019, 1, 2004));
}

TEST(whitespace_separates_columns_but_not_the_words_of_one) {
    expect(parse("1.0e+00 2.0e+00\n3.0e+00 4.0e+00", NULL), "",
           TENSOR_OF(WEFT_F64, WEFT_SHAPE(2, 2), 1, 2, 3, 4));
    expect(parse("# a remark\n1.500 2.250 7\n", NULL), "",
           TENSOR_OF(WEFT_F64, WEFT_SHAPE(1, 3), 1.5, 2.25, 7));
    expect(parse("flight\nApollo 11\nApollo 8\n", NULL), "flight",
           TENSOR_OF(WEFT_F64, WEFT_SHAPE(2, 1), 0, 1));
    expect(parse("home town\nSan Jose\nNew York\n", NULL), "home town",
           TENSOR_OF(WEFT_F64, WEFT_SHAPE(2, 1), 1, 0));
    weft_csv_options options = WEFT_CSV_DEFAULTS;
    options.separator = ' ';
    options.allow_missing = 1;
    expect(parse(" a   b\n x   y\n", &options), "a", TENSOR_OF(WEFT_F64, WEFT_SHAPE(1, 2), 0, 0));
    expect(parse("a b c\n1  3\n4 5 6\n", &options), "a",
           TENSOR_OF(WEFT_F64, WEFT_SHAPE(2, 3), 1, NAN, 3, 4, 5, 6));
}

TEST(a_hash_may_also_be_a_name_or_start_a_value) {
    expect(parse("#,x\n1,5\n", NULL), "#", TENSOR_OF(WEFT_F64, WEFT_SHAPE(1, 2), 1, 5));
    expect(parse("#ff0000,1\n#00ff00,5\n", NULL), "",
           TENSOR_OF(WEFT_F64, WEFT_SHAPE(2, 2), 1, 1, 0, 5));
    expect(parse("# of items,x\n1,5\n", NULL), "# of items",
           TENSOR_OF(WEFT_F64, WEFT_SHAPE(1, 2), 1, 5));
    expect(parse("\"# sold\",x\n1,5\n", NULL), "# sold",
           TENSOR_OF(WEFT_F64, WEFT_SHAPE(1, 2), 1, 5));
    weft_table *table = parse("# id,x\n1,5\n", NULL);
    ck_assert_int_eq(weft_table_find_column(table, "# id"), 0);
    expect(table, "id", TENSOR_OF(WEFT_F64, WEFT_SHAPE(1, 2), 1, 5));
}

static const char *const short_headers[] = {"\"x\" \"y\"\n\"b, c\" 1.5 2\n\"a\" 3 4\n",
                                            "x\ty\nb\t1.5\t2\na\t3\t4\n",
                                            "\"x\",\"y\"\n\"1\",1.5,2\n\"0\",3,4\n"};

REPEATED_TEST(a_header_that_is_one_short_leaves_the_first_column_unnamed, 3) {
    weft_table *table = parse(short_headers[_i], NULL);
    ck_assert_int_eq(weft_table_find_column(table, "y"), 2);
    expect(table, "", TENSOR_OF(WEFT_F64, WEFT_SHAPE(2, 3), 1, 1.5, 2, 0, 3, 4));
}

TEST(a_title_is_not_taken_for_a_short_header) {
    const weft_tensor row = TENSOR_OF(WEFT_F64, WEFT_SHAPE(1, 2), 0, 5);
    expect(parse("Title\n\"x\",\"y\"\n\"a\",5\n", NULL), "x", row);
    expect(parse("Run,two\nx,y,\na,5,\n", NULL), "x", row);
    weft_table *table = parse("\"y\"\n\"a\" 5\n", NULL);
    ck_assert_int_eq(weft_table_find_column(table, "y"), 1);
    expect(table, "", row);
}

TEST(a_single_column_has_its_missing_values_in_quotes) {
    weft_csv_options options = WEFT_CSV_DEFAULTS;
    options.allow_missing = 1;
    expect(parse("y\n1\n\"\"\n3", &options), "y", TENSOR_OF(WEFT_F64, WEFT_SHAPE(3, 1), 1, NAN, 3));
}

/* One column of 2,000 rows: `count` times `first`, and then the numbers from `count` on. */
static const char *long_column(const char *first, int count) {
    char *text = test_allocate(2001, 16), *end = stpcpy(text, "x\n");
    for (int row = 0; row < 2000; row++)
        end += row < count ? snprintf(end, 16, "%s\n", first) : snprintf(end, 16, "%d\n", row);
    return text;
}

TEST(all_of_a_column_decides_its_type) {
    weft_csv_options options = WEFT_CSV_DEFAULTS;
    options.allow_missing = 1;
    weft_table *table = parse(long_column(".", 33), &options);
    ck_assert_int_eq(weft_table_category_count(table, 0), 0);
    const double *cells = weft_table_tensor(table).data;
    ck_assert(isnan(cells[32]) && cells[33] == 33 && cells[1999] == 1999);
    weft_table_free(table);
    const int counts[] = {64, 1999};
    for (int i = 0; i < 2; i++) {
        ck_assert_ptr_null(parse(long_column("None", counts[i]), &options));
        ASSERT_MESSAGE("line 2, column 1 (x): \"None\" is not a number: set missing_marks");
    }
    expect(parse("film\nUp\n1917\nJaws\n", NULL), "film",
           TENSOR_OF(WEFT_F64, WEFT_SHAPE(3, 1), 2, 0, 1));
}

TEST(inf_and_a_point_are_categories_only_among_words) {
    weft_table *table = parse("inf,tag\ninf,INF\n-Infinity,.\nInf,OF\n", NULL);
    ASSERT_BUILT(table);
    ASSERT_SAME_BITS(weft_table_tensor(table),
                     TENSOR_OF(WEFT_F64, WEFT_SHAPE(3, 2), INFINITY, 1, -INFINITY, 0, INFINITY, 2));
    weft_table_free(table);
}

TEST(ranges_and_numbers_beside_letters_are_categories) {
    expect(parse("a,b,c\n1\u20135,1\u6708,<5\n6\u20139,2\u6708,>5\n", NULL), "a",
           TENSOR_OF(WEFT_F64, WEFT_SHAPE(2, 3), 0, 0, 0, 1, 1, 1));
}

TEST(a_few_repeated_amounts_and_roman_numerals_are_categories) {
    expect(parse("term,class\n36 months,\u2160\n60 months,\u2161\n36 months,\u2160\n"
                 "36 months,\u2160\n",
                 NULL),
           "term", TENSOR_OF(WEFT_F64, WEFT_SHAPE(4, 2), 0, 0, 1, 1, 0, 0, 0, 0));
}

TEST(columns_printed_with_three_decimals_are_fractions) {
    expect(parse("n\tx\n1\t12.500\n2\t3.250\n", NULL), "n",
           TENSOR_OF(WEFT_F64, WEFT_SHAPE(2, 2), 1, 12.5, 2, 3.25));
}

TEST(an_empty_line_between_rows_keeps_its_place) {
    weft_csv_options options = WEFT_CSV_DEFAULTS;
    options.allow_missing = 1;
    expect(parse("\ny\n1\n\n\n3\n\n", &options), "y",
           TENSOR_OF(WEFT_F64, WEFT_SHAPE(4, 1), 1, NAN, NAN, 3));
    expect(parse("Title,\n,\na,b\n1,2\n\n,\n3,5\n,\n", &options), "a",
           TENSOR_OF(WEFT_F64, WEFT_SHAPE(3, 2), 1, 2, NAN, NAN, 3, 5));
    expect(parse("y\r\r\n1\r\r\n3\r\r\n", NULL), "y", TENSOR_OF(WEFT_F64, WEFT_SHAPE(2, 1), 1, 3));
}

TEST(options_name_text_columns_and_missing_marks) {
    static const char text[] =
        "zip,land,x,tags\n01234,NA,none,\"1,2\"\n1234,DE,-999,7\n01234,,2.5,7\n";
    weft_csv_options options = WEFT_CSV_DEFAULTS;
    options.allow_missing = 1;
    options.text_columns = (const char *[]){"zip", "4", "5"};
    options.text_column_count = 2;
    options.missing_marks = (const char *[]){"None", "-999", NULL};
    options.missing_mark_count = 2;
    expect(parse(text, &options), "zip",
           TENSOR_OF(WEFT_F64, WEFT_SHAPE(3, 4), 0, 1, NAN, 0, 1, 0, NAN, 1, 0, NAN, 2.5, 1));
    options.text_column_count = 3;
    ck_assert_ptr_null(parse(text, &options));
    ASSERT_FAILS(weft_last_status(), WEFT_ERROR_ARGUMENT, "\"5\", which is no column");
    options.missing_mark_count = 3;
    ck_assert_ptr_null(parse(text, &options));
    ASSERT_FAILS(weft_last_status(), WEFT_ERROR_ARGUMENT, "is NULL");
}

TEST(a_missing_mark_that_is_a_number_matches_by_value) {
    weft_csv_options options = WEFT_CSV_DEFAULTS;
    options.allow_missing = 1;
    options.missing_marks = (const char *[]){"-999"};
    options.missing_mark_count = 1;
    expect(parse("x\n-999.0\n-9.99e+02\n999\n-999.5\n", &options), "x",
           TENSOR_OF(WEFT_F64, WEFT_SHAPE(4, 1), NAN, NAN, 999, -999.5));
}

TEST(the_gaps_that_pandas_and_numpy_print_are_missing) {
    weft_csv_options options = WEFT_CSV_DEFAULTS;
    options.allow_missing = 1;
    expect(parse("a,b\n1,<NA>\n2,<NA>\n3,4.5\n4,--\n", &options), "a",
           TENSOR_OF(WEFT_F64, WEFT_SHAPE(4, 2), 1, NAN, 2, NAN, 3, 4.5, 4, NAN));
}

TEST(a_comma_that_is_the_decimal_mark_separates_only_where_it_must) {
    const weft_tensor prices = TENSOR_OF(WEFT_F64, WEFT_SHAPE(3, 1), 1.5, 2.25, 3.75);
    const weft_tensor row = TENSOR_OF(WEFT_F64, WEFT_SHAPE(1, 2), 1.5, 2);
    weft_csv_options options = WEFT_CSV_DEFAULTS;
    options.decimal_mark = ',';
    expect(parse("1,5\n2,25\n3,75\n", &options), "", prices);
    expect(parse("preis\n1,5\n2,25\n3,75\n", &options), "preis", prices);
    expect(parse("1,5 2\n", &options), "", row);
    expect(parse("a,b\n\"1,5\",2\n", &options), "a", row);
    ck_assert_ptr_null(parse("a;b\n1.234,5;2,5\n3,25;4\n", &options));
    ASSERT_MESSAGE("\"1.234,5\" is not a plain number: remove any unit or grouping");
}

TEST(the_header_option_never_drops_the_name_of_a_column) {
    weft_csv_options options = WEFT_CSV_DEFAULTS;
    options.header = WEFT_CSV_HEADER;
    expect(parse("x,y\n1.0 2.0\n", &options), "x", TENSOR_OF(WEFT_F64, WEFT_SHAPE(1, 2), 1, 2));
    expect(parse("Title\n2019,2020\n1,2\n", &options), "2019",
           TENSOR_OF(WEFT_F64, WEFT_SHAPE(1, 2), 1, 2));
    ck_assert_ptr_null(parse("preis\n1,5\n2,25\n3,75\n", &options));
    ASSERT_MESSAGE("set the separator option to ;");
}

TEST(a_few_labels_that_start_with_a_number_are_categories) {
    expect(parse("screen,floor,month\n8K,4th,2月\n4K,5th,1月\n", NULL), "screen",
           TENSOR_OF(WEFT_F64, WEFT_SHAPE(2, 3), 1, 0, 1, 0, 1, 0));
}

TEST(a_last_line_with_a_hash_is_a_row_below_text) {
    expect(parse("tag,n\nb,1\n# 1,2\n", NULL), "tag",
           TENSOR_OF(WEFT_F64, WEFT_SHAPE(2, 2), 1, 1, 0, 2));
    expect(parse("key\nb\n5\nb\nc\n5\n#\n", NULL), "key",
           TENSOR_OF(WEFT_F64, WEFT_SHAPE(6, 1), 2, 1, 2, 3, 1, 0));
}

TEST(one_column_may_show_the_decimal_mark_of_another) {
    const weft_tensor both = TENSOR_OF(WEFT_F64, WEFT_SHAPE(1, 2), 12.5, 0.5);
    expect(parse("a;b\n12,500;0,5\n", NULL), "a", both);
    expect(parse("a\tb\n12.500\t0.5\n", NULL), "a", both);
}

TEST(text_becomes_sorted_categories) {
    weft_table *table = parse("n,kind\n1,pear\n2,\"apple, \"\"red\"\"\"\n3,pear\n4,10-20\n", NULL);
    const int64_t kind = weft_table_find_column(table, "kind");
    ck_assert_int_eq(weft_table_category_count(table, 0), 0);
    ck_assert_int_eq(weft_table_category_count(table, kind), 3);
    ck_assert_str_eq(weft_table_category(table, kind, 1), "apple, \"red\"");
    ck_assert_ptr_null(weft_table_category(table, kind, 3));
    ck_assert_ptr_null(weft_table_column_name(table, 2));
    ck_assert_int_eq(weft_table_find_column(table, "absent"), -1);
    ck_assert_int_eq(weft_table_find_column(table, NULL), -1);
    ASSERT_MESSAGE("name is NULL");
    expect(table, "n", TENSOR_OF(WEFT_F64, WEFT_SHAPE(4, 2), 1, 2, 2, 1, 3, 2, 4, 0));
}

TEST(dates_and_words_for_totals_may_be_categories) {
    expect(parse("kind,day,n\nfree,02.01.2024,5\ntotal,10.0.0.1,7\n", NULL), "kind",
           TENSOR_OF(WEFT_F64, WEFT_SHAPE(2, 3), 0, 0, 5, 1, 1, 7));
}

TEST(options_settle_what_is_in_doubt) {
    weft_csv_options options = WEFT_CSV_DEFAULTS;
    options.header = WEFT_CSV_HEADER;
    options.decimal_mark = ',';
    options.allow_missing = 1;
    expect(parse("0;1\n1,234;NA\n;2\n", &options), "0",
           TENSOR_OF(WEFT_F64, WEFT_SHAPE(2, 2), 1.234, NAN, NAN, 2));
    options.separator = ';';
    expect(parse("x\n1,5\n2,5\n", &options), "x", TENSOR_OF(WEFT_F64, WEFT_SHAPE(2, 1), 1.5, 2.5));
    options.separator = '"';
    ck_assert_ptr_null(parse("1", &options));
    ASSERT_MESSAGE("cannot be the separator");
}

TEST(rows_of_text_with_gaps_are_not_titles) {
    weft_csv_options options = WEFT_CSV_DEFAULTS;
    options.allow_missing = 1;
    expect(parse("a,b,\nx,y,\nz,y,\n", &options), "a",
           TENSOR_OF(WEFT_F64, WEFT_SHAPE(2, 2), 0, 0, 1, 0));
    expect(parse("a,NA\nx,y\nz,y\n", &options), "a",
           TENSOR_OF(WEFT_F64, WEFT_SHAPE(2, 2), 0, 0, 1, 0));
    options.header = WEFT_CSV_NO_HEADER;
    expect(parse("x,?\nz,y\n", &options), "", TENSOR_OF(WEFT_F64, WEFT_SHAPE(2, 2), 0, NAN, 1, 0));
    expect(parse("x,,y\nz,y,y\n", &options), "",
           TENSOR_OF(WEFT_F64, WEFT_SHAPE(2, 3), 0, NAN, 0, 1, 0, 0));
}

TEST(a_line_that_may_be_data_is_kept_or_refused) {
    weft_csv_options options = WEFT_CSV_DEFAULTS;
    options.allow_missing = 1;
    ck_assert_ptr_null(parse("cat,,\ndog,1,2\n", &options));
    ASSERT_MESSAGE("line 1, column 1: \"cat\" may be a title");
    expect(parse("Title,,\n0,1,2\n", &options), "", TENSOR_OF(WEFT_F64, WEFT_SHAPE(1, 3), 0, 1, 2));
    expect(parse("Title,\nx,y\na,b\n", &options), "x", TENSOR_OF(WEFT_F64, WEFT_SHAPE(1, 2), 0));
    expect(parse(",kind\n5,a\n", &options), "", TENSOR_OF(WEFT_F64, WEFT_SHAPE(1, 2), 5, 0));
    options.header = WEFT_CSV_NO_HEADER;
    expect(parse("Title\ncat,,\nelk,,\ndog,1,2\nant,3,4\n", &options), "",
           TENSOR_OF(WEFT_F64, WEFT_SHAPE(4, 3), 1, NAN, NAN, 3, NAN, NAN, 2, 1, 2, 0, 3, 4));
    options.header = WEFT_CSV_HEADER;
    expect(parse("Title,,\nx,,z\na,b,c\n", &options), "x",
           TENSOR_OF(WEFT_F64, WEFT_SHAPE(1, 3), 0));
}

static const char *const refusals[][2] = {
    {"", "no rows"},
    {"a,b\n", "no rows"},
    {"a,b\n1,2\n\n3,x\n", "line 4, column 2 (b): \"x\" is not a number"},
    {"\"a\nb\",c\n1,\n", "line 3, column 2 (c): \"\" is a missing value"},
    {"a,b\n1,2\n3\n4,5\n", "line 3 has 1 cells, where most have 2"},
    {"a,b\n1,2\n3,\"4\n", "line 3, column 2: a quote is never closed"},
    {"a,b\n1,\"2\"3\n", "more after the closing quote"},
    {"a,b\n1,12%\n", "\"12%\" is not a plain number"},
    {"a,b\n1,1e999\n", "\"1e999\" is not a plain number"},
    {"a;b\n1,5;2.5\n", "\"2.5\" is not a plain number"},
    {"a,b\n1,\"1,234\"\n", "set the decimal_mark option"},
    {"a;b\n1;1.234\n", "set the decimal_mark option"},
    {"1,2x\n3,4\n", "\"2x\" may be a name or a value: set the header option"},
    {"x\n1,5\n2,5\n", "one column of numbers such as 1,5"},
    {"x,,z\na,b,c\nd,e,f\n", "\"x\" may be a title"},
    {"cat,1.5\ndog,2\nTOTAL,3.5\n", "line 3, column 1: \"TOTAL\" sums the rows above it"},
    {"a\n1.234.567\n", "\"1.234.567\" is not a plain number"},
    {"cat,NA\ndog,1\n", "\"NA\" may be a name or a gap"},
    {"day rain\n2024-01-01 4,75\n2024-01-02 1,5\n", "\"day rain\" may be a title"},
    {"x\n1 500\n2 750\n", "\"x\" may be a title, or name one column"},
    {"a\n\u20b9150\n\u20b9200\n", "\"\u20b9150\" is not a plain number"},
    {"a\n150\u00a0\u20bd\n1\u202f200\u00a0\u20bd\n", "is not a plain number"},
    {"a\n\u20141.5\n\u20142.5\n", "is not a plain number"},
    {"id,amount,tags\n1,\"1,200\",\"1,2\"\n2,\"3,400\",\"3,4\"", "\"1,200\" may be in thousands"},
    {"amount\ttags\n1,200\t1,2\n", "\"1,200\" may be in thousands"},
    {"Ort\tEinwohner\nA\t12.500\nB\t3.200\nC\t950", "\"12.500\" may be in thousands"},
    {"a|b\n1.250|12.500\n2.750|950\n", "\"12.500\" may be in thousands"},
    {"a\tb\n0,5\t12.500\n", "\"12.500\" may be in thousands"},
    {"id,mass\n1,5 kg\n2,7.5kg\n", "\"5 kg\" is not a number"},
    {"a\n\uff11\uff12\n\uff13\uff0e\uff15\n", "is not a plain number"},
    {"y\n1\n\n3\n", "line 4, column 1 (y): \"3\" follows a missing value"},
    {"name;n\n1.5;12.500\nb;7\nc;8\n", "\"12.500\" may be in thousands"},
    {"country,2019,2020\nFR,1.5,2.5\nDE,3.5,4.5",
     "\"2019\" may be a name or a value: set the header"},
    {"country,2020,2010\nFR,1,2\nDE,3,4", "set the header option"},
    {"0,1,2\n5,3,8\n", "set the header option"},
    {"y\n1\n\"\"\n3", "line 3, column 1 (y): \"\" is a missing value"},
    {"# one\n# a b\n1 2\n3 x\n", "line 4, column 2 (b)"},
    {"a\tb\nr\tx\ty\ns\tz\ty\n", "\"a\" may be a title"},
    {"c,v\nDE,1\nNA,2\nFR,3\n",
     "\"NA\" is a missing value: set allow_missing, or else missing_marks"},
    {"length\n1.5米\n2 米\n", "is not a number"},
    {"supply\n5 V\n12 V\n", "\"5 V\" is not a number"},
    {"mass\n5kg\n7kg\n", "\"5kg\" is not a number"},
    {"a,b\n1,2\n3,4\n####,6\n", "\"####\" is not a number"},
    {"a\n1\n0x1f\n", "\"0x1f\" is not a number"},
    {"a\n\xa3"
     "150\n",
     "is not a plain number"},
    {"# only a comment\n", "no rows"},
};

REPEATED_TEST(what_cannot_be_read_is_named, sizeof refusals / sizeof *refusals) {
    ck_assert_ptr_null(parse(refusals[_i][0], NULL));
    ASSERT_FAILS(weft_last_status(), WEFT_ERROR_FORMAT, refusals[_i][1]);
}

TEST(random_text_is_read_or_refused) {
    static const char alphabet[] = "12a#,,,;\n\n\"\r .-e";
    const weft_tensor picks = test_random(WEFT_U8, WEFT_SHAPE(5000, 24), 0, sizeof alphabet - 1, 1);
    int tables = 0;
    for (int trial = 0; trial < 5000; trial++) {
        char text[25] = "";
        for (int i = 0; i < trial % 25; i++)
            text[i] = alphabet[(int)test_at(picks, 24 * trial + i)];
        weft_table *table = parse(text, NULL);
        if (!table && weft_last_status() != WEFT_ERROR_FORMAT)
            ck_abort_msg("\"%s\": %s", text, weft_last_error());
        tables += table != NULL;
        weft_table_free(table);
    }
    ck_assert_int_gt(tables, 0);
}

static weft_status read_sample(const weft_allocator *allocator, void *argument) {
    weft_csv_options options = WEFT_CSV_DEFAULTS;
    options.allocator = allocator;
    weft_table *table = parse(argument, &options);
    const weft_status status = table ? WEFT_OK : weft_last_status();
    weft_table_free(table);
    return status;
}

TEST(any_allocation_may_fail) {
    test_each_allocation_failing(read_sample, "a,b,c\n1,x,2\n3,y,4\n5,x,6\n");
}
