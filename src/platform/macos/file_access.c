/* Giving a new file the access of the one that it is to replace. */
#include <sys/acl.h>
#include <unistd.h>

#include "platform/posix/files.h"

/* An empty list takes away the entries that the new file got from its folder. */
static const char *inherit_list(int file, const char *old_path) {
    const char *const problem = "cannot keep the file's access control list";
    acl_t list = acl_get_file(old_path, ACL_TYPE_EXTENDED);
    const bool had_list = list != NULL;
    if (!had_list && errno != ENOENT && errno != ENOTSUP && errno != EOPNOTSUPP)
        return problem;
    if (!had_list)
        list = acl_init(0);
    if (!list)
        return problem;
    const bool is_set = acl_set_fd_np(file, list, ACL_TYPE_EXTENDED) == 0;
    const int cause = errno;
    acl_free(list);
    errno = cause;
    return is_set || !had_list ? NULL : problem;
}

const char *wf_inherit_access(int file, const char *old_path, const wf_file_access *old) {
    const bool has_group =
        fchown(file, old->owner, old->group) == 0 || fchown(file, (uid_t)-1, old->group) == 0;
    TRY(inherit_list(file, old_path));
    /* Another group gets no more than everyone had. */
    const mode_t mode = old->mode & 0777, everyones = (mode & S_IRWXO) << 3;
    (void)fchmod(file, has_group ? mode : mode & (0707 | everyones));
    return NULL;
}
