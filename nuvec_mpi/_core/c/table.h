/* A hash table that keeps entries with one key in the order of their insertion. */
#ifndef NUVEC_TABLE_H
#define NUVEC_TABLE_H

#include <stdint.h>

#include "list.h"

enum {
    TABLE_FIRST_SIZE = 32
};

/* It lies inside its item. The table knows only the hash, so callers compare the key. */
typedef struct {
    Node node;
    uint64_t hash;
} Entry;

/* Owns `chains` unless that is `first_chains`. It owns no entry, and must not be moved. */
typedef struct {
    Node *chains;
    size_t size;
    size_t count;
    Node first_chains[TABLE_FIRST_SIZE];
} Table;

static inline uint64_t hash_of(uint64_t first, uint64_t second, uint64_t third)
{
    uint64_t mixed = first + second * 0x9E3779B97F4A7C15u + third * 0xC2B2AE3D27D4EB4Fu;
    return mixed ^ mixed >> 32;
}

void table_init(Table *table);
void table_insert(Table *table, Entry *entry, uint64_t hash);
/* Does nothing if the entry is in no table. A table that becomes empty gives back its memory. */
void table_remove(Table *table, Entry *entry);
/* Return the next entry with this hash, or the first if `after` is NULL. */
Entry *table_next(const Table *table, uint64_t hash, const Entry *after);

#define FOR_EACH_ENTRY(entry, table, hash)                                                         \
    for (Entry *entry = table_next(table, hash, NULL); entry != NULL;                              \
         entry = table_next(table, hash, entry))

#endif
