#include <errno.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "io/saving.h"
#include "support/fixtures.h"

TEST(a_pipe_is_neither_opened_nor_replaced) {
    wf_source source;
    ck_assert_int_eq(mkfifo(test_path("pipe"), 0600), 0);
    ASSERT_FAILS(wf_source_open(&source, test_path("pipe")), WEFT_ERROR_IO, "pipe");
    ASSERT_FAILS(save(test_path("pipe"), "x", 1, WEFT_OK), WEFT_ERROR_IO, "pipe");
    ck_assert_int_eq(test_file_count(), 1);
}

TEST(a_failed_write_leaves_the_old_file) {
    const char *path = test_write_file("f", "old", 3);
    struct rlimit before;
    ck_assert_int_eq(getrlimit(RLIMIT_FSIZE, &before), 0);
    ck_assert_int_eq(setrlimit(RLIMIT_FSIZE, &(struct rlimit){50000, before.rlim_max}), 0);
    ASSERT_FAILS(save(path, test_allocate(60000, 1), 60000, WEFT_OK), WEFT_ERROR_IO, "too large");
    ck_assert_int_eq(setrlimit(RLIMIT_FSIZE, &before), 0);

    ck_assert_str_eq(test_read_file(path, NULL), "old");
    ck_assert_int_eq(test_file_count(), 1);
}

TEST(a_replaced_file_keeps_its_permissions_and_links) {
    const char *path = test_write_file("f", "old", 3);
    ck_assert_int_eq(chmod(path, 0640), 0);
    ck_assert_int_eq(symlink(path, test_path("link")), 0);
    ASSERT_OK(save(test_path("link"), "new", 3, WEFT_OK));
    ck_assert_str_eq(test_read_file(path, NULL), "new");
    struct stat status;
    ck_assert_int_eq(stat(path, &status), 0);
    ck_assert_uint_eq(status.st_mode & 0777, 0640);
}

TEST(a_chain_of_links_may_lead_to_a_file_that_is_not_there_yet) {
    test_write_file("runs/other", "", 0);
    ck_assert_int_eq(symlink("runs/latest", test_path("link")), 0);
    ck_assert_int_eq(symlink("7", test_path("runs/latest")), 0);
    ASSERT_OK(save(test_path("link"), "new", 3, WEFT_OK));
    ck_assert_str_eq(test_read_file(test_path("runs/7"), NULL), "new");
    ck_assert_int_eq(symlink("loop", test_path("loop")), 0);
    ASSERT_FAILS(save(test_path("loop"), "new", 3, WEFT_OK), WEFT_ERROR_IO, strerror(ELOOP));
}

TEST(an_open_file_that_has_no_name_is_refused) {
    FILE *file = fopen(test_path("gone"), "w");
    ck_assert(file && unlink(test_path("gone")) == 0);
    char path[32];
    (void)snprintf(path, sizeof path, "/proc/self/fd/%d", fileno(file));
    const weft_status status = save(path, "new", 3, WEFT_OK);
    ck_assert_int_eq(fclose(file), 0);
    ASSERT_FAILS(status, WEFT_ERROR_IO, "in no folder");
}

TEST(a_new_file_follows_the_umask_and_a_replaced_one_keeps_its_owner) {
    const char *path = test_path("f");
    const mode_t before = umask(027);
    ASSERT_OK(save(path, "old", 3, WEFT_OK));
    umask(before);
    const bool was_given_away = chown(path, 12345, 54321) == 0; /* as only root may */
    ASSERT_OK(save(path, "new", 3, WEFT_OK));
    struct stat status;
    ck_assert_int_eq(stat(path, &status), 0);
    ck_assert_uint_eq(status.st_mode & 0777, 0640);
    ck_assert_uint_eq(status.st_uid, was_given_away ? 12345 : geteuid());
    if (was_given_away)
        ck_assert_uint_eq(status.st_gid, 54321);
    else
        test_leave_out("keeping another user as a file's owner", "it needs root");
}

