/* Giving a new file the access of the one that it is to replace. */
#include <stdlib.h>
#include <string.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "platform/posix/files.h"

/* Linux shows a file's access control list (ACL) as this attribute: a version, then the entries in
 * the order of their tags. The mask limits all entries but the owner's and the others'. */
#define ACL_NAME "system.posix_acl_access"
enum { ACL_VERSION = 2, MOST_ENTRIES = 1024, MOST_ADDED = 3, ATTRIBUTE_BYTES = 8192 };
enum { OWNER = 1, NAMED_USER = 2, GROUP = 4, NAMED_GROUP = 8, MASK = 16, OTHERS = 32 };
#define NO_ID UINT32_MAX

typedef struct acl_entry {
    uint16_t tag, permissions;
    uint32_t id;
} acl_entry;

typedef struct acl {
    size_t count;
    struct {
        uint32_t version;
        acl_entry entries[MOST_ENTRIES + MOST_ADDED];
    } stored;
} acl;

/* Whether the new file has the old one's owner, and its group. */
typedef struct kept {
    bool owner, group;
} kept;

static size_t acl_bytes(size_t count) {
    return sizeof(uint32_t) + count * sizeof(acl_entry);
}

/* It is added, with no permissions, if the list lacks it. */
static acl_entry *entry_for(acl *list, uint16_t tag, uint32_t id) {
    acl_entry *entry = list->stored.entries, *end = entry + list->count;
    while (entry < end && (entry->tag != tag || entry->id != id))
        entry++;
    if (entry == end)
        list->stored.entries[list->count++] = (acl_entry){tag, 0, id};
    return entry;
}

static void set_from_mode(acl *list, mode_t mode) {
    list->stored.version = ACL_VERSION;
    list->count = 0;
    entry_for(list, OWNER, NO_ID)->permissions = mode >> 6 & 7;
    entry_for(list, GROUP, NO_ID)->permissions = mode >> 3 & 7;
    entry_for(list, OTHERS, NO_ID)->permissions = mode & 7;
}

static int in_stored_order(const void *first, const void *second) {
    const acl_entry *a = first, *b = second;
    return a->tag != b->tag ? a->tag - b->tag : (a->id > b->id) - (a->id < b->id);
}

/* Only root may give a file away, so the old owner and group keep their access by name. The mask
 * must open for them, and is first applied to the entries that it limited. */
static void name_old_owners(acl *list, const wf_file_access *old, kept has) {
    const uint16_t old_mask = old->mode >> 3 & 7, others = old->mode & 7;
    for (acl_entry *entry = list->stored.entries; entry < list->stored.entries + list->count;
         entry++)
        if (entry->tag != OWNER && entry->tag != OTHERS)
            entry->permissions &= old_mask;
    const uint16_t owners = has.owner ? 0 : old->mode >> 6 & 7;
    if (!has.owner)
        entry_for(list, NAMED_USER, old->owner)->permissions = owners;
    if (!has.group) {
        acl_entry *group = entry_for(list, GROUP, NO_ID);
        entry_for(list, NAMED_GROUP, old->group)->permissions |= group->permissions;
        group->permissions &= others; /* The new group gets no more than everyone had. */
    }
    entry_for(list, MASK, NO_ID)->permissions = old_mask | owners;
    qsort(list->stored.entries, list->count, sizeof(acl_entry), in_stored_order);
}

/* The folder's default ACL gave the new file entries that the old one lacked. If they cannot be
 * removed, it stays private, since its mode would bring them into force. */
static void inherit_mode(int file, const wf_file_access *old, kept has) {
    const mode_t mode = old->mode & 0777, everyones = (mode & S_IRWXO) << 3;
    if (fgetxattr(file, ACL_NAME, NULL, 0) < 0 || fremovexattr(file, ACL_NAME) == 0)
        (void)fchmod(file, has.group ? mode : mode & (0707 | everyones));
}

static const char *inherit_permissions(int file, const char *old_path, const wf_file_access *old,
                                       kept has) {
    const char *const problem = "cannot keep the file's access control list";
    acl list;
    const ssize_t size = getxattr(old_path, ACL_NAME, &list.stored, acl_bytes(MOST_ENTRIES));
    if (size < 0 && errno != ENODATA && errno != ENOTSUP)
        return problem;
    const bool had_acl = size > (ssize_t)acl_bytes(0);
    if (had_acl)
        list.count = ((size_t)size - acl_bytes(0)) / sizeof(acl_entry);
    else
        set_from_mode(&list, old->mode);
    const bool changed_hands = !has.owner || !has.group;
    if (changed_hands)
        name_old_owners(&list, old, has);
    if ((had_acl || changed_hands) &&
        fsetxattr(file, ACL_NAME, &list.stored, acl_bytes(list.count), 0) == 0)
        return NULL;
    if (had_acl)
        return problem;
    inherit_mode(file, old, has);
    return NULL;
}

/* Notes of the user's, security labels and NFS's own ACL. The other attributes that systems keep
 * vouch for the old contents, as a signature or a capability does. */
static bool is_inherited(const char *name) {
    static const char *const starts[] = {"user.", "security.selinux", "security.SMACK64",
                                         "system.nfs4_acl"};
    for (size_t i = 0; i < sizeof starts / sizeof *starts; i++)
        if (strncmp(name, starts[i], strlen(starts[i])) == 0)
            return true;
    return false;
}

static void inherit_attributes(int file, const char *old_path) {
    char names[ATTRIBUTE_BYTES], value[ATTRIBUTE_BYTES];
    const ssize_t length = listxattr(old_path, names, sizeof names);
    for (const char *name = names; name - names < length; name += strlen(name) + 1) {
        const ssize_t size =
            is_inherited(name) ? getxattr(old_path, name, value, sizeof value) : -1;
        if (size >= 0)
            (void)fsetxattr(file, name, value, (size_t)size, 0);
    }
}

const char *wf_inherit_access(int file, const char *old_path, const wf_file_access *old) {
    const bool has_owner = fchown(file, old->owner, old->group) == 0;
    const bool has_group = has_owner || fchown(file, (uid_t)-1, old->group) == 0;
    const kept has = {has_owner || old->owner == geteuid(), has_group};
    TRY(inherit_permissions(file, old_path, old, has));
    inherit_attributes(file, old_path);
    return NULL;
}
