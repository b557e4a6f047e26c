// Makes this machine look to QEMU like one with larger pages, of ORC_PAGE_SIZE bytes.
//
// QEMU gives an AArch64 program the page size of its host, and from there on enforces it: it rounds
// the program's lengths, and refuses its misaligned addresses. What is left for this library, which
// is loaded into QEMU and not into the program, is what only the host's kernel would do.

#define _GNU_SOURCE
#include <stdarg.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { REAL_PAGE = 4096, ANONYMOUS = MAP_PRIVATE | MAP_ANONYMOUS };

int getpagesize(void) {
  static int size;
  if (!size) size = atoi(getenv("ORC_PAGE_SIZE"));
  return size;
}

int __getpagesize(void) { return getpagesize(); }

static uintptr_t round_up(uintptr_t value, uintptr_t unit) { return (value + unit - 1) & -unit; }

static char *real_mmap(void *start, size_t size, int access, int flags, int file, off_t offset) {
  return (char *)syscall(SYS_mmap, start, size, access, flags, file, offset);
}

// Takes address space that starts on a large page.
static char *reserve(size_t size) {
  size_t page = getpagesize(), whole = round_up(size, REAL_PAGE);
  char *wide = real_mmap(NULL, whole + page, PROT_NONE, ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (wide == MAP_FAILED) return wide;
  char *start = (char *)round_up((uintptr_t)wide, page);
  if (start > wide) munmap(wide, start - wide);
  munmap(start + whole, wide + page - start);
  return start;
}

// The rest of the page in which a file ends reads as zeros, and does not fault.
static void fill_last_page(char *start, size_t size, int access, int file, off_t offset) {
  struct stat status;
  if (fstat(file, &status) || !S_ISREG(status.st_mode) || status.st_size <= offset) return;
  size_t from = round_up(status.st_size - offset, REAL_PAGE), to = round_up(from, getpagesize());
  if (from < to && to <= size) real_mmap(start + from, to - from, access, ANONYMOUS | MAP_FIXED, -1, 0);
}

void *mmap64(void *hint, size_t size, int access, int flags, int file, off_t offset) {
  char *start = real_mmap(hint, size, access, flags, file, offset);
  if (start != MAP_FAILED && (uintptr_t)start % getpagesize() && start != hint) {
    munmap(start, size);
    start = reserve(size);
    if (start != MAP_FAILED) start = real_mmap(start, size, access, flags | MAP_FIXED, file, offset);
  }
  if (start != MAP_FAILED && !(flags & MAP_ANONYMOUS)) fill_last_page(start, size, access, file, offset);
  return start;
}

void *mremap(void *old, size_t old_size, size_t size, int flags, ...) {
  void *start = NULL;
  if (flags & MREMAP_FIXED) {
    va_list rest;
    va_start(rest, flags);
    start = va_arg(rest, void *);
    va_end(rest);
  } else if (flags & MREMAP_MAYMOVE) {
    start = reserve(size);
    if (start == MAP_FAILED) return start;
    flags |= MREMAP_FIXED;
  }
  return (void *)syscall(SYS_mremap, old, old_size, size, flags, start);
}
