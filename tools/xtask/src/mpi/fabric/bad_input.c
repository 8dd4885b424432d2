/* Wishes that cannot be met, mistakes, full queues and dead peers. */
#include "harness.h"

#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>

#define REFUSED(change)                                                                            \
    do {                                                                                           \
        struct fi_info *hints = hints_for(FI_MSG), *info;                                          \
        hints->change;                                                                             \
        EQUAL(fi_getinfo(API, NULL, NULL, 0, hints, &info), -FI_ENODATA);                          \
    } while (0)

TEST(hints_that_cannot_be_met_give_no_data) {
    REFUSED(caps |= FI_HMEM);
    REFUSED(caps |= FI_COLLECTIVE);
    REFUSED(caps |= FI_FENCE);
    REFUSED(addr_format = FI_SOCKADDR_IB);
    REFUSED(ep_attr->type = FI_EP_MSG);
    REFUSED(ep_attr->type = FI_EP_DGRAM);
    REFUSED(ep_attr->max_msg_size = 1ULL << 32);
    REFUSED(ep_attr->rx_ctx_cnt = FI_SHARED_CONTEXT);
    REFUSED(tx_attr->msg_order = FI_ORDER_WAW);
    REFUSED(tx_attr->inject_size = 1 << 20);
    REFUSED(tx_attr->op_flags = FI_MATCH_COMPLETE);
    REFUSED(rx_attr->size = 1 << 20);
    REFUSED(rx_attr->iov_limit = 1000);
    REFUSED(domain_attr->cq_data_size = 8);
    REFUSED(domain_attr->mr_mode = FI_MR_BASIC);
    REFUSED(domain_attr->name = strdup("nowhere"));
    REFUSED(fabric_attr->name = strdup("nowhere"));
    REFUSED(src_addr = calloc(1, hints->src_addrlen = 5));
    struct fi_info *info;
    EQUAL(fi_getinfo(API, "127.0.0.1", "65536", 0, hints_for(FI_MSG), &info), -FI_ENODATA);
}

FALLBACK_TEST(a_source_that_no_interface_has_gives_no_data) {
    struct fi_info *info;
    EQUAL(fi_getinfo(API, "192.0.2.77", NULL, FI_SOURCE, hints_for(FI_MSG), &info), -FI_ENODATA);
}

/* Returns what opening a domain wrote to standard error. */
static const char *complaint_with(const char *variable, const char *value, int error) {
    static char text[512];
    struct fi_info *info;
    FILE *log = tmpfile();
    int saved = dup(STDERR_FILENO);
    setenv(variable, value, 1);
    dup2(fileno(log), STDERR_FILENO);
    int result = fi_getinfo(API, NULL, NULL, 0, hints_for(FI_MSG), &info);
    if (result == 0 && (result = fi_fabric(info->fabric_attr, &a.fabric, NULL)) == 0)
        result = fi_domain(a.fabric, info, &a.domain, NULL);
    dup2(saved, STDERR_FILENO);
    unsetenv(variable);
    EQUAL(result, -error);
    rewind(log);
    CHECK(fgets(text, sizeof text, log));
    return text;
}

FALLBACK_TEST(a_bad_setting_is_named) {
    CHECK(strstr(complaint_with("UENIC_DEVICE", "tcp:1", FI_EINVAL), "\"tcp:1\" is not a device"));
    CHECK(strstr(complaint_with("FI_UENIC_MTU", "3000", FI_EINVAL), "not 3000"));
    CHECK(strstr(complaint_with("FI_UENIC_JOB", "-1", FI_EINVAL), "FI_UENIC_JOB is \"-1\""));
    CHECK(strstr(complaint_with("FI_UENIC_JOB", "16777215", FI_EINVAL), "to 16777214"));
    CHECK(strstr(complaint_with("FI_UENIC_ENDPOINTS", "2049", FI_EINVAL), "to 2048 endpoints"));
    CHECK(strstr(complaint_with("FI_UENIC_CONTEXTS", "1", FI_EINVAL), "2 to 16384 contexts"));
    CHECK(strstr(complaint_with("FI_UENIC_TX_SIZE", "0", FI_ENODATA), "from 1 to 32768"));
    CHECK(strstr(complaint_with("FI_UENIC_IFACE", "eth9", FI_ENODATA), "no such interface"));
}

