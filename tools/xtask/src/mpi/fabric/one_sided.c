/* Memory regions, reads, writes and atomics. */
#include "harness.h"

#include <sys/mman.h>

#define EVERY_RIGHT (FI_REMOTE_READ | FI_REMOTE_WRITE)

TEST(writes_and_reads_use_a_chosen_key_and_an_offset) {
    open_pair(hints_for(FI_RMA));
    uint64_t keys[] = {0, 0xc0de, UINT32_MAX, 0x7f12345678f0};
    size_t sizes[] = {1, 4096, 20000, LONG_BYTES};
    for (size_t i = 0; i < COUNT(keys); i++) {
        size_t len = sizes[i], half = len / 2;
        unsigned char *memory = calloc(len + 101, 1), *back = calloc(len, 1);
        struct fid_mr *mr = expose(&b, memory, len + 101, EVERY_RIGHT, keys[i]);
        OK(fi_write(a.ep, pattern(len, i), len, NULL, PEER, 100, keys[i], NULL));
        EQUAL(next_entry(a.tx).flags, FI_RMA | FI_WRITE);
        CHECK(memory[99] == 0 && has_pattern(memory + 100, len, i) && memory[100 + len] == 0);
        struct iovec halves[] = {{back, half}, {back + half, len - half}};
        OK(fi_readv(a.ep, halves, NULL, 2, PEER, 100, keys[i], NULL));
        EQUAL(next_entry(a.tx).flags, FI_RMA | FI_READ);
        CHECK(has_pattern(back, len, i));
        OK(fi_close(&mr->fid));
    }
}

FALLBACK_TEST(peers_with_different_mtus_read_and_write_each_other) {
    setenv("FI_UENIC_IFACE", "lo", 1);
    setenv("FI_UENIC_MTU", "1024", 1);
    prepare(&a, first_info(hints_for(FI_RMA)));
    setenv("FI_UENIC_MTU", "8192", 1);
    prepare(&b, first_info(hints_for(FI_RMA)));
    enable(&a, 0);
    enable(&b, 0);
    struct node *ends[] = {&a, &b};
    for (int i = 0; i < 2; i++) {
        struct node *from = ends[i], *to = ends[1 - i];
        unsigned char *back = malloc(LONG_BYTES);
        introduce(to->ep, from);
        expose(to, malloc(LONG_BYTES), LONG_BYTES, EVERY_RIGHT, 1);
        OK(fi_write(from->ep, pattern(LONG_BYTES, i), LONG_BYTES, NULL, PEER, 0, 1, NULL));
        next_entry(from->tx);
        OK(fi_read(from->ep, back, LONG_BYTES, NULL, PEER, 0, 1, NULL));
        next_entry(from->tx);
        CHECK(has_pattern(back, LONG_BYTES, i));
    }
}

TEST(a_bad_key_range_or_right_fails_that_operation_alone) {
    open_pair(hints_for(FI_RMA));
    unsigned char *memory = pattern(64, 1), other[8] = {0};
    struct fid_mr *twin;
    expose(&b, memory, 64, FI_REMOTE_READ, 1);
    EQUAL(fi_mr_reg(b.domain, other, 8, FI_REMOTE_READ, 0, 1, 0, &twin, NULL), -FI_ENOKEY);
    OK(fi_close(&expose(&b, other, 8, EVERY_RIGHT, 2)->fid));
    OK(fi_write(a.ep, other, 8, NULL, PEER, 0, 2, NULL));
    EQUAL(next_error(a.tx).err, FI_EKEYREJECTED);
    OK(fi_read(a.ep, other, 8, NULL, PEER, 0, 1 | 1ULL << 32, NULL));
    EQUAL(next_error(a.tx).err, FI_EKEYREJECTED);
    OK(fi_read(a.ep, other, 8, NULL, PEER, 60, 1, NULL));
    EQUAL(next_error(a.tx).err, FI_EACCES);
    OK(fi_write(a.ep, other, 8, NULL, PEER, 0, 1, NULL));
    EQUAL(next_error(a.tx).err, FI_EACCES);
    OK(fi_read(a.ep, other, 8, NULL, PEER, 0, 1, NULL));
    next_entry(a.tx);
    CHECK(has_pattern(memory, 64, 1) && has_pattern(other, 8, 1));
}

