#include <stdio.h>
#include <wchar.h>
#include <windows.h>

#include "io/saving.h"
#include "support/fixtures.h"

static void expect_text(const char *path, const char *expected) {
    wf_source source;
    char text[8] = "";
    ASSERT_OK(wf_source_open(&source, path));
    ASSERT_OK(wf_source_read(&source, 0, text, source.size));
    wf_source_close(&source);
    ck_assert_str_eq(text, expected);
}

/* The temporary folder's own name is taken to be ASCII. */
static const wchar_t *wide_path(const wchar_t *name) {
    wchar_t *path = test_allocate(WF_PATH_BYTES, sizeof *path);
    ck_assert_int_gt(swprintf(path, WF_PATH_BYTES, L"\\\\?\\%s\\%ls", test_path(""), name), 0);
    for (wchar_t *slash = path; (slash = wcschr(slash, L'/'));)
        *slash = L'\\';
    return path;
}

TEST(paths_are_utf8_whatever_the_code_page) {
    const char *path = test_path("poids-\xc3\xa9-\xe9\x87\x8d-\xf0\x9f\xa7\xb5");
    ASSERT_OK(save(path, "old", 3, WEFT_OK));
    ASSERT_OK(save(path, "new", 3, WEFT_OK));
    expect_text(path, "new");
    ck_assert(DeleteFileW(wide_path(L"poids-\u00e9-\u91cd-\U0001f9f5")));
    ASSERT_FAILS(save(test_path("latin-\xe9"), "x", 1, WEFT_OK), WEFT_ERROR_IO, "cannot create");
    ck_assert_int_eq(test_file_count(), 0);
}

TEST(a_path_may_be_longer_than_max_path) {
    enum { LENGTH = 250 };
    char name[LENGTH + 1] = "";
    wchar_t wide_name[LENGTH + 1] = L"";
    memset(name, 'n', LENGTH);
    wmemset(wide_name, L'n', LENGTH);
    ck_assert_uint_gt(strlen(test_path(name)), MAX_PATH);
    ASSERT_OK(save(test_path(name), "far", 3, WEFT_OK));
    expect_text(test_path(name), "far");
    ck_assert(DeleteFileW(wide_path(wide_name)));
}

TEST(either_slash_separates_folders) {
    test_write_file("runs/f", "old", 3);
    ASSERT_OK(save(test_path("runs\\..\\runs\\f"), "new", 3, WEFT_OK));
    expect_text(test_path("runs/./f"), "new");
    char resolved[WF_PATH_BYTES];
    ck_assert(wf_resolve_path(test_path("runs\\f"), resolved));
    ck_assert_msg(resolved[1] == ':' && !strchr(resolved, '\\'), "%s", resolved);
    ck_assert_int_eq(wf_folder_length("C:\\a/b\\c"), 7);
    ck_assert_int_eq(wf_folder_length("C:name"), 2);
}

TEST(a_device_is_neither_opened_nor_replaced) {
    wf_source source;
    ASSERT_FAILS(wf_source_open(&source, "NUL"), WEFT_ERROR_IO, "a device");
    ASSERT_FAILS(save("NUL", "x", 1, WEFT_OK), WEFT_ERROR_IO, "a device");
}

TEST(a_read_only_file_is_not_replaced) {
    const char *path = test_write_file("f", "old", 3);
    ck_assert(SetFileAttributesA(path, FILE_ATTRIBUTE_READONLY));
    ASSERT_FAILS(save(path, "new", 3, WEFT_OK), WEFT_ERROR_IO, "Permission denied");
    ck_assert(SetFileAttributesA(path, FILE_ATTRIBUTE_NORMAL));
    expect_text(path, "old");
}

/* A killed process has its handles closed, and does nothing else. */
TEST(the_system_removes_a_draft_that_is_only_closed) {
    wf_draft draft = {.file = WF_NO_FILE};
    ck_assert_ptr_null(wf_open_draft(&draft, test_path("f")));
    ck_assert_ptr_null(wf_write_draft(&draft, "new", 3));
    wf_close_file(&draft.file);
    ck_assert_int_eq(test_file_count(), 0);
}

/* The first is marked for deletion, so Windows would deny access to its name. Wine may not. */
TEST(a_second_draft_does_not_try_the_name_of_the_first) {
    wf_draft first = {.file = WF_NO_FILE}, second = {.file = WF_NO_FILE};
    ck_assert_ptr_null(wf_open_draft(&first, test_path("f")));
    wf_close_draft(&first);
    ck_assert_ptr_null(wf_open_draft(&second, test_path("g")));
    ck_assert_str_ne(second.temporary, first.temporary);
    wf_close_draft(&second);
}

TEST(a_file_that_another_program_holds_is_left_whole) {
    const char *path = test_write_file("f", "old", 3);
    FILE *held = fopen(path, "rb"); /* which does not let the file be removed */
    ASSERT_FAILS(save(path, "new", 3, WEFT_OK), WEFT_ERROR_IO, "may be open");
    ck_assert_int_eq(fclose(held), 0);
    expect_text(path, "old");
    ck_assert_int_eq(test_file_count(), 1);
}

TEST(a_reader_of_wefts_keeps_the_file_that_it_opened) {
    const char *path = test_write_file("f", "old", 3);
    wf_source reader;
    char text[4] = "";
    ASSERT_OK(wf_source_open(&reader, path));
    const bool is_replaced = save(path, "new", 3, WEFT_OK) == WEFT_OK;
    if (!is_replaced) {
        ASSERT_MESSAGE("may be open");
        test_leave_out("saving over a file that is being read", "this system cannot rename so");
    }
    ASSERT_OK(wf_source_read(&reader, 0, text, 3));
    ck_assert_str_eq(text, "old");
    wf_source_close(&reader);
    expect_text(path, is_replaced ? "new" : "old");
    ck_assert_int_eq(test_file_count(), 1);
}