/* An access control list as Linux stores it, with one word for each tag and its permissions. */
#define ACCESS "system.posix_acl_access"
#define ENTRY(tag, permissions, id) (tag) | (permissions) << 16, id
#define OWNER(permissions) ENTRY(1, permissions, UINT32_MAX)
#define USER(id, permissions) ENTRY(2, permissions, id)
#define OWNING_GROUP(permissions) ENTRY(4, permissions, UINT32_MAX)
#define GROUP(id, permissions) ENTRY(8, permissions, id)
#define MASK(permissions) ENTRY(16, permissions, UINT32_MAX)
#define OTHERS(permissions) ENTRY(32, permissions, UINT32_MAX)

static const uint32_t shared_with_one[] = {2,       OWNER(6), USER(4321, 6), OWNING_GROUP(0),
                                           MASK(6), OTHERS(0)};

/* False, with a note, if the temporary folder's file system has no such attributes. */
static bool set_attribute(const char *path, const char *name, const void *value, size_t size) {
    if (setxattr(path, name, value, size, 0) == 0)
        return true;
    ck_assert_int_eq(errno, ENOTSUP);
    test_leave_out(name, "the temporary folder's file system cannot hold this attribute");
    return false;
}

static void expect_attribute(const char *path, const char *name, const void *value, size_t size) {
    char found[128];
    ck_assert_int_eq(getxattr(path, name, found, sizeof found), size);
    ck_assert_mem_eq(found, value, size);
}

TEST(a_replaced_file_keeps_its_access_control_list_and_notes) {
    const char *path = test_write_file("f", "old", 3);
    if (!set_attribute(path, ACCESS, shared_with_one, sizeof shared_with_one))
        return;
    const bool holds_notes = set_attribute(path, "user.run", "7", 1);
    ASSERT_OK(save(path, "new", 3, WEFT_OK));
    expect_attribute(path, ACCESS, shared_with_one, sizeof shared_with_one);
    if (holds_notes)
        expect_attribute(path, "user.run", "7", 1);
}

TEST(a_folders_default_list_reaches_only_new_files) {
    const char *path = test_write_file("runs/old", "old", 3);
    ck_assert_int_eq(chmod(path, 0640), 0);
    if (!set_attribute(test_path("runs"), "system.posix_acl_default", shared_with_one,
                       sizeof shared_with_one))
        return;
    ASSERT_OK(save(path, "new", 3, WEFT_OK));
    ASSERT_OK(save(test_path("runs/new"), "new", 3, WEFT_OK));
    expect_attribute(test_path("runs/new"), ACCESS, shared_with_one, sizeof shared_with_one);
    struct stat status;
    ck_assert(getxattr(path, ACCESS, NULL, 0) < 0 && stat(path, &status) == 0);
    ck_assert_uint_eq(status.st_mode & 0777, 0640);
}

/* Only root can act as two users. For anyone else the owner stays, and so does the list. */
TEST(an_owner_and_group_that_cannot_be_kept_keep_their_access_by_name) {
    static const uint32_t before[] = {2,       OWNER(7), USER(4321, 7), OWNING_GROUP(4),
                                      MASK(6), OTHERS(0)};
    static const uint32_t after[] = {
        2,       OWNER(7), USER(1234, 7), USER(4321, 6), OWNING_GROUP(0), GROUP(5678, 4),
        MASK(7), OTHERS(0)};
    const char *path = test_write_file("f", "old", 3);
    if (!set_attribute(path, ACCESS, before, sizeof before))
        return;
    const bool has_two_users = chown(path, 1234, 5678) == 0;
    if (!has_two_users)
        test_leave_out("saving over another user's file", "it needs root");
    ck_assert_int_eq(chmod(test_path(""), 0777), 0);
    ck_assert(!has_two_users || seteuid(4321) == 0);
    const weft_status status = save(path, "new", 3, WEFT_OK);
    ck_assert_int_eq(seteuid(getuid()), 0);
    ASSERT_OK(status);
    expect_attribute(path, ACCESS, has_two_users ? after : before,
                     has_two_users ? sizeof after : sizeof before);
}
