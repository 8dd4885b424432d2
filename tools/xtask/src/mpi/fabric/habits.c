/* What programs do that the man pages allow, but that no MPI does. */
#include "harness.h"

TEST(the_type_of_address_vector_is_left_to_the_application) {
    struct fi_info *hints = hints_for(FI_MSG);
    enum fi_av_type types[] = {FI_AV_UNSPEC, FI_AV_MAP, FI_AV_TABLE};
    for (size_t i = 0; i < COUNT(types); i++) {
        hints->domain_attr->av_type = types[i];
        EQUAL(first_info(hints)->domain_attr->av_type, types[i]);
    }
}

TEST(a_counter_without_a_wait_object_can_be_waited_for) {
    prepare(&a, first_info(hints_for(FI_MSG)));
    struct fid_cntr *sent;
    OK(fi_cntr_open(a.domain, &(struct fi_cntr_attr){.wait_obj = FI_WAIT_NONE}, &sent, NULL));
    OK(fi_ep_bind(a.ep, &sent->fid, FI_SEND));
    enable(&a, 0);
    EQUAL(fi_cntr_wait(sent, 1, 10), -FI_ETIMEDOUT);
    OK(fi_inject(a.ep, "", 0, introduce(a.ep, &a)));
    OK(fi_cntr_wait(sent, 1, -1));
}

TEST(a_multi_receive_buffer_holds_as_many_messages_of_any_length_as_fit) {
    enum { MESSAGES = 64 };
    open_pair(hints_for(FI_MSG | FI_MULTI_RECV));
    size_t lens[] = {1, 13, 1001, 20001};
    for (size_t *len = lens; len < lens + COUNT(lens); len++) {
        OK(fi_setopt(&b.ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, len, sizeof *len));
        char *buffer = malloc(MESSAGES * *len);
        struct fi_msg msg = {.msg_iov = &(struct iovec){buffer, MESSAGES * *len}, .iov_count = 1};
        OK(fi_recvmsg(b.ep, &msg, FI_MULTI_RECV));
        for (unsigned i = 0; i < MESSAGES; i++)
            POST(fi_send(a.ep, pattern(*len, i), *len, NULL, PEER, NULL));
        for (unsigned i = 1; i <= MESSAGES; i++)
            EQUAL(next_entry(b.rx).flags & FI_MULTI_RECV, i == MESSAGES ? FI_MULTI_RECV : 0);
        for (unsigned i = 0; i < MESSAGES; i++)
            CHECK(has_pattern(buffer + i * *len, *len, i));
    }
}

TEST(a_region_may_be_empty) {
    open_pair(hints_for(FI_RMA));
    expose(&b, NULL, 0, FI_REMOTE_READ, 1);
    expose(&b, malloc(1), 0, FI_REMOTE_WRITE, 2);
    OK(fi_write(a.ep, NULL, 0, NULL, PEER, 0, 2, NULL));
    EQUAL(next_entry(a.tx).flags, FI_RMA | FI_WRITE);
    OK(fi_write(a.ep, "", 1, NULL, PEER, 0, 2, NULL));
    EQUAL(next_error(a.tx).err, FI_EACCES);
}

TEST(an_offer_serves_as_the_hints_for_more_endpoints) {
    open_pair(hints_for(FI_MSG | FI_RMA));
    struct fi_info *hints = fi_dupinfo(a.info);
    hints->src_addr = NULL;
    hints->src_addrlen = 0;
    struct fid_ep *second;
    OK(fi_endpoint(a.domain, first_info(hints), &second, NULL));
    OK(fi_ep_bind(second, &a.av->fid, 0));
    OK(fi_ep_bind(second, &a.rx->fid, FI_TRANSMIT | FI_RECV));
    OK(fi_enable(second));
    OK(fi_recv(second, NULL, 0, NULL, FI_ADDR_UNSPEC, CONTEXT(1)));
    OK(fi_inject(b.ep, NULL, 0, introduce(second, &b)));
    CHECK(next_entry(a.rx).op_context == CONTEXT(1));
}

