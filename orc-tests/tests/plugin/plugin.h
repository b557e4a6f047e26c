// How the hosts load a plugin.
#include <dlfcn.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct plugin {
  void *library;
  void (*start)(bool is_lazy);
  void *(*load)(const char *path, const char *name);
  void (*stop)(void);
};

static struct plugin open_plugin(const char *path, const char *mode, const char *scope) {
  void *library = dlopen(path, RTLD_NOW | (strcmp(scope, "global") ? RTLD_LOCAL : RTLD_GLOBAL));
  if (!library) puts(dlerror()), exit(1);
  struct plugin plugin = {library, dlsym(library, "plugin_start"), dlsym(library, "plugin_load"),
                          dlsym(library, "plugin_stop")};
  plugin.start(!strcmp(mode, "lazy"));
  return plugin;
}

static void close_plugin(struct plugin plugin) {
  plugin.stop();
  dlclose(plugin.library);
}
