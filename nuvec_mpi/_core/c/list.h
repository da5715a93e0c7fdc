/* Circular lists whose nodes lie inside their items, so that no insertion can fail. */
#ifndef NUVEC_LIST_H
#define NUVEC_LIST_H

#include <stdbool.h>
#include <stddef.h>

/* A list is a node that belongs to no item. An item's node is all zero while it is in no list. */
typedef struct Node {
    struct Node *previous;
    struct Node *next;
} Node;

/* The item of type `Type` whose field `member` is at `pointer`. */
#define ITEM(pointer, Type, member) ((Type *)(void *)((char *)(pointer) - offsetof(Type, member)))

/* Loop over a list. The body may remove `node`, but no other. */
#define FOR_EACH(node, list)                                                                       \
    for (Node *node = (list)->next, *node##_next = node->next; node != (list);                     \
         node = node##_next, node##_next = node->next)

static inline void list_init(Node *list)
{
    list->previous = list;
    list->next = list;
}

static inline bool list_is_empty(const Node *list)
{
    return list->next == list;
}

static inline bool is_listed(const Node *node)
{
    return node->next != NULL;
}

static inline void list_append(Node *list, Node *node)
{
    node->previous = list->previous;
    node->next = list;
    list->previous->next = node;
    list->previous = node;
}

/* Take a node out of whichever list it is in, if any. */
static inline void list_remove(Node *node)
{
    if (is_listed(node)) {
        node->previous->next = node->next;
        node->next->previous = node->previous;
        node->previous = NULL;
        node->next = NULL;
    }
}

#endif
