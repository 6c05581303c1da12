/* Directories, links, the stat family, extended attributes, locks and inotify. */
#include "support.h"
#include <dirent.h>
#include <sys/inotify.h>
#include <sys/ioctl.h>
#include <sys/vfs.h>
#include <sys/xattr.h>

enum { FILES = 40 };

static void try_attributes(int file)
{
    char text[64] = {0};
    if (fsetxattr(file, "user.colour", "green", 5, 0) != 0) {
        CHECK(errno == ENOTSUP);
        return;
    }
    CHECK(getxattr("0", "user.colour", NULL, 0) == 5);
    CHECK_FAILS(fgetxattr(file, "user.colour", text, 2), ERANGE);
    CHECK(lgetxattr("0", "user.colour", text, sizeof text) == 5 && strcmp(text, "green") == 0);
    CHECK(flistxattr(file, text, sizeof text) >= 12 && memmem(text, sizeof text, "user.colour", 12));
}

static void try_metadata(int file)
{
    struct stat by_descriptor, by_link;
    struct statx extended;
    struct statfs system;
    struct flock lock = {.l_type = F_WRLCK};
    char target[8] = "-------";
    CHECK(write(file, "hello", 5) == 5 && symlink("0", "link") == 0);
    CHECK(readlink("link", target, sizeof target) == 1 && strcmp(target, "0------") == 0);
    CHECK(fstat(file, &by_descriptor) == 0 && stat("link", &by_link) == 0);
    CHECK(by_link.st_ino == by_descriptor.st_ino && by_link.st_size == 5);
    CHECK(statx(AT_FDCWD, "link", AT_SYMLINK_NOFOLLOW, STATX_BASIC_STATS, &extended) == 0);
    CHECK(S_ISLNK(extended.stx_mode) && fstatfs(file, &system) == 0);
    CHECK(fcntl(file, F_GETLK, &lock) == 0 && lock.l_type == F_UNLCK && unlink("link") == 0);
    SAY("inode %lu at %ld, %lu blocks free", by_link.st_ino, by_link.st_mtim.tv_nsec, system.f_bfree);
}

int main(void)
{
    char folder[] = "/tmp/testprog-XXXXXX", text[PAGE] __attribute__((aligned(8)));
    CHECK(mkdtemp(folder) && chdir(folder) == 0 && getcwd(text, sizeof text));
    SAY("in %s", text);
    int watcher = inotify_init(), waiting, entries = 0;
    CHECK(inotify_add_watch(watcher, ".", IN_CREATE) >= 0);
    for (int i = 0; i < FILES; i++) {
        sprintf(text, "%d", i);
        CHECK(mknod(text, S_IFREG | 0600, 0) == 0);
    }
    CHECK(ioctl(watcher, FIONREAD, &waiting) == 0 && read(watcher, text, sizeof text) == waiting);
    CHECK(strcmp(((struct inotify_event *)text)->name, "0") == 0);
    int file = open("0", O_RDWR);
    try_attributes(file);
    try_metadata(file);
    DIR *listing = opendir(".");
    for (struct dirent *entry; (entry = readdir(listing));)
        entries += entry->d_name[0] != '.' && unlink(entry->d_name) == 0;
    CHECK(entries == FILES && rmdir(folder) == 0);
    return 0;
}