TEST(the_target_counts_accesses_and_hears_of_writes_with_data) {
    prepare(&a, first_info(hints_for(FI_RMA)));
    prepare(&b, first_info(hints_for(FI_RMA | FI_RMA_EVENT)));
    struct fid_cntr *written = open_counter(b.domain), *read = open_counter(b.domain);
    struct fid_cntr *done = open_counter(a.domain);
    OK(fi_ep_bind(b.ep, &written->fid, FI_REMOTE_WRITE));
    OK(fi_ep_bind(b.ep, &read->fid, FI_REMOTE_READ));
    OK(fi_ep_bind(a.ep, &done->fid, FI_READ | FI_WRITE));
    enable(&a, 0);
    enable(&b, 0);
    introduce(b.ep, &a);
    unsigned char *memory = calloc(LONG_BYTES, 1), *bytes = pattern(LONG_BYTES, 1);
    expose(&b, memory, LONG_BYTES, EVERY_RIGHT, 7);

    OK(fi_inject_write(a.ep, bytes, 8, PEER, 0, 7));
    OK(fi_cntr_wait(written, 1, -1));
    CHECK(has_pattern(memory, 8, 1));
    OK(fi_writedata(a.ep, bytes, LONG_BYTES, NULL, 0xfeed, PEER, 0, 7, NULL));
    struct fi_cq_tagged_entry notice = next_entry(b.rx);
    EQUAL(notice.flags, FI_RMA | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA);
    CHECK(!notice.op_context && notice.data == 0xfeed && notice.len == LONG_BYTES);
    CHECK(has_pattern(memory, LONG_BYTES, 1));
    OK(fi_read(a.ep, malloc(LONG_BYTES), LONG_BYTES, NULL, PEER, 0, 7, NULL));
    await_count(done, 3);
    await_count(written, 2);
    await_count(read, 1);
}

TEST(a_raw_key_maps_back_to_the_key) {
    prepare(&a, first_info(hints_for(FI_RMA)));
    struct fid_mr *mr = expose(&a, NULL, 0, EVERY_RIGHT, 0xc0de);
    uint8_t raw[16];
    size_t len = 0;
    uint64_t base = 1, key;
    EQUAL(fi_mr_raw_attr(mr, &base, NULL, &len, 0), -FI_ETOOSMALL);
    OK(fi_mr_raw_attr(mr, &base, raw, &len, 0));
    OK(fi_mr_map_raw(a.domain, base, raw, len, &key, 0));
    CHECK(base == 0 && key == 0xc0de);
}

/* What `fi_atomic(3)` says becomes of 12, with the operand 10 and 6 to compare. */
static const int OUTCOMES[] = {
    [FI_MIN] = 10,         [FI_MAX] = 12,          [FI_SUM] = 22,      [FI_PROD] = 120,
    [FI_LOR] = 1,          [FI_LAND] = 1,          [FI_BOR] = 14,      [FI_BAND] = 8,
    [FI_LXOR] = 0,         [FI_BXOR] = 6,          [FI_CSWAP] = 12,    [FI_CSWAP_NE] = 10,
    [FI_CSWAP_LE] = 10,    [FI_CSWAP_LT] = 10,     [FI_CSWAP_GE] = 12, [FI_CSWAP_GT] = 12,
    [FI_ATOMIC_READ] = 12, [FI_ATOMIC_WRITE] = 10, [FI_MSWAP] = 10,
};

/* The number as the bytes of that type, on a little-endian host. */
static uint64_t typed(enum fi_datatype type, int number) {
    uint64_t bits = 0;
    if (type == FI_FLOAT)
        memcpy(&bits, &(float){number}, sizeof(float));
    else if (type == FI_DOUBLE)
        memcpy(&bits, &(double){number}, sizeof(double));
    else
        bits = number;
    return bits;
}

