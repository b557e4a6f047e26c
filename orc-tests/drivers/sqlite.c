// Runs each argument as SQL on a database in memory, and prints the rows.
#include "sqlite3.c"

#include <stdio.h>

static int print_row(void *unused, int count, char **values, char **names) {
  for (int i = 0; i < count; i++) printf("%s%c", values[i] ? values[i] : "NULL", i + 1 < count ? '|' : '\n');
  return 0;
}

int main(int argc, char **argv) {
  sqlite3 *db;
  int status = sqlite3_open(":memory:", &db);
  for (int i = 1; i < argc && status == SQLITE_OK; i++) status = sqlite3_exec(db, argv[i], print_row, 0, 0);
  if (status != SQLITE_OK) fprintf(stderr, "%s\n", sqlite3_errmsg(db));
  sqlite3_close(db);
  return status != SQLITE_OK;
}
