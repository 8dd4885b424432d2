/* Discovery, and the life of objects. */
#include "harness.h"

TEST(the_offer_asks_for_no_mode_and_holds_what_mpi_needs) {
    struct fi_info *info = first_info(hints_for(0));
    uint64_t needed = FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_DIRECTED_RECV | FI_MULTI_RECV |
                      FI_LOCAL_COMM | FI_REMOTE_COMM;
    EQUAL(info->caps & needed, needed);
    EQUAL(info->mode | info->tx_attr->mode | info->rx_attr->mode | info->domain_attr->mr_mode, 0);
    EQUAL(info->tx_attr->msg_order & info->rx_attr->msg_order, FI_ORDER_SAS);
    EQUAL(info->domain_attr->threading, FI_THREAD_SAFE);
    EQUAL(info->domain_attr->cq_data_size, 4);
}

TEST(only_the_capabilities_asked_for_are_given) {
    struct fi_info *info = first_info(hints_for(FI_TAGGED | FI_SEND));
    EQUAL(info->caps & ~(FI_LOCAL_COMM | FI_REMOTE_COMM), FI_TAGGED | FI_SEND);
    EQUAL(info->tx_attr->caps, FI_TAGGED | FI_SEND);
}

TEST(no_other_provider_layers_itself_on_this_one) {
    struct fi_info *all;
    int ours = 0;
    OK(fi_getinfo(API, NULL, NULL, 0, NULL, &all));
    for (struct fi_info *info = all; info; info = info->next)
        if (strstr(info->fabric_attr->prov_name, "uenic")) {
            OK(strcmp(info->fabric_attr->prov_name, "uenic"));
            ours++;
        }
    CHECK(ours > 0);
    fi_freeinfo(all);
}

FALLBACK_TEST(loopback_comes_last_and_does_not_reach_other_hosts) {
    struct fi_info *first = first_info(hints_for(FI_MSG)), *last = first->next;
    OK(strcmp(first->domain_attr->name, "veth0"));
    OK(strcmp(last->domain_attr->name, "lo"));
    CHECK(!last->next && !(last->caps & FI_REMOTE_COMM));
    CHECK(!first_info(hints_for(FI_MSG | FI_REMOTE_COMM))->next);
    setenv("FI_UENIC_IFACE", "lo", 1);
    OK(strcmp(first_info(hints_for(FI_MSG | FI_REMOTE_COMM))->domain_attr->name, "lo"));
}

TEST(an_object_in_use_cannot_be_closed) {
    prepare(&a, first_info(hints_for(FI_MSG)));
    struct fid_cntr *counter = open_counter(a.domain);
    OK(fi_ep_bind(a.ep, &counter->fid, FI_SEND));
    enable(&a, 0);
    struct fid *used[] = {&counter->fid, &a.tx->fid,     &a.rx->fid,
                          &a.av->fid,    &a.domain->fid, &a.fabric->fid};
    for (size_t i = 0; i < COUNT(used); i++)
        EQUAL(fi_close(used[i]), -FI_EBUSY);
    OK(fi_close(&a.ep->fid));
    for (size_t i = 0; i < COUNT(used); i++)
        OK(fi_close(used[i]));
}

TEST(an_endpoint_works_only_once_it_is_bound_and_enabled) {
    open_pair(hints_for(FI_MSG));
    struct fid_ep *ep;
    OK(fi_endpoint(a.domain, a.info, &ep, NULL));
    EQUAL(fi_enable(ep), -FI_ENOCQ);
    EQUAL(fi_ep_bind(ep, &b.tx->fid, FI_TRANSMIT), -FI_EDOMAIN);
    OK(fi_ep_bind(ep, &a.tx->fid, FI_TRANSMIT | FI_RECV));
    EQUAL(fi_ep_bind(ep, &a.rx->fid, FI_RECV), -FI_EINVAL);
    EQUAL(fi_enable(ep), -FI_ENOAV);
    OK(fi_ep_bind(ep, &a.av->fid, 0));
    EQUAL(fi_inject(ep, "", 0, PEER), -FI_EOPBADSTATE);
    OK(fi_enable(ep));
    EQUAL(fi_ep_bind(ep, &open_counter(a.domain)->fid, FI_SEND), -FI_EOPBADSTATE);
    OK(fi_inject(ep, "", 0, PEER));
}

TEST(closing_discards_outstanding_work_and_leaves_its_memory_alone) {
    open_pair(hints_for(FI_TAGGED));
    unsigned char *posted = pattern(64, 1);
    OK(fi_trecv(b.ep, posted, 64, NULL, FI_ADDR_UNSPEC, 1, 0, NULL));
    OK(fi_tsend(b.ep, pattern(LONG_BYTES, 2), LONG_BYTES, NULL, PEER, 9, NULL));
    OK(fi_close(&b.ep->fid));
    OK(fi_tsend(a.ep, pattern(64, 3), 64, NULL, PEER, 1, CONTEXT(5)));
    struct fi_cq_err_entry error = next_error(a.tx);
    CHECK(error.err == FI_ECONNREFUSED && error.op_context == CONTEXT(5));
    CHECK(has_pattern(posted, 64, 1));
    EQUAL(fi_cq_read(b.rx, &error, 1), -FI_EAGAIN);
    EQUAL(fi_cq_read(b.tx, &error, 1), -FI_EAGAIN);
}

TEST(what_was_injected_arrives_though_the_peer_is_removed_and_the_endpoint_closed) {
    open_pair(hints_for(FI_MSG));
    enum { MESSAGES = 100, BYTES = 4096 };
    unsigned char *bytes = pattern(BYTES, 1), into[BYTES];
    for (int i = 0; i < MESSAGES; i++)
        POST(fi_inject(a.ep, bytes, BYTES, PEER));
    OK(fi_av_remove(a.av, &(fi_addr_t){PEER}, 1, 0));
    OK(fi_close(&a.ep->fid));
    for (int i = 0; i < MESSAGES; i++) {
        OK(fi_recv(b.ep, into, BYTES, NULL, FI_ADDR_UNSPEC, NULL));
        EQUAL(next_entry(b.rx).len, BYTES);
    }
}
