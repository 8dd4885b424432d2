/* Each of these makes the provider or the driver misuse memory, which memcheck must report. */
#include "../fabric/harness.h"

enum { BYTES = 64 };

static void deliver(void *from) {
    POST(fi_send(a.ep, from, BYTES, NULL, PEER, NULL));
    next_entry(b.rx);
    next_entry(a.tx);
}

TEST(freed_while_posted) {
    char *into = malloc(BYTES), from[BYTES] = {0};
    open_pair(hints_for(FI_MSG));
    OK(fi_recv(b.ep, into, BYTES, NULL, FI_ADDR_UNSPEC, NULL));
    free(into);
    deliver(from);
}

TEST(sent_uninitialised) {
    static char into[BYTES];
    open_pair(hints_for(FI_MSG));
    OK(fi_recv(b.ep, into, BYTES, NULL, FI_ADDR_UNSPEC, NULL));
    deliver(malloc(BYTES));
}

TEST(endpoint_closed_twice) {
    open_pair(hints_for(FI_MSG));
    int (*close)(struct fid *) = a.ep->fid.ops->close;
    OK(close(&a.ep->fid));
    close(&a.ep->fid);
}

/* The endpoint goes without its destructor, so all that the provider and the driver made for it is lost. */
TEST(provider_memory_lost) {
    open_pair(hints_for(FI_MSG));
    free(a.ep);
}