TEST(nonsense_in_a_call_is_an_error_number_and_the_endpoint_goes_on) {
    open_pair(hints_for(FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_DIRECTED_RECV));
    char byte;
    struct iovec endless[] = {{&byte, SIZE_MAX}, {&byte, 2}};
    struct fid_cq *cq;
    struct fid_ep *ep;
    EQUAL(fi_send(a.ep, &byte, 1, NULL, 12345, NULL), -FI_EINVAL);
    EQUAL(fi_send(a.ep, &byte, 1, NULL, FI_ADDR_UNSPEC, NULL), -FI_EINVAL);
    EQUAL(fi_send(a.ep, NULL, 1, NULL, PEER, NULL), -FI_EINVAL);
    EQUAL(fi_send(a.ep, &byte, 1ULL << 32, NULL, PEER, NULL), -FI_EMSGSIZE);
    EQUAL(fi_sendv(a.ep, endless, NULL, 2, PEER, NULL), -FI_EINVAL);
    EQUAL(fi_sendv(a.ep, NULL, NULL, 1, PEER, NULL), -FI_EINVAL);
    EQUAL(fi_sendmsg(a.ep, NULL, 0), -FI_EINVAL);
    EQUAL(fi_sendmsg(a.ep, &(struct fi_msg){0}, FI_FENCE), -FI_EBADFLAGS);
    EQUAL(fi_recv(a.ep, &byte, 1, NULL, 12345, NULL), -FI_EINVAL);
    EQUAL(fi_trecvmsg(a.ep, &(struct fi_msg_tagged){0}, FI_CLAIM), -FI_EINVAL);
    EQUAL(fi_writemsg(a.ep, &(struct fi_msg_rma){0}, 0), -FI_EINVAL);
    EQUAL(fi_atomic(a.ep, &byte, 1, NULL, PEER, 0, 0, 999, 999, NULL), -FI_EOPNOTSUPP);
    EQUAL(fi_atomic(a.ep, &byte, SIZE_MAX, NULL, PEER, 0, 0, FI_UINT64, FI_SUM, NULL),
          -FI_EMSGSIZE);
    EQUAL(fi_av_remove(a.av, &(fi_addr_t){99}, 1, 0), -FI_EINVAL);
    EQUAL(fi_cq_open(a.domain, NULL, &cq, NULL), -FI_EINVAL);
    EQUAL(fi_cq_open(a.domain, &(struct fi_cq_attr){.format = 99}, &cq, NULL), -FI_EINVAL);
    EQUAL(fi_cq_open(a.domain, &(struct fi_cq_attr){0}, NULL, NULL), -FI_EINVAL);
    EQUAL(fi_setopt(&a.ep->fid, FI_OPT_ENDPOINT, 999, &byte, 1), -FI_ENOPROTOOPT);
    EQUAL(fi_scalable_ep(a.domain, a.info, &ep, NULL), -FI_ENOSYS);
    OK(fi_endpoint(a.domain, a.info, &ep, NULL));
    EQUAL(fi_ep_bind(ep, &a.domain->fid, 0), -FI_EINVAL);
    EQUAL(fi_ep_bind(ep, NULL, 0), -FI_EINVAL);

    OK(fi_recv(b.ep, &byte, 1, NULL, PEER, NULL));
    OK(fi_inject(a.ep, "x", 1, PEER));
    CHECK(next_entry(b.rx).len == 1 && byte == 'x');
}

TEST(a_full_queue_says_try_again_and_then_takes_more) {
    enum { DEPTH = 4 };
    struct fi_info *hints = hints_for(FI_MSG);
    hints->tx_attr->size = hints->rx_attr->size = DEPTH;
    open_pair(hints);
    unsigned char *from = pattern(LONG_BYTES, 1), *into = malloc(LONG_BYTES);
    for (int i = 0; i <= DEPTH; i++) {
        EQUAL(fi_send(a.ep, from, LONG_BYTES, NULL, PEER, NULL), i < DEPTH ? 0 : -FI_EAGAIN);
        EQUAL(fi_recv(a.ep, NULL, 0, NULL, FI_ADDR_UNSPEC, NULL), i < DEPTH ? 0 : -FI_EAGAIN);
    }
    OK(fi_recv(b.ep, into, LONG_BYTES, NULL, FI_ADDR_UNSPEC, NULL));
    OK(fi_inject(b.ep, NULL, 0, PEER));
    next_entry(a.tx);
    next_entry(a.rx);
    OK(fi_send(a.ep, from, LONG_BYTES, NULL, PEER, NULL));
    OK(fi_recv(a.ep, NULL, 0, NULL, FI_ADDR_UNSPEC, NULL));
}

TEST(a_completion_queue_that_is_never_read_stops_growing) {
    open_pair(hints_for(FI_TAGGED));
    ssize_t result;
    int unread = 0;
    while ((result = fi_trecvmsg(a.ep, &(struct fi_msg_tagged){0}, FI_PEEK)) == 0)
        CHECK(++unread <= 65536);
    EQUAL(result, -FI_EAGAIN);
    EQUAL(next_error(a.rx).err, FI_ENOMSG);
    OK(fi_trecvmsg(a.ep, &(struct fi_msg_tagged){0}, FI_PEEK));
}

