/* An input is a list of actions, each a byte and then the choices that it takes. */
#ifndef FUZZ_HARNESS_H
#define FUZZ_HARNESS_H

#include <sys/socket.h>
#include <unistd.h>

#include "program.h"
#include "progress.h"
#include "sleep.h"

/* Each fuzzer defines the peer's side of its link. The first returns how much it has written. */
static size_t write_to_endpoint(char *bytes, size_t size);
static void read_from_endpoint(size_t size);
/* Do what only this kind of link lets a peer do. */
static void disturb_link(void);

/* The endpoint's, and the peer's. */
static int sockets[2];

static void write_piece(size_t size)
{
    size = smaller(size, remote.end - remote.start);
    remote.start += size > 0 ? write_to_endpoint(stream + remote.start, size) : 0;
    if (remote.start == remote.end) {
        remote.start = 0;
        remote.end = 0;
    }
}

static void write_some(void)
{
    write_piece(take_size());
    progress_poll(program.endpoint, NULL);
}

static void write_frame(void)
{
    compose_frame();
    write_piece(STREAM_SIZE);
    progress_read(program.peer);
}

static void read_some(void)
{
    read_from_endpoint(take_size());
}

static void make_progress(void)
{
    Endpoint *endpoint = program.endpoint;
    switch (take_below(5)) {
    case 0:
        progress_poll(endpoint, NULL);
        break;
    case 1:
        progress_everywhere(endpoint);
        break;
    case 2:
        progress_finish_long_work(endpoint);
        break;
    case 3:
        progress_wait(endpoint, NULL, 0, false);
        break;
    default:
        sleep_for(endpoint, 0, false);
    }
}

static void act(void)
{
    static void (*const actions[])(void) = {
        write_frame,
        write_frame,
        write_frame,
        write_frame,
        compose_frame,
        write_some,
        write_some,
        read_some,
        disturb_link,
        make_progress,
        make_progress,
        start_send,
        start_receive,
        start_probe,
        start_collective,
        settle_claim,
        resume_collective,
        cancel_request,
        fail_request,
        change_context,
        send_control,
        skew_credit,
        plan_failed_allocation,
        end_something,
    };
    uint8_t choice = take_byte();
    actions[choice % COUNT_OF(actions)]();
    /* Sometimes another thread gets in before the one that has made a call is back in Python. */
    if (choice < 192 || program.endpoint->out_of_memory) {
        run_collectives(program.endpoint, false);
        tidy_up();
    }
}

/* `rings` may be NULL. LeakSanitizer looks for leaks when this has returned. */
static void run_input(const uint8_t *bytes, size_t size, char *rings, size_t rings_size)
{
    input.next = bytes;
    input.left = size;
    memset(&remote, 0, sizeof remote);
    remote.checks_output = true;
    bool succeeded = socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, sockets) == 0;
    assert(succeeded);
    /* With the least room that the kernel allows, frames are often written in part. */
    setsockopt(sockets[0], SOL_SOCKET, SO_SNDBUF, &(int){1}, sizeof(int));
    program_open();
    succeeded = link_attach(program.peer, sockets[0], rings, rings_size, 0, getpid());
    assert(succeeded);
    limits.bytes_left = BYTES_PER_INPUT;
    limits.until_failure = 0;
    limits.apply = true;
    while (input.left > 0) {
        act();
    }
    program_close();
    limits.apply = false;
    close(sockets[0]);
    close(sockets[1]);
}

#endif
