/* Blocking calls, wait objects and threads. */
#include "harness.h"

#include <poll.h>
#include <pthread.h>

static bool is_readable(int descriptor, int timeout_ms) {
    return poll(&(struct pollfd){.fd = descriptor, .events = POLLIN}, 1, timeout_ms) == 1;
}

static pthread_t start(void *(*run)(void *), void *argument) {
    pthread_t thread;
    OK(pthread_create(&thread, NULL, run, argument));
    return thread;
}

static void *inject_later(void *unused) {
    usleep(30000);
    OK(fi_inject(a.ep, NULL, 0, PEER));
    return unused;
}

static void *signal_later(void *cq) {
    usleep(30000);
    OK(fi_cq_signal(cq));
    return NULL;
}

TEST(a_blocking_read_ends_with_an_entry_a_signal_or_its_timeout) {
    open_pair(hints_for(FI_MSG));
    struct fi_cq_tagged_entry entry;
    double started = seconds();
    EQUAL(fi_cq_sread(b.rx, &entry, 1, NULL, 50), -FI_EAGAIN);
    CHECK(seconds() - started >= 0.05);
    OK(fi_cq_signal(b.rx));
    EQUAL(fi_cq_sread(b.rx, &entry, 1, NULL, -1), -FI_EAGAIN);
    start(signal_later, b.rx);
    EQUAL(fi_cq_sread(b.rx, &entry, 1, NULL, -1), -FI_EAGAIN);
    OK(fi_recv(b.ep, NULL, 0, NULL, FI_ADDR_UNSPEC, NULL));
    start(inject_later, NULL);
    EQUAL(fi_cq_sread(b.rx, &entry, 1, NULL, -1), 1);
    EQUAL(fi_cq_sread(open_cq(b.domain, FI_WAIT_NONE), &entry, 1, NULL, -1), -FI_ENOSYS);
}

TEST(a_descriptor_is_quiet_after_trywait_until_there_is_news) {
    open_pair(hints_for(FI_MSG));
    struct fi_cq_tagged_entry entry;
    struct fid *queue = &b.rx->fid;
    int descriptor;
    OK(fi_control(queue, FI_GETWAIT, &descriptor));
    for (int round = 0; round < 3; round++) {
        OK(fi_recv(b.ep, NULL, 0, NULL, FI_ADDR_UNSPEC, NULL));
        /* A wake-up may be needless, but not every one. */
        do
            OK(fi_trywait(b.fabric, &queue, 1));
        while (is_readable(descriptor, 10));
        OK(fi_inject(a.ep, NULL, 0, PEER));
        /* Reading the other queue moves the entry over, which must wake the sleeper too. */
        for (double end = seconds() + 0.02; round == 1 && seconds() < end;)
            progress();
        do
            CHECK(is_readable(descriptor, -1));
        while (fi_trywait(b.fabric, &queue, 1) == 0);
        EQUAL(fi_cq_read(b.rx, &entry, 1), 1);
    }
}

TEST(an_event_queue_passes_the_applications_own_events) {
    prepare(&a, first_info(hints_for(FI_MSG)));
    struct fi_eq_attr attr = {.size = 4, .flags = FI_WRITE, .wait_obj = FI_WAIT_FD};
    struct fi_eq_entry written = {.data = 99}, entry;
    struct fid_eq *eq;
    uint32_t event;
    int descriptor;
    OK(fi_eq_open(a.fabric, &attr, &eq, NULL));
    OK(fi_control(&eq->fid, FI_GETWAIT, &descriptor));
    OK(fi_trywait(a.fabric, &(struct fid *){&eq->fid}, 1));
    CHECK(!is_readable(descriptor, 0));
    EQUAL(fi_eq_write(eq, FI_NOTIFY, &written, sizeof written, 0), sizeof written);
    CHECK(is_readable(descriptor, 0));
    EQUAL(fi_eq_read(eq, &event, &entry, 1, 0), -FI_ETOOSMALL);
    EQUAL(fi_eq_read(eq, &event, &entry, sizeof entry, FI_PEEK), sizeof entry);
    EQUAL(fi_eq_sread(eq, &event, &entry, sizeof entry, -1, 0), sizeof entry);
    CHECK(event == FI_NOTIFY && entry.data == 99);
    EQUAL(fi_eq_sread(eq, &event, &entry, sizeof entry, 10, 0), -FI_EAGAIN);
    EQUAL(fi_eq_readerr(eq, &(struct fi_eq_err_entry){0}, 0), -FI_EAGAIN);
}

static void *wait_for_three(void *counter) {
    OK(fi_cntr_wait(counter, 3, -1));
    return NULL;
}