/* Makes `a`, and as its peer a process that polls until it is killed. */
static pid_t open_with_mortal_peer(void) {
    int names[2];
    char name[32];
    OK(pipe(names));
    pid_t peer = fork();
    CHECK(peer >= 0);
    prepare(&a, first_info(hints_for(FI_MSG | FI_RMA)));
    enable(&a, 0);
    if (peer == 0) {
        alarm(30);
        OK(fi_getname(&a.ep->fid, name, &(size_t){sizeof name}));
        EQUAL(write(names[1], name, sizeof name), sizeof name);
        for (struct fi_cq_tagged_entry entry;;)
            fi_cq_sread(a.rx, &entry, 1, NULL, -1);
    }
    EQUAL(read(names[0], name, sizeof name), sizeof name);
    EQUAL(fi_av_insert(a.av, name, 1, NULL, 0, NULL), 1);
    return peer;
}

FALLBACK_TEST(a_dead_peer_gives_error_completions_that_say_why) {
    setenv("FI_UENIC_PEER_TIMEOUT_MS", "1000", 1);
    pid_t peer = open_with_mortal_peer();
    char byte;
    /* The long message is announced, and waits for a receive when its peer dies. */
    OK(fi_send(a.ep, pattern(LONG_BYTES, 1), LONG_BYTES, NULL, PEER, CONTEXT(1)));
    OK(fi_send(a.ep, "x", 1, NULL, PEER, NULL));
    next_entry(a.tx);
    OK(kill(peer, SIGKILL));
    EQUAL(waitpid(peer, NULL, 0), peer);
    OK(fi_send(a.ep, "x", 1, NULL, PEER, CONTEXT(2)));
    OK(fi_read(a.ep, &byte, 1, NULL, PEER, 0, 0, CONTEXT(4)));
    uintptr_t ended = 0;
    for (int i = 0; i < 3; i++) {
        struct fi_cq_err_entry error = next_error(a.tx);
        char why[200];
        CHECK(error.err == FI_ETIMEDOUT || error.err == FI_EHOSTUNREACH);
        fi_cq_strerror(a.tx, error.prov_errno, error.err_data, why, sizeof why);
        CHECK(strstr(why, "the peer"));
        ended |= (uintptr_t)error.op_context;
    }
    EQUAL(ended, 7);
}

TEST(memory_that_is_mapped_anew_at_the_same_address_sends_its_new_bytes) {
    open_pair(hints_for(FI_MSG));
    int rights = PROT_READ | PROT_WRITE, kind = MAP_PRIVATE | MAP_ANONYMOUS;
    char *from = mmap(NULL, 2 * LONG_BYTES, rights, kind, -1, 0), *into = from + LONG_BYTES;
    for (unsigned round = 0; round < 3; round++) {
        memcpy(from, pattern(LONG_BYTES, round), LONG_BYTES);
        OK(fi_recv(b.ep, into, LONG_BYTES, NULL, FI_ADDR_UNSPEC, NULL));
        OK(fi_send(a.ep, from, LONG_BYTES, NULL, PEER, NULL));
        next_entry(a.tx);
        next_entry(b.rx);
        CHECK(has_pattern(into, LONG_BYTES, round));
        OK(munmap(from, 2 * LONG_BYTES));
        CHECK(mmap(from, 2 * LONG_BYTES, rights, kind | MAP_FIXED_NOREPLACE, -1, 0) == from);
    }
}

TEST(read_only_memory_can_be_sent_and_exposed_for_reading) {
    open_pair(hints_for(FI_MSG | FI_RMA));
    char *fixed = mmap(NULL, LONG_BYTES, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    char *received = malloc(LONG_BYTES), *read = malloc(LONG_BYTES);
    memcpy(fixed, pattern(LONG_BYTES, 1), LONG_BYTES);
    OK(mprotect(fixed, LONG_BYTES, PROT_READ));
    expose(&a, fixed, LONG_BYTES, FI_REMOTE_READ, 1);
    OK(fi_send(a.ep, fixed, LONG_BYTES, NULL, PEER, NULL));
    OK(fi_recv(b.ep, received, LONG_BYTES, NULL, FI_ADDR_UNSPEC, NULL));
    OK(fi_read(b.ep, read, LONG_BYTES, NULL, PEER, 0, 1, NULL));
    next_entry(b.rx);
    next_entry(b.tx);
    CHECK(has_pattern(received, LONG_BYTES, 1) && has_pattern(read, LONG_BYTES, 1));
}
