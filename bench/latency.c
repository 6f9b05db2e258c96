/* Preloaded, this makes every call on a file under $SLOW_FOLDER wait 1 ms, as a round trip to an NFS server does. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { DESCRIPTORS = 1 << 16 };
static char slow[DESCRIPTORS];

/* The benchmark runs in that folder, so relative paths are in it. */
static int wait_for_path(const char *path) {
    const char *folder = getenv("SLOW_FOLDER");
    int is_slow = path && *path && (*path != '/' || strncmp(path, folder, strlen(folder)) == 0);
    if (is_slow) usleep(1000);
    return is_slow;
}

static void wait_for_file(int file) {
    if (file >= 0 && file < DESCRIPTORS && slow[file]) usleep(1000);
}

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

#define OPEN(name)                                                   \
    int name(const char *path, int flags, ...) {                     \
        va_list rest;                                                \
        va_start(rest, flags);                                       \
        mode_t mode = flags & O_CREAT ? va_arg(rest, mode_t) : 0;    \
        va_end(rest);                                                \
        int is_slow = wait_for_path(path);                           \
        int file = REAL(name)(path, flags, mode);                    \
        if (file >= 0 && file < DESCRIPTORS) slow[file] = is_slow;   \
        return file;                                                 \
    }
OPEN(open)
OPEN(open64)

#define SLOW(result, name, wait, parameters, arguments) \
    result name parameters {                            \
        wait;                                           \
        return REAL(name) arguments;                    \
    }
SLOW(ssize_t, read, wait_for_file(f), (int f, void *b, size_t n), (f, b, n))
SLOW(ssize_t, write, wait_for_file(f), (int f, const void *b, size_t n), (f, b, n))
SLOW(ssize_t, pread, wait_for_file(f), (int f, void *b, size_t n, off_t at), (f, b, n, at))
SLOW(ssize_t, pread64, wait_for_file(f), (int f, void *b, size_t n, off64_t at), (f, b, n, at))
SLOW(ssize_t, pwrite, wait_for_file(f), (int f, const void *b, size_t n, off_t at), (f, b, n, at))
SLOW(ssize_t, pwrite64, wait_for_file(f), (int f, const void *b, size_t n, off64_t at), (f, b, n, at))
SLOW(int, fsync, wait_for_file(f), (int f), (f))
SLOW(int, unlink, wait_for_path(p), (const char *p), (p))
SLOW(int, stat64, wait_for_path(p), (const char *p, struct stat64 *s), (p, s))
SLOW(int, statx, wait_for_path(p), (int f, const char *p, int o, unsigned m, struct statx *s), (f, p, o, m, s))
SLOW(int, close, if (f >= 0 && f < DESCRIPTORS) slow[f] = 0, (int f), (f))
