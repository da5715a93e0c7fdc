/* A collective's memory: its blocks, their shares, and the bundles that several travel in. */
#ifndef NUVEC_BLOCKS_H
#define NUVEC_BLOCKS_H

#include "collective.h"

/* Who sent some data, whose it is, and its element type, order and size. */
typedef struct {
    int sender;
    int origin;
    FrameHeader header;
} Arrival;

/* Describe data that comes from this rank itself. */
Arrival own_arrival(const Collective *collective, const Block *from);
/* Return a member's number as a peer, or `otherwise` if there is no such member. */
int number_of_member(const Collective *collective, size_t member, int otherwise);

/* Return a view of one of some blocks, or of its share. */
Block view_of(const Collective *collective, const Blocks *blocks, size_t index);
/* Put data into a block, or halt. If it is NULL, it is there already. Owned data may be moved. */
void store_block(Collective *collective, const Blocks *blocks, size_t index, const Arrival *arrival,
                 Data *data);
/* Make a scratch block that is like nothing open again. No transfer may be using it. */
void release_block(Collective *collective, const Blocks *blocks);
/* Put each part of a bundle into the block that the step names for it, or halt. */
void open_bundle(Collective *collective, const Step *step, Arrival arrival, const Data *bundle);

/* These two return false if memory runs out. */
bool make_bundle(const Collective *collective, const Blocks *blocks, Data *bundle);
bool prepare_scratch(Collective *collective);

#endif