TEST(every_atomic_that_is_called_valid_does_its_work) {
    open_pair(hints_for(FI_ATOMIC));
    static uint64_t target;
    uint64_t families[] = {0, FI_FETCH_ATOMIC, FI_COMPARE_ATOMIC};
    int valid = 0;
    expose(&b, &target, sizeof target, EVERY_RIGHT, 1);
    for (enum fi_datatype type = 0; type <= FI_UINT128; type++)
        for (enum fi_op op = 0; op <= FI_MSWAP; op++)
            for (size_t family = 0; family < COUNT(families); family++) {
                struct fi_atomic_attr attr;
                int answer = fi_query_atomic(a.domain, type, op, &attr, families[family]);
                if (answer == -FI_EOPNOTSUPP)
                    continue;
                OK(answer);
                valid++;
                uint64_t operand = typed(type, 10), compare = typed(type, 6), old = 0;
                target = typed(type, 12);
                if (family == 0)
                    OK(fi_atomic(a.ep, &operand, 1, NULL, PEER, 0, 1, type, op, NULL));
                else if (family == 1)
                    OK(fi_fetch_atomic(a.ep, op == FI_ATOMIC_READ ? NULL : &operand, 1, NULL, &old,
                                       NULL, PEER, 0, 1, type, op, NULL));
                else
                    OK(fi_compare_atomic(a.ep, &operand, 1, NULL, &compare, NULL, &old, NULL, PEER,
                                         0, 1, type, op, NULL));
                EQUAL(next_entry(a.tx).flags, FI_ATOMIC | (family ? FI_READ : FI_WRITE));
                EQUAL(target, typed(type, OUTCOMES[op]));
                EQUAL(old, family ? typed(type, 12) : 0);
            }
    /* Eight integer types have 11 + 12 + 7 operations, and two floating ones 8 + 9 + 6. */
    EQUAL(valid, 8 * 30 + 2 * 23);
}

TEST(an_atomic_takes_a_vector_up_to_its_stated_count) {
    /* A tenant has its broker's MTU. */
    if (device != BROKER)
        setenv("FI_UENIC_MTU", "1024", 1);
    open_pair(hints_for(FI_ATOMIC));
    size_t count, fetched;
    OK(fi_atomicvalid(a.ep, FI_UINT32, FI_SUM, &count));
    OK(fi_fetch_atomicvalid(a.ep, FI_UINT32, FI_SUM, &fetched));
    uint32_t *target = calloc(count + 1, 4), *operands = calloc(count + 1, 4);
    expose(&b, target, 4 * count + 4, EVERY_RIGHT, 1);
    for (size_t i = 0; i < count; i++)
        target[i] = 1000, operands[i] = i;
    struct fi_ioc pieces[] = {{operands, 3}, {operands + 3, count - 3}};
    OK(fi_atomicv(a.ep, pieces, NULL, 2, PEER, 0, 1, FI_UINT32, FI_SUM, NULL));
    next_entry(a.tx);
    for (size_t i = 0; i < count; i++)
        EQUAL(target[i], 1000 + i);
    EQUAL(fi_inject_atomic(a.ep, operands, count + 1, PEER, 0, 1, FI_UINT32, FI_SUM), -FI_EMSGSIZE);
    EQUAL(fi_fetch_atomic(a.ep, operands, fetched + 1, NULL, operands, NULL, PEER, 0, 1, FI_UINT32,
                          FI_SUM, NULL),
          -FI_EMSGSIZE);
}

TEST(an_atomic_read_needs_only_the_right_to_read) {
    open_pair(hints_for(FI_ATOMIC));
    static uint64_t target = 41, old, one = 1;
    expose(&b, &target, sizeof target, FI_REMOTE_READ, 1);
    OK(fi_fetch_atomic(a.ep, &one, 1, NULL, &old, NULL, PEER, 0, 1, FI_UINT64, FI_SUM, NULL));
    EQUAL(next_error(a.tx).err, FI_EACCES);
    OK(fi_fetch_atomic(a.ep, NULL, 1, NULL, &old, NULL, PEER, 0, 1, FI_UINT64, FI_ATOMIC_READ,
                       NULL));
    next_entry(a.tx);
    EQUAL(old, 41);
}

/* As the registration cache of Open MPI's BTL does. */
TEST(a_region_may_be_unmapped_before_it_is_closed) {
    open_pair(hints_for(FI_MSG | FI_RMA));
    void *memory =
        mmap(NULL, LONG_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    struct fid_mr *mr = expose(&b, memory, LONG_BYTES, FI_REMOTE_READ | FI_REMOTE_WRITE, 1);
    OK(munmap(memory, LONG_BYTES));
    OK(fi_recv(b.ep, NULL, 0, NULL, FI_ADDR_UNSPEC, NULL));
    OK(fi_inject(a.ep, NULL, 0, PEER));
    next_entry(b.rx);
    OK(fi_close(&mr->fid));
}
