/* What the provider's tests share. Each test runs in a process of its own. */
#pragma once

#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define API FI_VERSION(1, 17)
#define COUNT(array) (sizeof(array) / sizeof *(array))
#define CONTEXT(number) ((void *)(uintptr_t)(number))
/* Over the driver's eager limit, so it waits at the sender for its receive. */
#define LONG_BYTES 300000

/* Each of these can do all that those before it can. */
extern enum device { OWNED_CARD, BROKER, FALLBACK } device;

#define TEST(name) DECLARE(name, OWNED_CARD)
/* It has domains of several jobs. */
#define SHARED_TEST(name) DECLARE(name, BROKER)
/* It needs several devices, or network interfaces. */
#define FALLBACK_TEST(name) DECLARE(name, FALLBACK)
#define DECLARE(name, needs)                                                                       \
    static void name(void);                                                                        \
    __attribute__((constructor)) static void declare_##name(void) {                                \
        declare(#name, name, needs);                                                               \
    }                                                                                              \
    static void name(void)

#define EQUAL(actual, wanted) expect_equal(__FILE__, __LINE__, #actual, (actual), (wanted))
#define OK(call) EQUAL(call, 0)
#define CHECK(condition) EQUAL(!!(condition), 1)
/* Posts, and makes progress for as long as the queue is full. */
#define POST(call)                                                                                 \
    for (ssize_t result; (result = (call)) != 0; progress())                                       \
    expect_equal(__FILE__, __LINE__, #call, result, -FI_EAGAIN)

/* An endpoint with everything that it needs. */
struct node {
    struct fi_info *info;
    struct fid_fabric *fabric;
    struct fid_domain *domain;
    struct fid_av *av;
    struct fid_cq *tx, *rx;
    struct fid_ep *ep;
};

/* The pair that `open_pair` makes. Each has the other at this address. */
extern struct node a, b;
#define PEER 0

void declare(const char *name, void (*run)(void), enum device needs);
void expect_equal(const char *file, int line, const char *what, long long actual, long long wanted);

struct fi_info *hints_for(uint64_t caps);
struct fi_info *first_info(struct fi_info *hints);
struct fid_cq *open_cq(struct fid_domain *domain, enum fi_wait_obj wait);
struct fid_cntr *open_counter(struct fid_domain *domain);
struct fid_mr *expose(struct node *node, void *memory, size_t len, uint64_t access, uint64_t key);

/* Opens all of a node, and leaves the endpoint to be bound to its queues and enabled. */
void prepare(struct node *node, struct fi_info *info);
void enable(struct node *node, uint64_t queue_flags);
fi_addr_t introduce(struct fid_ep *ep, struct node *to);
void open_pair(struct fi_info *hints);
void close_node(struct node *node);

/* Moves every enabled node along. */
void progress(void);
struct fi_cq_tagged_entry next_entry(struct fid_cq *cq);
struct fi_cq_err_entry next_error(struct fid_cq *cq);
void await_count(struct fid_cntr *counter, uint64_t value);

/* Bytes that differ with their place and the seed. */
unsigned char *pattern(size_t len, unsigned seed);
bool has_pattern(const void *bytes, size_t len, unsigned seed);
double seconds(void);