TEST(a_counter_can_be_set_and_wakes_all_who_wait) {
    prepare(&a, first_info(hints_for(FI_MSG)));
    struct fid_cntr *counter = open_counter(a.domain);
    OK(fi_cntr_seterr(counter, 5));
    OK(fi_cntr_adderr(counter, 2));
    EQUAL(fi_cntr_readerr(counter), 7);
    OK(fi_cntr_set(counter, 2));
    EQUAL(fi_cntr_wait(counter, 3, 10), -FI_ETIMEDOUT);
    pthread_t waiters[] = {start(wait_for_three, counter), start(wait_for_three, counter)};
    usleep(30000);
    OK(fi_cntr_add(counter, 1));
    for (size_t i = 0; i < COUNT(waiters); i++)
        OK(pthread_join(waiters[i], NULL));
}

TEST(wait_sets_and_poll_sets_tell_of_their_members) {
    prepare(&a, first_info(hints_for(FI_MSG)));
    prepare(&b, a.info);
    struct fid_wait *waits;
    struct fid_poll *polls;
    struct fid_cntr *counter;
    OK(fi_wait_open(b.fabric, &(struct fi_wait_attr){.wait_obj = FI_WAIT_UNSPEC}, &waits));
    struct fi_cq_attr attr = {.wait_obj = FI_WAIT_SET, .wait_set = waits};
    OK(fi_cq_open(b.domain, &attr, &b.rx, CONTEXT(1)));
    OK(fi_cntr_open(b.domain, &(struct fi_cntr_attr){0}, &counter, CONTEXT(2)));
    OK(fi_ep_bind(b.ep, &counter->fid, FI_RECV));
    enable(&a, 0);
    enable(&b, 0);
    introduce(b.ep, &a);
    OK(fi_poll_open(b.domain, &(struct fi_poll_attr){0}, &polls));
    OK(fi_poll_add(polls, &b.rx->fid, 0));
    OK(fi_poll_add(polls, &counter->fid, 0));

    void *contexts[4];
    EQUAL(fi_poll(polls, contexts, 4), 0);
    EQUAL(fi_wait(waits, 10), -FI_ETIMEDOUT);
    OK(fi_recv(b.ep, NULL, 0, NULL, FI_ADDR_UNSPEC, NULL));
    start(inject_later, NULL);
    OK(fi_wait(waits, -1));
    EQUAL(fi_poll(polls, contexts, 4), 2);
    CHECK(contexts[0] == CONTEXT(1) && contexts[1] == CONTEXT(2));
    OK(fi_poll_del(polls, &b.rx->fid, 0));
    EQUAL(fi_poll(polls, contexts, 4), 0);
    EQUAL(fi_close(&waits->fid), -FI_EBUSY);
}

TEST(with_automatic_progress_a_long_message_lands_while_its_receiver_makes_no_call) {
    struct fi_info *hints = hints_for(FI_MSG);
    hints->domain_attr->data_progress = FI_PROGRESS_AUTO;
    open_pair(hints);
    EQUAL(b.info->domain_attr->data_progress, FI_PROGRESS_AUTO);
    struct fi_cq_tagged_entry entry;
    unsigned char *into = malloc(LONG_BYTES);
    OK(fi_recv(b.ep, into, LONG_BYTES, NULL, FI_ADDR_UNSPEC, NULL));
    OK(fi_send(a.ep, pattern(LONG_BYTES, 1), LONG_BYTES, NULL, PEER, NULL));
    EQUAL(fi_cq_sread(a.tx, &entry, 1, NULL, -1), 1);
    CHECK(next_entry(b.rx).len == LONG_BYTES && has_pattern(into, LONG_BYTES, 1));
    close_node(&b);
}

enum { THREADS = 3, MESSAGES_EACH = 500 };
static _Atomic int deliveries[THREADS * MESSAGES_EACH];

static void *send_share(void *first) {
    for (uintptr_t tag = (uintptr_t)first; tag < (uintptr_t)first + MESSAGES_EACH; tag++)
        POST(fi_tinject(a.ep, &tag, sizeof tag, PEER, tag));
    return NULL;
}

/* A thread may collect the receive that another one posted. */
static void *receive_share(void *unused) {
    for (int i = 0; i < MESSAGES_EACH; i++) {
        struct fi_cq_tagged_entry entry;
        POST(fi_trecv(b.ep, malloc(8), 8, NULL, FI_ADDR_UNSPEC, 0, ~0ULL, NULL));
        while (fi_cq_sread(b.rx, &entry, 1, NULL, 5) != 1)
            progress();
        EQUAL(*(uint64_t *)entry.buf, entry.tag);
        deliveries[entry.tag]++;
    }
    return unused;
}

TEST(threads_share_an_endpoint_and_its_queues) {
    open_pair(hints_for(FI_TAGGED));
    pthread_t threads[2 * THREADS];
    for (int i = 0; i < THREADS; i++) {
        threads[2 * i] = start(send_share, CONTEXT(i * MESSAGES_EACH));
        threads[2 * i + 1] = start(receive_share, NULL);
    }
    for (size_t i = 0; i < COUNT(threads); i++)
        OK(pthread_join(threads[i], NULL));
    for (size_t i = 0; i < COUNT(deliveries); i++)
        EQUAL(deliveries[i], 1);
}
