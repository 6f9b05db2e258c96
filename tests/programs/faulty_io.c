/* Preloaded into h5stitch, this spoils one read or write of cells during the copy, and reports success for it.
 *
 * FAULT names the fault. It strikes the second large read, or the first large write, after
 * the output was opened for writing.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

/* Metadata is smaller. */
enum { LARGE = 6000 };

static int is_copying, large_calls;

static int strikes(const char *fault, size_t size, int call) {
    if (!is_copying || size < LARGE || strcmp(fault, getenv("FAULT")) != 0 || ++large_calls != call) return 0;
    fputs("fault planted\n", stderr);
    return 1;
}

int open64(const char *path, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    mode_t mode = flags & O_CREAT ? va_arg(rest, mode_t) : 0;
    va_end(rest);
    is_copying |= (flags & O_ACCMODE) != O_RDONLY;
    return REAL(open64)(path, flags, mode);
}

ssize_t pread64(int file, void *to, size_t size, off64_t offset) {
    if (strikes("source address", size, 2)) offset -= 8;
    if (strikes("swapped piece", size, 2)) file = open64(getenv("FAULT_PART"), O_RDONLY);
    return REAL(pread64)(file, to, size, offset);
}

ssize_t pwrite64(int file, const void *from, size_t size, off64_t offset) {
    if (strikes("dropped write", size, 1)) return size;
    if (strikes("output address", size, 1)) offset -= 8;
    if (strikes("flipped bit", size, 1)) ((char *)from)[size / 2] ^= 1;
    return REAL(pwrite64)(file, from, size, offset);
}
