/* The protocol of a runtime library: a shared library that chooses what JIT code may use of it.
 *
 * Both functions are optional. The library links with nothing of the JIT's.
 *
 * SPDX-License-Identifier: MIT OR Apache-2.0
 */
#ifndef ORC_RUNTIME_H
#define ORC_RUNTIME_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define ORC_RUNTIME_VERSION 1

/* Any function is cast to this. */
typedef void (*orc_function)(void);

/* Valid only during orc_runtime_init, and for one thread at a time. Names are copied. A null
 * pointer, or a name that is defined twice, makes loading the library fail. */
typedef struct orc_registry orc_registry;
struct orc_registry {
  /* That of the JIT. Later versions only add members. */
  uint32_t version;
  void (*define_function)(orc_registry *registry, const char *name, orc_function function);
  void (*define_data)(orc_registry *registry, const char *name, const void *data);
};

/* Called after the library's constructors, when the first JIT of the process loads it. JIT code
 * sees the symbols that it defines, and no others of the library. Without this function, JIT code
 * sees the library's public symbols.
 *
 * Returns 0, or anything else to make loading fail, in which case orc_runtime_destroy is not
 * called. */
__attribute__((visibility("default"))) int orc_runtime_init(orc_registry *registry);

/* Called once every JIT that loaded the library, and all code that uses it, has gone. If the
 * library is loaded again, orc_runtime_init is called again.
 *
 * If the process exits first, it is called then: after the exit handlers that were registered since
 * the library was loaded, and before the library's own destructors. */
__attribute__((visibility("default"))) void orc_runtime_destroy(void);

#ifdef __cplusplus
}
#endif

#endif
