// What the engine ships as IR. Nothing here knows the query.
#include <stdint.h>

enum { BUCKETS = 64 };

struct Row {
  int64_t price;
  int32_t quantity;
  int32_t discount;
  uint8_t key[16];
};

struct Bucket {
  int64_t rows;
  int64_t revenue;
};

// Stand-ins for what each query plugs in.
_Bool predicate(const struct Row *row);
uint64_t hash_key(const uint8_t *key, uint64_t width);

// FNV-1a.
uint64_t hash_bytes(const uint8_t *key, uint64_t width) {
  uint64_t hash = 0xcbf29ce484222325;
  for (uint64_t i = 0; i < width; i++)
    hash = (hash ^ key[i]) * 0x100000001b3;
  return hash;
}

int64_t revenue(const struct Row *row) {
  return row->price * row->quantity * (100 - row->discount);
}

void scan(const struct Row *rows, uint64_t count, uint64_t key_width, struct Bucket *buckets) {
  for (uint64_t i = 0; i < count; i++) {
    if (!predicate(&rows[i]))
      continue;
    struct Bucket *bucket = &buckets[hash_key(rows[i].key, key_width) % BUCKETS];
    bucket->rows += 1;
    bucket->revenue += revenue(&rows[i]);
  }
}
