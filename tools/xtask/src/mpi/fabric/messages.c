/* Sends and receives, tagged and not. */
#include "harness.h"

static const size_t SIZES[] = {0, 1, 4096, 4097, 16384, 16385, LONG_BYTES};

static ssize_t probe(struct node *node, uint64_t tag, uint64_t flags, void *context) {
    struct fi_msg_tagged msg = {.addr = FI_ADDR_UNSPEC, .tag = tag, .context = context};
    return fi_trecvmsg(node->ep, &msg, flags);
}

/* Peeks until the message is there. */
static struct fi_cq_tagged_entry await_peek(uint64_t tag, uint64_t flags, void *context) {
    for (struct fi_cq_tagged_entry entry;; progress()) {
        OK(probe(&b, tag, FI_PEEK | flags, context));
        if (fi_cq_read(b.rx, &entry, 1) == 1)
            return entry;
        EQUAL(next_error(b.rx).err, FI_ENOMSG);
    }
}

TEST(messages_of_every_size_arrive_with_their_data_whoever_posts_first) {
    open_pair(hints_for(FI_MSG));
    for (unsigned round = 0; round < 2 * COUNT(SIZES); round++) {
        size_t len = SIZES[round / 2];
        unsigned char *into = calloc(len + 1, 1);
        if (round % 2)
            OK(fi_recv(b.ep, into, len + 1, NULL, FI_ADDR_UNSPEC, CONTEXT(1)));
        OK(fi_senddata(a.ep, pattern(len, round), len, NULL, 0xfedcba98, PEER, CONTEXT(2)));
        for (double end = seconds() + 0.005; seconds() < end;)
            progress();
        if (round % 2 == 0)
            OK(fi_recv(b.ep, into, len + 1, NULL, FI_ADDR_UNSPEC, CONTEXT(1)));
        struct fi_cq_tagged_entry received = next_entry(b.rx), sent = next_entry(a.tx);
        EQUAL(received.flags, FI_MSG | FI_RECV | FI_REMOTE_CQ_DATA);
        EQUAL(received.len, len);
        CHECK(received.op_context == CONTEXT(1) && received.data == 0xfedcba98);
        CHECK(has_pattern(into, len, round) && into[len] == 0);
        CHECK(sent.op_context == CONTEXT(2) && sent.flags == (FI_MSG | FI_SEND));
    }
}

TEST(long_and_short_messages_match_in_the_order_sent) {
    open_pair(hints_for(FI_TAGGED));
    enum { MESSAGES = 5 * COUNT(SIZES) };
    unsigned char *into = malloc(LONG_BYTES);
    for (unsigned i = 0; i < MESSAGES; i++) {
        size_t len = SIZES[i * 3 % COUNT(SIZES)];
        POST(fi_tsend(a.ep, pattern(len, i), len, NULL, PEER, 0xab00 | i, NULL));
    }
    for (unsigned i = 0; i < MESSAGES; i++) {
        OK(fi_trecv(b.ep, into, LONG_BYTES, NULL, FI_ADDR_UNSPEC, 0xab00, 0xff, NULL));
        struct fi_cq_tagged_entry entry = next_entry(b.rx);
        EQUAL(entry.tag, 0xab00 | i);
        CHECK(entry.flags == (FI_TAGGED | FI_RECV) && has_pattern(into, entry.len, i));
    }
}

TEST(pieces_are_gathered_and_scattered_up_to_the_limit) {
    open_pair(hints_for(FI_MSG));
    for (size_t i = 1; i < COUNT(SIZES); i++) {
        size_t len = SIZES[i], third = len / 3, half = len / 2;
        unsigned char *from = pattern(len, i), *into = calloc(len, 1);
        struct iovec out[] = {{from, third}, {NULL, 0}, {from + third, len - third}};
        struct iovec in[] = {{into, half}, {into + half, len - half}};
        OK(fi_recvv(b.ep, in, NULL, COUNT(in), FI_ADDR_UNSPEC, NULL));
        OK(fi_sendv(a.ep, out, NULL, COUNT(out), PEER, NULL));
        EQUAL(next_entry(b.rx).len, len);
        CHECK(has_pattern(into, len, i));
    }
    OK(fi_recvv(b.ep, NULL, NULL, 0, FI_ADDR_UNSPEC, NULL));
    OK(fi_sendv(a.ep, NULL, NULL, 0, PEER, NULL));
    EQUAL(next_entry(b.rx).len, 0);
    size_t too_many = a.info->tx_attr->iov_limit + 1;
    EQUAL(fi_sendv(a.ep, calloc(too_many, sizeof(struct iovec)), NULL, too_many, PEER, NULL),
          -FI_EINVAL);
}

