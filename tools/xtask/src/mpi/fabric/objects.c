/* Discovery, names, and the life of objects. */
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

/* The client says who it is in its first message, and the server answers. */
static void meet(const char *server_node, const char *client_node) {
    struct fi_info *hints = hints_for(FI_TAGGED | FI_DIRECTED_RECV), *server, *client;
    OK(fi_getinfo(API, server_node, "9228", FI_SOURCE, hints, &server));
    OK(fi_getinfo(API, client_node, "9228", 0, hints, &client));
    prepare(&a, client);
    prepare(&b, server);
    enable(&a, 0);
    enable(&b, 0);
    char name[FI_NAME_MAX], heard[FI_NAME_MAX], *answer = malloc(LONG_BYTES);
    size_t len = sizeof name;
    OK(fi_getname(&a.ep->fid, name, &len));
    EQUAL(fi_av_insert(a.av, client->dest_addr, 1, NULL, 0, NULL), 1);
    OK(fi_tinject(a.ep, name, len, PEER, 1));
    OK(fi_trecv(b.ep, heard, sizeof heard, NULL, FI_ADDR_UNSPEC, 1, 0, NULL));
    EQUAL(next_entry(b.rx).len, len);
    EQUAL(fi_av_insert(b.av, heard, 1, NULL, 0, NULL), 1);
    OK(fi_tsend(b.ep, pattern(LONG_BYTES, 1), LONG_BYTES, NULL, PEER, 2, NULL));
    OK(fi_trecv(a.ep, answer, LONG_BYTES, NULL, PEER, 2, 0, NULL));
    next_entry(a.rx);
    next_entry(b.tx);
    CHECK(has_pattern(answer, LONG_BYTES, 1));
    close_node(&a);
    close_node(&b);
}

FALLBACK_TEST(a_client_that_knows_only_node_and_service_reaches_its_server) {
    meet("127.0.0.1", "127.0.0.1");
    meet("192.0.2.1", "192.0.2.1");
    meet(NULL, "localhost");
    meet(NULL, "192.0.2.1");
}

FALLBACK_TEST(a_service_is_reached_over_ipv6) {
    meet("::1", "::1");
}

TEST(an_address_vector_reuses_indices_and_reports_each_bad_address) {
    open_pair(hints_for(FI_MSG));
    char names[3][32] = {0}, found[32], text[128], cut[4];
    size_t len = 1;
    EQUAL(fi_getname(&b.ep->fid, names[0], &len), -FI_ETOOSMALL);
    EQUAL(len, sizeof names[0]);
    OK(fi_getname(&b.ep->fid, names[0], &len));
    OK(fi_getname(&a.ep->fid, names[2], &len));
    fi_addr_t indices[3];
    int errors[3];
    EQUAL(fi_av_insert(a.av, names, 3, indices, FI_SYNC_ERR, errors), 2);
    CHECK(indices[0] == 1 && indices[1] == FI_ADDR_NOTAVAIL && indices[2] == 2);
    CHECK(errors[0] == 0 && errors[1] == FI_EINVAL && errors[2] == 0);

    OK(fi_av_remove(a.av, &indices[0], 1, 0));
    EQUAL(fi_av_lookup(a.av, 1, found, &len), -FI_EINVAL);
    size_t text_len = sizeof text, cut_len = sizeof cut;
    CHECK(fi_av_straddr(a.av, names[2], text, &text_len) == text);
    fi_av_straddr(a.av, names[2], cut, &cut_len);
    CHECK(cut_len == strlen(text) + 1 && strlen(cut) == sizeof cut - 1);
    EQUAL(fi_av_insertsvc(a.av, text, NULL, indices, 0, NULL), 1);
    EQUAL(indices[0], 1);
    OK(fi_av_lookup(a.av, 1, found, &len));
    OK(memcmp(found, names[2], len));
}

TEST(a_range_of_nodes_and_services_is_inserted_in_order) {
    prepare(&a, first_info(hints_for(FI_MSG)));
    char last[32], single[32];
    size_t len = sizeof last;
    EQUAL(fi_av_insertsym(a.av, "192.0.2.10", 2, "9228", 3, NULL, 0, NULL), 6);
    EQUAL(fi_av_insertsvc(a.av, "192.0.2.11", "9229", NULL, 0, NULL), 1);
    OK(fi_av_lookup(a.av, 4, last, &len));
    OK(fi_av_lookup(a.av, 6, single, &len));
    OK(memcmp(last, single, len));
}

TEST(an_asynchronous_insertion_reports_its_errors_and_then_its_end) {
    prepare(&a, first_info(hints_for(FI_MSG)));
    struct fid_eq *eq;
    struct fid_av *av;
    OK(fi_eq_open(a.fabric, &(struct fi_eq_attr){.wait_obj = FI_WAIT_UNSPEC}, &eq, NULL));
    OK(fi_av_open(a.domain, &(struct fi_av_attr){.flags = FI_EVENT}, &av, NULL));
    char names[2][32] = {0};
    OK(fi_getname(&a.ep->fid, names[0], &(size_t){32}));
    EQUAL(fi_av_insert(av, names, 2, NULL, 0, CONTEXT(7)), -FI_ENOEQ);
    OK(fi_av_bind(av, &eq->fid, 0));
    OK(fi_av_insert(av, names, 2, NULL, 0, CONTEXT(7)));

    struct fi_eq_entry entry;
    struct fi_eq_err_entry error = {0};
    uint32_t event;
    EQUAL(fi_eq_read(eq, &event, &entry, sizeof entry, 0), -FI_EAVAIL);
    EQUAL(fi_eq_readerr(eq, &error, 0), sizeof error);
    CHECK(error.fid == &av->fid && error.data == 1 && error.err == FI_EINVAL);
    EQUAL(fi_eq_sread(eq, &event, &entry, sizeof entry, -1, 0), sizeof entry);
    CHECK(event == FI_AV_COMPLETE && entry.context == CONTEXT(7) && entry.data == 1);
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

TEST(an_endpoint_can_take_over_the_name_of_a_closed_one) {
    open_pair(hints_for(FI_MSG));
    char name[32];
    OK(fi_getname(&b.ep->fid, name, &(size_t){sizeof name}));
    struct fid_ep *old = b.ep;
    OK(fi_endpoint(b.domain, b.info, &b.ep, NULL));
    OK(fi_ep_bind(b.ep, &b.av->fid, 0));
    EQUAL(fi_setname(&b.ep->fid, name, sizeof name), -FI_EADDRINUSE);
    OK(fi_close(&old->fid));
    OK(fi_setname(&b.ep->fid, name, sizeof name));
    enable(&b, 0);
    OK(fi_recv(b.ep, name, sizeof name, NULL, FI_ADDR_UNSPEC, NULL));
    OK(fi_inject(a.ep, "heir", 4, PEER));
    EQUAL(next_entry(b.rx).len, 4);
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
