/* Preloaded into a process, it makes the Nth change to the files under HOME go wrong.
 *
 * It stands below Python, so it also reaches SQLite, tantivy and git. All the processes count
 * together, in the file that FAILING_DISK names. failing_disk.py is the other end.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { SOUND, KILLED, FULL, READ_ONLY };
enum { ALTERS, GROWS, WRITES };
enum { GOES_ON, FAILS, IS_CUT_SHORT };

static struct { int fault, at, steps; char told[8192][200]; } *plan;
static char home[1024];

#define REAL(name) ((__typeof__(name) *)dlsym(RTLD_NEXT, #name))

__attribute__((constructor)) static void attach(void) {
    int file = syscall(SYS_openat, AT_FDCWD, getenv("FAILING_DISK"), O_RDWR);
    plan = mmap(NULL, sizeof *plan, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (plan == MAP_FAILED) abort();
    close(file);
    snprintf(home, sizeof home, "%s/", getenv("HOME"));
}

/* `name` is relative to `folder`. Without one, `folder` is the file itself. */
static int step(const char *call, int kind, int folder, const char *name) {
    char link[64], start[700] = "", path[1024];
    if (!plan || plan->fault == SOUND || (plan->fault == FULL && kind == ALTERS)) return GOES_ON;
    if (!name || name[0] != '/') {
        snprintf(link, sizeof link, folder == AT_FDCWD ? "/proc/self/cwd" : "/proc/self/fd/%d", folder);
        if (readlink(link, start, sizeof start - 2) < 0) return GOES_ON;
        if (name) strcat(start, "/");
    }
    snprintf(path, sizeof path, "%s%s", start, name ? name : "");
    if (strncmp(path, home, strlen(home))) return GOES_ON;

    int number = __atomic_fetch_add(&plan->steps, 1, __ATOMIC_SEQ_CST);
    if (number < 8192) snprintf(plan->told[number], 200, "%s %.180s", call, path + strlen(home));
    if (number < plan->at) return GOES_ON;
    if (number == plan->at && kind == WRITES && plan->fault != READ_ONLY) return IS_CUT_SHORT;
    if (plan->fault == KILLED) kill(0, SIGKILL);
    errno = plan->fault == FULL ? ENOSPC : EROFS;
    return FAILS;
}

static int is_there(int folder, const char *name) {
    return faccessat(folder, name, F_OK, AT_SYMLINK_NOFOLLOW) == 0;
}

static int opening_fails(int folder, const char *name, int flags) {
    if (flags & O_CREAT && !is_there(folder, name)) return step("create", GROWS, folder, name);
    return (flags & O_ACCMODE) != O_RDONLY && step("open", ALTERS, folder, name);
}

#define OPENS(call, parameters, folder, ...) int call parameters { \
    va_list rest; \
    va_start(rest, flags); \
    int mode = va_arg(rest, int); \
    va_end(rest); \
    return opening_fails(folder, name, flags) ? -1 : REAL(call)(__VA_ARGS__, flags, mode); \
}
OPENS(open, (const char *name, int flags, ...), AT_FDCWD, name)
OPENS(open64, (const char *name, int flags, ...), AT_FDCWD, name)
OPENS(openat, (int folder, const char *name, int flags, ...), folder, folder, name)
OPENS(openat64, (int folder, const char *name, int flags, ...), folder, folder, name)

/* The write that goes wrong gets half of its bytes through. */
#define PUTS(call, parameters, ...) ssize_t call parameters { \
    int fate = step("write", WRITES, file, NULL); \
    if (fate == FAILS) return -1; \
    if (fate == IS_CUT_SHORT) size = (size + 1) / 2; \
    ssize_t written = REAL(call)(__VA_ARGS__); \
    if (fate == IS_CUT_SHORT && plan->fault == KILLED) kill(0, SIGKILL); \
    return written; \
}
PUTS(write, (int file, const void *bytes, size_t size), file, bytes, size)
PUTS(pwrite, (int file, const void *bytes, size_t size, off_t at), file, bytes, size, at)
PUTS(pwrite64, (int file, const void *bytes, size_t size, off64_t at), file, bytes, size, at)

#define CHANGES(call, parameters, is_change, kind, folder, name, ...) int call parameters { \
    return (is_change) && step(#call, kind, folder, name) ? -1 : REAL(call)(__VA_ARGS__); \
}
CHANGES(mkdir, (const char *name, mode_t mode), !is_there(AT_FDCWD, name), GROWS, AT_FDCWD, name, name, mode)
CHANGES(link, (const char *from, const char *to), 1, GROWS, AT_FDCWD, to, from, to)
CHANGES(rename, (const char *from, const char *to), 1, ALTERS, AT_FDCWD, to, from, to)
CHANGES(renameat, (int a, const char *from, int b, const char *to), 1, ALTERS, b, to, a, from, b, to)
CHANGES(unlink, (const char *name), is_there(AT_FDCWD, name), ALTERS, AT_FDCWD, name, name)
CHANGES(unlinkat, (int in, const char *name, int flags), is_there(in, name), ALTERS, in, name, in, name, flags)
CHANGES(rmdir, (const char *name), is_there(AT_FDCWD, name), ALTERS, AT_FDCWD, name, name)
CHANGES(ftruncate, (int file, off_t size), 1, ALTERS, file, NULL, file, size)
CHANGES(ftruncate64, (int file, off64_t size), 1, ALTERS, file, NULL, file, size)