TEST(a_message_too_long_for_its_receive_is_cut_and_reported) {
    open_pair(hints_for(FI_TAGGED));
    for (size_t i = 1; i < COUNT(SIZES); i++) {
        size_t len = SIZES[i], room = len / 2;
        unsigned char *into = calloc(len, 1);
        OK(fi_trecv(b.ep, into, room, NULL, FI_ADDR_UNSPEC, 7, 0, CONTEXT(3)));
        OK(fi_tsend(a.ep, pattern(len, i), len, NULL, PEER, 7, NULL));
        struct fi_cq_err_entry error = next_error(b.rx);
        CHECK(error.err == FI_ETRUNC && error.op_context == CONTEXT(3) && error.tag == 7);
        EQUAL(error.len, room);
        EQUAL(error.olen, len - room);
        CHECK(has_pattern(into, room, i) && into[room] == 0);
        next_entry(a.tx);
    }
}

TEST(an_injected_buffer_is_free_at_once_and_gives_no_completion) {
    open_pair(hints_for(FI_TAGGED));
    size_t len = a.info->tx_attr->inject_size;
    unsigned char *from = pattern(len + 1, 1), *into = malloc(len);
    EQUAL(fi_tinject(a.ep, from, len + 1, PEER, 1), -FI_EMSGSIZE);
    OK(fi_tinjectdata(a.ep, from, len, 42, PEER, 1));
    memset(from, 0, len);
    OK(fi_trecv(b.ep, into, len, NULL, FI_ADDR_UNSPEC, 1, 0, NULL));
    EQUAL(next_entry(b.rx).data, 42);
    CHECK(has_pattern(into, len, 1));
    OK(fi_tsend(a.ep, NULL, 0, NULL, PEER, 2, CONTEXT(9)));
    CHECK(next_entry(a.tx).op_context == CONTEXT(9));
}

TEST(a_post_that_promises_more_leaves_by_the_next_poll) {
    open_pair(hints_for(FI_MSG));
    OK(fi_recv(b.ep, NULL, 0, NULL, FI_ADDR_UNSPEC, CONTEXT(1)));
    OK(fi_sendmsg(a.ep, &(struct fi_msg){.addr = PEER}, FI_MORE));
    CHECK(next_entry(b.rx).op_context == CONTEXT(1));
}

TEST(a_message_can_be_peeked_at_claimed_or_discarded) {
    open_pair(hints_for(FI_TAGGED | FI_DIRECTED_RECV));
    unsigned char *into = malloc(LONG_BYTES);
    for (size_t len = 100; len <= LONG_BYTES; len *= LONG_BYTES / 100) {
        for (unsigned tag = 1; tag <= 3; tag++)
            OK(fi_tsenddata(a.ep, pattern(len, tag), len, NULL, 10 * tag, PEER, tag, NULL));
        struct fi_cq_tagged_entry seen = await_peek(1, 0, CONTEXT(1));
        CHECK(seen.len == len && seen.tag == 1 && seen.data == 10 && seen.op_context == CONTEXT(1));
        EQUAL(await_peek(1, FI_CLAIM, CONTEXT(1)).len, len);
        EQUAL(await_peek(2, FI_DISCARD, CONTEXT(2)).len, len);
        EQUAL(await_peek(3, FI_CLAIM, CONTEXT(3)).len, len);
        for (unsigned tag = 1; tag <= 3; tag++) {
            OK(probe(&b, tag, FI_PEEK, CONTEXT(4)));
            struct fi_cq_err_entry error = next_error(b.rx);
            CHECK(error.err == FI_ENOMSG && error.op_context == CONTEXT(4));
        }
        OK(probe(&b, 3, FI_CLAIM | FI_DISCARD, CONTEXT(3)));
        CHECK(next_entry(b.rx).op_context == CONTEXT(3));
        /* The context alone says which message it is. */
        struct fi_msg_tagged claim = {.msg_iov = &(struct iovec){into, len},
                                      .iov_count = 1,
                                      .addr = 77,
                                      .context = CONTEXT(1)};
        OK(fi_trecvmsg(b.ep, &claim, FI_CLAIM));
        CHECK(next_entry(b.rx).tag == 1 && has_pattern(into, len, 1));
        EQUAL(fi_trecvmsg(b.ep, &claim, FI_CLAIM), -FI_EINVAL);
        for (int sends = 0; sends < 3; sends++)
            next_entry(a.tx);
    }
}