TEST(a_counter_on_a_region_counts_what_changes_that_region_alone) {
    open_pair(hints_for(FI_RMA | FI_ATOMIC | FI_RMA_EVENT));
    uint64_t *memory = calloc(2, LONG_BYTES), one = 1, old;
    struct fid_mr *first = expose(&b, memory, LONG_BYTES, FI_REMOTE_READ | FI_REMOTE_WRITE, 1);
    struct fid_mr *second = expose(&b, (char *)memory + LONG_BYTES, 8, FI_REMOTE_WRITE, 2);
    struct fid_cntr *of_first = open_counter(b.domain), *of_both = open_counter(b.domain);
    OK(fi_write(a.ep, &one, 8, NULL, PEER, 0, 1, NULL));
    next_entry(a.tx);
    EQUAL(fi_mr_bind(first, &of_first->fid, FI_SEND), -FI_EBADFLAGS);
    EQUAL(fi_mr_bind(first, &open_counter(a.domain)->fid, FI_REMOTE_WRITE), -FI_EDOMAIN);
    OK(fi_mr_bind(first, &of_first->fid, FI_REMOTE_WRITE));
    OK(fi_mr_bind(first, &of_both->fid, FI_REMOTE_WRITE));
    OK(fi_mr_bind(second, &of_both->fid, FI_REMOTE_WRITE));

    OK(fi_write(a.ep, pattern(LONG_BYTES, 1), LONG_BYTES, NULL, PEER, 0, 1, NULL));
    OK(fi_cntr_wait(of_first, 1, -1));
    CHECK(has_pattern(memory, LONG_BYTES, 1));
    OK(fi_write(a.ep, &one, 8, NULL, PEER, 0, 2, NULL));
    OK(fi_atomic(a.ep, &one, 1, NULL, PEER, 0, 1, FI_UINT64, FI_SUM, NULL));
    OK(fi_fetch_atomic(a.ep, &one, 1, NULL, &old, NULL, PEER, 0, 1, FI_UINT64, FI_SUM, NULL));
    OK(fi_fetch_atomic(a.ep, NULL, 1, NULL, &old, NULL, PEER, 0, 1, FI_UINT64, FI_ATOMIC_READ, NULL));
    OK(fi_read(a.ep, &old, 8, NULL, PEER, 0, 1, NULL));
    for (int i = 0; i < 6; i++)
        next_entry(a.tx);
    await_count(of_first, 3);
    await_count(of_both, 4);

    EQUAL(fi_close(&of_first->fid), -FI_EBUSY);
    OK(fi_close(&first->fid));
    OK(fi_close(&of_first->fid));
    OK(fi_inject_write(a.ep, &one, 8, PEER, 0, 2));
    await_count(of_both, 5);
}

/* Opens the client, and all of the server but its endpoint. */
static void start_client_first(void) {
    struct fi_info *hints = hints_for(FI_MSG), *server, *client;
    OK(fi_getinfo(API, "127.0.0.1", "9228", FI_SOURCE, hints, &server));
    OK(fi_getinfo(API, "127.0.0.1", "9228", 0, hints, &client));
    prepare(&b, server);
    OK(fi_close(&b.ep->fid));
    prepare(&a, client);
    enable(&a, 0);
    EQUAL(fi_av_insert(a.av, client->dest_addr, 1, NULL, 0, NULL), 1);
}

FALLBACK_TEST(messages_wait_in_order_for_a_service_whose_endpoint_comes_late) {
    size_t lens[] = {8, LONG_BYTES, 64, 8};
    struct fi_cq_tagged_entry entry;
    start_client_first();
    for (unsigned i = 0; i < 3; i++)
        OK(fi_send(a.ep, pattern(lens[i], i), lens[i], NULL, PEER, NULL));
    EQUAL(fi_cq_sread(a.tx, &entry, 1, NULL, 250), -FI_EAGAIN);
    OK(fi_endpoint(b.domain, b.info, &b.ep, NULL));
    OK(fi_ep_bind(b.ep, &b.av->fid, 0));
    enable(&b, 0);
    /* It arrives before the others are repeated. */
    OK(fi_send(a.ep, pattern(lens[3], 3), lens[3], NULL, PEER, NULL));
    char *into = malloc(LONG_BYTES);
    for (unsigned i = 0; i < COUNT(lens); i++) {
        OK(fi_recv(b.ep, into, LONG_BYTES, NULL, FI_ADDR_UNSPEC, NULL));
        EQUAL(next_entry(b.rx).len, lens[i]);
        CHECK(has_pattern(into, lens[i], i));
        next_entry(a.tx);
    }
}

FALLBACK_TEST(a_service_whose_endpoint_never_comes_is_given_up) {
    setenv("FI_UENIC_PEER_TIMEOUT_MS", "500", 1);
    struct fi_cq_tagged_entry entry;
    start_client_first();
    double start = seconds();
    OK(fi_send(a.ep, "", 1, NULL, PEER, NULL));
    EQUAL(fi_cq_sread(a.tx, &entry, 1, NULL, -1), -FI_EAVAIL);
    EQUAL(next_error(a.tx).err, FI_ECONNREFUSED);
    CHECK(seconds() - start >= 0.5);
}
