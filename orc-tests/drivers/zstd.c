// Compresses as many lines of text as its argument says, and decompresses them again.
#define ZSTD_DISABLE_ASM 1
#define ZSTD_TRACE 0
#define XXH_NAMESPACE ZSTD_
#define XXH_PRIVATE_API
#define XXH_INLINE_ALL
#define ZSTD_DEPS_NEED_MALLOC
#define ZSTD_DEPS_NEED_MATH64
#include "common/zstd_deps.h"

#include "common/debug.c"
#include "common/entropy_common.c"
#include "common/error_private.c"
#include "common/fse_decompress.c"
#include "common/zstd_common.c"
#include "compress/fse_compress.c"
#include "compress/hist.c"
#include "compress/huf_compress.c"
#include "compress/zstd_compress_literals.c"
#include "compress/zstd_compress_sequences.c"
#include "compress/zstd_compress_superblock.c"
#include "compress/zstd_preSplit.c"
#include "compress/zstd_compress.c"
#include "compress/zstd_double_fast.c"
#include "compress/zstd_fast.c"
#include "compress/zstd_lazy.c"
#include "compress/zstd_ldm.c"
#include "compress/zstd_opt.c"
#include "decompress/huf_decompress.c"
#include "decompress/zstd_ddict.c"
#include "decompress/zstd_decompress.c"
#include "decompress/zstd_decompress_block.c"

#include <stdio.h>

int main(int argc, char **argv) {
  size_t lines = argc > 1 ? strtoul(argv[1], 0, 10) : 0, room = 64 * lines + 64, size = 0;
  char *text = malloc(room), *packed = malloc(room), *unpacked = malloc(room);
  for (size_t n = 0; n < lines; n++) size += sprintf(text + size, "%zu squared is %zu\n", n, n * n);
  size_t packed_size = ZSTD_compress(packed, room, text, size, 3);
  int failed = ZSTD_isError(packed_size) || ZSTD_decompress(unpacked, room, packed, packed_size) != size;
  failed = failed || memcmp(text, unpacked, size);
  printf("%zu bytes in %zu\n", size, packed_size);
  free(text), free(packed), free(unpacked);
  return failed;
}
