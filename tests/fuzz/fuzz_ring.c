/* A peer uses the rings as it should, and in between stores what it likes in the shared memory. */
#include <sanitizer/asan_interface.h>

#include "harness.h"

enum {
    SLOT = 64,
    RINGS_AT = 4096,
    RING_SIZE = 16 * 1024,
    MEMORY_SIZE = RINGS_AT + 2 * RING_SIZE
};

static char *memory;
/* The peer's view of it. */
static Ring ring;

static size_t write_to_endpoint(char *bytes, size_t size)
{
    return ring_write(&ring, &(struct iovec){bytes, size}, size);
}

static void read_from_endpoint(size_t size)
{
    const char *bytes;
    size_t count;
    while (size > 0 && (count = smaller(size, ring_peek(&ring, &bytes))) > 0) {
        check_output(bytes, count);
        ring_consume(&ring, count);
        size -= count;
    }
}

/* Mostly a position near the true one, since any other is refused at once. */
static uint64_t take_position(uint64_t position)
{
    uint64_t distance = take_number(240) * SLOT;
    return take_flag() ? position + distance : position - distance;
}

/* Put a record's word where one of the two sides reads or writes next, or near there. */
static void forge_record(void)
{
    const Ring *victim = take_flag() ? &ring : &program.peer->link.ring;
    if (victim->size == 0) {
        return; /* it has been detached */
    }
    bool is_incoming = take_flag();
    uint64_t position = take_position(is_incoming ? victim->taken : victim->written);
    size_t offset = position % RING_SIZE;
    size_t longest = RING_SIZE - offset - sizeof(uint64_t);
    uint32_t length = (uint32_t)(take_flag() ? longest - 1 + take_below(3) : take_number(240));
    uint64_t word = position / SLOT << 32 | length;
    memcpy((is_incoming ? victim->incoming : victim->outgoing) + offset, &word, sizeof word);
}

static void overwrite_bytes(void)
{
    size_t offset = take_byte() * (size_t)256;
    offset = (offset + take_byte()) % (2 * RING_SIZE);
    size_t count = smaller(take_size(), 2 * RING_SIZE - offset);
    memset(memory + RINGS_AT + offset, take_byte(), count);
}

/* Only a long frame would be read past a ring's end, so don't leave this to the sanitizer. */
static void check_next_record(void)
{
    Ring copy = program.peer->link.ring;
    const char *bytes;
    size_t size = is_linked(program.peer) ? ring_peek(&copy, &bytes) : 0;
    assert(size == 0 || (bytes >= copy.incoming && bytes + size <= copy.incoming + RING_SIZE));
}

static void disturb_link(void)
{
    RingSide *side = take_flag() ? ring.theirs : ring.ours;
    switch (take_below(7)) {
    case 0:
        side->generation = take_number(3);
        return;
    case 1:
        side->wish = take_number(RING_WANTS_ROOM + 1);
        return;
    case 2:
        if (take_flag()) {
            shutdown(sockets[1], SHUT_WR);
        } else {
            send(sockets[1], "!", 1, MSG_NOSIGNAL);
        }
        return;
    case 3:
        side->taken = take_position(side->taken);
        side->taken += take_flag();
        break;
    case 4:
        overwrite_bytes();
        break;
    default:
        forge_record();
    }
    check_next_record();
    remote.checks_output = false; /* the peer may have spoiled what it is to read */
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    memory = aligned_alloc(RINGS_AT, MEMORY_SIZE);
    assert(memory != NULL && ring_fits(MEMORY_SIZE));
    memset(memory, 0, MEMORY_SIZE);
    /* Nothing lies between the two sides' words and the first ring. */
    ASAN_POISON_MEMORY_REGION(memory + 2 * sizeof(RingSide), RINGS_AT - 2 * sizeof(RingSide));
    bool succeeded = ring_open(&ring, memory, MEMORY_SIZE, 1);
    assert(succeeded);
    run_input(bytes, size, memory, MEMORY_SIZE);
    ring_close(&ring);
    free(memory);
    return 0;
}
