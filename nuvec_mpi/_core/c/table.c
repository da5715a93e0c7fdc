#include "table.h"

#include <stdlib.h>

void table_init(Table *table)
{
    table->chains = table->first_chains;
    table->size = TABLE_FIRST_SIZE;
    table->count = 0;
    for (size_t at = 0; at < table->size; at++) {
        list_init(&table->chains[at]);
    }
}

/* Without memory the table stays as it is, and is only slower. */
static void grow(Table *table)
{
    size_t size = table->size * 8;
    Node *chains = calloc(size, sizeof(Node));
    if (chains == NULL) {
        return;
    }
    for (size_t at = 0; at < size; at++) {
        list_init(&chains[at]);
    }
    for (size_t at = 0; at < table->size; at++) {
        FOR_EACH(node, &table->chains[at])
        {
            list_append(&chains[ITEM(node, Entry, node)->hash & (size - 1)], node);
        }
    }
    if (table->chains != table->first_chains) {
        free(table->chains);
    }
    table->chains = chains;
    table->size = size;
}

void table_insert(Table *table, Entry *entry, uint64_t hash)
{
    if (table->count >= 8 * table->size) {
        grow(table);
    }
    entry->hash = hash;
    list_append(&table->chains[hash & (table->size - 1)], &entry->node);
    table->count++;
}

void table_remove(Table *table, Entry *entry)
{
    if (!is_listed(&entry->node)) {
        return;
    }
    list_remove(&entry->node);
    table->count--;
    if (table->count == 0 && table->chains != table->first_chains) {
        free(table->chains);
        table_init(table);
    }
}

Entry *table_next(const Table *table, uint64_t hash, const Entry *after)
{
    const Node *chain = &table->chains[hash & (table->size - 1)];
    for (Node *node = after ? after->node.next : chain->next; node != chain; node = node->next) {
        Entry *entry = ITEM(node, Entry, node);
        if (entry->hash == hash) {
            return entry;
        }
    }
    return NULL;
}