TEST(a_cancelled_receive_ends_as_an_error_and_the_next_takes_its_message) {
    open_pair(hints_for(FI_TAGGED));
    for (int i = 1; i <= 2; i++)
        OK(fi_trecv(b.ep, NULL, 0, NULL, FI_ADDR_UNSPEC, 5, 0, CONTEXT(i)));
    OK(fi_cancel(&b.ep->fid, CONTEXT(1)));
    struct fi_cq_err_entry error = next_error(b.rx);
    CHECK(error.err == FI_ECANCELED && error.op_context == CONTEXT(1));
    EQUAL(error.flags, FI_TAGGED | FI_RECV);
    OK(fi_tinject(a.ep, NULL, 0, PEER, 5));
    CHECK(next_entry(b.rx).op_context == CONTEXT(2));
    OK(fi_cancel(&b.ep->fid, CONTEXT(2)));
    EQUAL(fi_cq_read(b.rx, &error, 1), -FI_EAGAIN);
}

TEST(a_directed_receive_takes_only_its_peer_and_completions_name_their_source) {
    open_pair(hints_for(FI_MSG | FI_DIRECTED_RECV | FI_SOURCE));
    /* A second endpoint, on the queues of the first. */
    struct node other = a;
    OK(fi_endpoint(a.domain, a.info, &other.ep, NULL));
    OK(fi_ep_bind(other.ep, &a.av->fid, 0));
    enable(&other, 0);
    struct fi_cq_tagged_entry entry;
    fi_addr_t source;
    OK(fi_recv(b.ep, NULL, 0, NULL, PEER, CONTEXT(PEER)));
    fi_addr_t sources[] = {FI_ADDR_NOTAVAIL, 1, PEER};
    for (size_t i = 0; i < COUNT(sources); i++) {
        if (sources[i] == 1)
            EQUAL(introduce(other.ep, &b), 1);
        if (sources[i] != PEER)
            OK(fi_recv(b.ep, NULL, 0, NULL, FI_ADDR_UNSPEC, CONTEXT(sources[i])));
        OK(fi_send(sources[i] == PEER ? a.ep : other.ep, NULL, 0, NULL, PEER, CONTEXT(i)));
        CHECK(next_entry(a.tx).op_context == CONTEXT(i));
        EQUAL(fi_cq_sreadfrom(b.rx, &entry, 1, &source, NULL, -1), 1);
        CHECK(source == sources[i] && entry.op_context == CONTEXT(source));
    }
}

TEST(a_multi_receive_buffer_fills_up_and_is_released_once) {
    open_pair(hints_for(FI_MSG | FI_MULTI_RECV));
    for (size_t len = 1000; len <= 100000; len *= 100) {
        size_t least = 0, size = sizeof least, room = 3 * len + len / 2;
        OK(fi_setopt(&b.ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &len, size));
        OK(fi_getopt(&b.ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &least, &size));
        EQUAL(least, len);
        char *buffers[] = {malloc(room), malloc(room)};
        for (int i = 0; i < 2; i++) {
            struct fi_msg msg = {.msg_iov = &(struct iovec){buffers[i], room},
                                 .iov_count = 1,
                                 .context = buffers[i]};
            OK(fi_recvmsg(b.ep, &msg, FI_MULTI_RECV));
        }
        for (unsigned i = 0; i < 6; i++) {
            OK(fi_send(a.ep, pattern(len, i), len, NULL, PEER, NULL));
            struct fi_cq_tagged_entry entry = next_entry(b.rx);
            EQUAL(entry.flags, FI_MSG | FI_RECV | (i % 3 == 2 ? FI_MULTI_RECV : 0));
            CHECK(entry.op_context == buffers[i / 3] && entry.buf == buffers[i / 3] + i % 3 * len);
            CHECK(entry.len == len && has_pattern(entry.buf, len, i));
        }
    }
}

