/* Small pickles of plain data: None, bool, int, float, str and bytes, and tuples, lists and dicts
 * of those. `pickle` takes longer to set itself up than a small message takes to arrive, so these
 * are written and read here, as the same bytes. Everything else is left to `_data/pickling.py`. */
#ifndef NUVEC_PICKLES_H
#define NUVEC_PICKLES_H

#include "binding.h"

enum {
    LONGEST_PICKLE = 2048,
    /* Of the strings and containers in one. */
    MEMO_SIZE = 64,
};

enum {
    OP_MARK = '(',
    OP_EMPTY_TUPLE = ')',
    OP_STOP = '.',
    OP_BYTES = 'B',
    OP_SHORT_BYTES = 'C',
    OP_FLOAT = 'G',
    OP_INT32 = 'J',
    OP_UINT8 = 'K',
    OP_UINT16 = 'M',
    OP_NONE = 'N',
    OP_TEXT = 'X',
    OP_EMPTY_LIST = ']',
    OP_APPEND = 'a',
    OP_APPENDS = 'e',
    OP_GET = 'h',
    OP_SET_ITEM = 's',
    OP_TUPLE = 't',
    OP_SET_ITEMS = 'u',
    OP_EMPTY_DICT = '}',
    OP_PROTOCOL = 0x80,
    OP_TUPLE1 = 0x85,
    OP_TUPLE2,
    OP_TUPLE3,
    OP_TRUE,
    OP_FALSE,
    OP_LONG,
    OP_SHORT_TEXT = 0x8c,
    OP_MEMOIZE = 0x94,
    OP_FRAME,
};

/* Each returns NULL without an exception for what it leaves to `pickle`. */
PyObject *dump_plain(PyObject *object);
PyObject *load_plain(const char *bytes, size_t size);

#endif
