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
