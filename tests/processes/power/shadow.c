/* Preloaded into a member, to record what it has made durable.
 *
 * After each fsync or fdatasync, one line goes to $SHADOW/journal with what was there when the call began:
 *
 *     F <inode> <size>
 *     D <path> <name> <inode> <name> <inode>...      (inode 0 is a directory)
 *
 * While $SHADOW/stall exists, every sync hangs.
 *
 * Fields are separated by tabs. Each file that is named is linked as $SHADOW/<inode>, so that it outlives its removal.
 */
#define _GNU_SOURCE
#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

/* A slow disk, so that a cut is likely to fall between a write and the end of its sync. */
#define SYNC_MICROS 3000

static void keep(int dir, const char *name, ino_t inode) {
    char link[PATH_MAX];
    snprintf(link, sizeof link, "%s/%lu", getenv("SHADOW"), (unsigned long)inode);
    linkat(dir, name, AT_FDCWD, link, AT_SYMLINK_FOLLOW);
}

static void list(FILE *line, const char *self) {
    char path[PATH_MAX];
    DIR *dir = opendir(self);
    if (!dir || !realpath(self, path)) abort();
    fprintf(line, "D\t%s", path);
    for (struct dirent *entry; (entry = readdir(dir));) {
        struct stat about;
        if (entry->d_name[0] == '.' || fstatat(dirfd(dir), entry->d_name, &about, 0)) continue;
        if (S_ISREG(about.st_mode)) keep(dirfd(dir), entry->d_name, about.st_ino);
        fprintf(line, "\t%s\t%lu", entry->d_name, S_ISREG(about.st_mode) ? (unsigned long)about.st_ino : 0);
    }
    closedir(dir);
}

static int recorded(long call, int fd) {
    char self[64], journal[PATH_MAX], stall[PATH_MAX], *text;
    size_t length;
    struct stat about;
    if (fstat(fd, &about)) return -1;
    snprintf(self, sizeof self, "/proc/self/fd/%d", fd);

    FILE *line = open_memstream(&text, &length);
    if (S_ISDIR(about.st_mode)) {
        list(line, self);
    } else {
        keep(AT_FDCWD, self, about.st_ino);
        fprintf(line, "F\t%lu\t%ld", (unsigned long)about.st_ino, (long)about.st_size);
    }
    fputc('\n', line);
    fclose(line);

    snprintf(stall, sizeof stall, "%s/stall", getenv("SHADOW"));
    do usleep(SYNC_MICROS); while (access(stall, F_OK) == 0);
    int result = syscall(call, fd);
    if (result == 0) {
        snprintf(journal, sizeof journal, "%s/journal", getenv("SHADOW"));
        int out = open(journal, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
        if (out < 0 || write(out, text, length) != (ssize_t)length) abort();
        close(out);
    }
    free(text);
    return result;
}

int fsync(int fd) { return recorded(SYS_fsync, fd); }

int fdatasync(int fd) { return recorded(SYS_fdatasync, fd); }
