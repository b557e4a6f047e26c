// Runs the Lua scripts that its arguments name.
#include <stdio.h>

#include "lauxlib.h"
#include "lualib.h"

int main(int argc, char **argv) {
  lua_State *lua = luaL_newstate();
  luaL_openlibs(lua);
  int failed = 0;
  for (int i = 1; i < argc && !failed; i++) failed = luaL_dofile(lua, argv[i]);
  if (failed) fprintf(stderr, "%s\n", lua_tostring(lua, -1));
  lua_close(lua);
  return failed;
}
