/* A peer's stream arrives in pieces on a socket, while a program uses the endpoint. */
#include "harness.h"

static size_t write_to_endpoint(char *bytes, size_t size)
{
    ssize_t count = send(sockets[1], bytes, size, MSG_NOSIGNAL);
    return count < 0 ? 0 : (size_t)count;
}

static void read_from_endpoint(size_t size)
{
    static char bytes[EAGER_LIMIT];
    ssize_t count = recv(sockets[1], bytes, smaller(size, sizeof bytes), 0);
    check_output(bytes, count < 0 ? 0 : (size_t)count);
}

static void disturb_link(void)
{
    shutdown(sockets[1], take_flag() ? SHUT_RD : SHUT_WR);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    run_input(bytes, size, NULL, 0);
    return 0;
}