TEST(selective_completion_reports_on_request_and_counters_count_all) {
    prepare(&a, first_info(hints_for(FI_MSG)));
    struct fid_cntr *sent = open_counter(a.domain), *received = open_counter(a.domain);
    OK(fi_ep_bind(a.ep, &sent->fid, FI_SEND));
    OK(fi_ep_bind(a.ep, &received->fid, FI_RECV));
    enable(&a, FI_SELECTIVE_COMPLETION);
    fi_addr_t self = introduce(a.ep, &a);
    struct fid_ep *reporting = NULL;
    OK(fi_ep_alias(a.ep, &reporting, FI_TRANSMIT | FI_COMPLETION));
    for (int i = 0; i < 5; i++)
        OK(fi_recv(a.ep, NULL, 0, NULL, FI_ADDR_UNSPEC, CONTEXT(i)));
    OK(fi_send(a.ep, NULL, 0, NULL, self, CONTEXT(1)));
    OK(fi_inject(reporting, NULL, 0, self));
    OK(fi_sendmsg(a.ep, &(struct fi_msg){.addr = self, .context = CONTEXT(2)}, FI_COMPLETION));
    OK(fi_send(reporting, NULL, 0, NULL, self, CONTEXT(2)));
    OK(fi_cntr_wait(sent, 4, -1));
    OK(fi_cntr_wait(received, 4, -1));
    struct fi_cq_tagged_entry entries[4];
    EQUAL(fi_cq_read(a.tx, entries, 4), 2);
    CHECK(entries[0].op_context == CONTEXT(2) && entries[1].op_context == CONTEXT(2));
    EQUAL(fi_cq_read(a.rx, entries, 4), -FI_EAGAIN);

    /* An error is always reported, and ends a wait. */
    OK(fi_inject(a.ep, "cut", 3, self));
    EQUAL(next_error(a.rx).err, FI_ETRUNC);
    EQUAL(fi_cntr_wait(received, 5, -1), -FI_EAVAIL);
    CHECK(fi_cntr_read(received) == 4 && fi_cntr_readerr(received) == 1);
}

TEST(each_queue_format_writes_entries_of_its_own_size) {
    struct {
        enum fi_cq_format format;
        size_t words;
    } formats[] = {{FI_CQ_FORMAT_CONTEXT, 1}, {FI_CQ_FORMAT_MSG, 3}, {FI_CQ_FORMAT_DATA, 5}};
    for (size_t i = 0; i < COUNT(formats); i++) {
        prepare(&a, first_info(hints_for(FI_MSG)));
        OK(fi_close(&a.rx->fid));
        OK(fi_cq_open(a.domain, &(struct fi_cq_attr){.format = formats[i].format}, &a.rx, NULL));
        struct fid_cntr *received = open_counter(a.domain);
        OK(fi_ep_bind(a.ep, &received->fid, FI_RECV));
        enable(&a, 0);
        fi_addr_t self = introduce(a.ep, &a);
        for (int message = 1; message <= 2; message++) {
            OK(fi_recv(a.ep, NULL, 0, NULL, FI_ADDR_UNSPEC, CONTEXT(message)));
            OK(fi_inject(a.ep, NULL, 0, self));
        }
        await_count(received, 2);
        uint64_t words[16];
        memset(words, 0xff, sizeof words);
        EQUAL(fi_cq_read(a.rx, words, 3), 2);
        CHECK(words[0] == 1 && words[formats[i].words] == 2);
        EQUAL(words[2 * formats[i].words], UINT64_MAX);
    }
}
