/* Nodes, services, socket addresses and address vectors. */
#include "harness.h"

#include <arpa/inet.h>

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

FALLBACK_TEST(a_restarted_client_can_have_its_old_name_and_is_heard_again) {
    struct fi_info *hints = hints_for(FI_MSG);
    open_pair(hints);
    for (int life = 0; life < 3; life++) {
        for (int i = 0; i < 2 * life + 2; i++) {
            struct node *from = i % 2 ? &b : &a, *to = i % 2 ? &a : &b;
            int heard = -1;
            OK(fi_recv(to->ep, &heard, sizeof heard, NULL, PEER, NULL));
            OK(fi_send(from->ep, &i, sizeof i, NULL, PEER, NULL));
            next_entry(from->tx);
            next_entry(to->rx);
            EQUAL(heard, i);
        }
        /* The domain is opened without the name, and only the endpoint is given it. */
        struct fi_info *named = first_info(hints);
        OK(fi_getname(&a.ep->fid, named->src_addr, &named->src_addrlen));
        close_node(&a);
        prepare(&a, first_info(hints));
        OK(fi_close(&a.ep->fid));
        OK(fi_endpoint(a.domain, named, &a.ep, NULL));
        OK(fi_ep_bind(a.ep, &a.av->fid, 0));
        enable(&a, 0);
        introduce(b.ep, &a);
    }
}

TEST(an_application_can_have_socket_addresses) {
    struct fi_info *hints = hints_for(FI_MSG | FI_SOURCE);
    hints->addr_format = FI_SOCKADDR;
    open_pair(hints);
    EQUAL(a.info->addr_format, FI_SOCKADDR_IN);
    EQUAL(a.info->src_addrlen, sizeof(struct sockaddr_in));
    struct sockaddr_in name, found, others[2] = {{.sin_family = AF_INET, .sin_port = htons(9)}};
    OK(fi_getname(&b.ep->fid, &name, &(size_t){sizeof name}));
    CHECK(name.sin_family == AF_INET && name.sin_addr.s_addr == inet_addr("192.0.2.1"));
    OK(fi_av_lookup(a.av, PEER, &found, &(size_t){sizeof found}));
    OK(memcmp(&found, &name, sizeof name));
    fi_addr_t indices[2], source;
    others[0].sin_addr.s_addr = inet_addr("192.0.2.9");
    EQUAL(fi_av_insert(a.av, others, 2, indices, 0, NULL), 1);
    CHECK(indices[0] == 1 && indices[1] == FI_ADDR_NOTAVAIL);

    struct fid_ep *second;
    OK(fi_endpoint(b.domain, b.info, &second, NULL));
    OK(fi_getname(&second->fid, &found, &(size_t){sizeof found}));
    CHECK(found.sin_port != name.sin_port);
    struct fi_cq_tagged_entry entry;
    OK(fi_recv(b.ep, NULL, 0, NULL, FI_ADDR_UNSPEC, NULL));
    OK(fi_inject(a.ep, NULL, 0, PEER));
    EQUAL(fi_cq_sreadfrom(b.rx, &entry, 1, &source, NULL, -1), 1);
    EQUAL(source, PEER);
}
