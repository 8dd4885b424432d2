/* Runs the tests whose names hold one of the arguments, or all. */
#include "harness.h"

#include <sys/wait.h>
#include <time.h>

enum { TEST_LIMIT_S = 30 };

enum device device;
struct node a, b;

static struct test {
    const char *name;
    void (*run)(void);
    enum device needs;
} tests[128];
static size_t test_count;
static struct node *enabled[8];

void declare(const char *name, void (*run)(void), enum device needs) {
    CHECK(test_count < COUNT(tests));
    tests[test_count++] = (struct test){name, run, needs};
}

void expect_equal(const char *file, int line, const char *what, long long actual,
                  long long wanted) {
    if (actual != wanted) {
        fprintf(stderr, "%s:%d: %s is %lld, not %lld\n", file, line, what, actual, wanted);
        _exit(1);
    }
}

struct fi_info *hints_for(uint64_t caps) {
    struct fi_info *hints = fi_allocinfo();
    hints->caps = caps;
    hints->ep_attr->type = FI_EP_RDM;
    hints->fabric_attr->prov_name = strdup("uenic");
    return hints;
}

struct fi_info *first_info(struct fi_info *hints) {
    struct fi_info *info;
    OK(fi_getinfo(API, NULL, NULL, 0, hints, &info));
    OK(strcmp(info->fabric_attr->prov_name, "uenic"));
    return info;
}

struct fid_cq *open_cq(struct fid_domain *domain, enum fi_wait_obj wait) {
    struct fi_cq_attr attr = {.format = FI_CQ_FORMAT_TAGGED, .wait_obj = wait};
    struct fid_cq *cq;
    OK(fi_cq_open(domain, &attr, &cq, NULL));
    return cq;
}

struct fid_cntr *open_counter(struct fid_domain *domain) {
    struct fi_cntr_attr attr = {.wait_obj = FI_WAIT_UNSPEC};
    struct fid_cntr *counter;
    OK(fi_cntr_open(domain, &attr, &counter, NULL));
    return counter;
}

struct fid_mr *expose(struct node *node, void *memory, size_t len, uint64_t access, uint64_t key) {
    struct fid_mr *mr;
    OK(fi_mr_reg(node->domain, memory, len, access, 0, key, 0, &mr, NULL));
    EQUAL(fi_mr_key(mr), key);
    return mr;
}

void prepare(struct node *node, struct fi_info *info) {
    node->info = info;
    OK(fi_fabric(info->fabric_attr, &node->fabric, NULL));
    OK(fi_domain(node->fabric, info, &node->domain, NULL));
    OK(fi_av_open(node->domain, &(struct fi_av_attr){0}, &node->av, NULL));
    node->tx = open_cq(node->domain, FI_WAIT_FD);
    node->rx = open_cq(node->domain, FI_WAIT_FD);
    OK(fi_endpoint(node->domain, info, &node->ep, NULL));
    OK(fi_ep_bind(node->ep, &node->av->fid, 0));
}

static void replace_enabled(struct node *old, struct node *new) {
    size_t place = 0;
    while (enabled[place] != old)
        CHECK(++place < COUNT(enabled));
    enabled[place] = new;
}

void enable(struct node *node, uint64_t queue_flags) {
    OK(fi_ep_bind(node->ep, &node->tx->fid, FI_TRANSMIT | queue_flags));
    OK(fi_ep_bind(node->ep, &node->rx->fid, FI_RECV | queue_flags));
    OK(fi_enable(node->ep));
    replace_enabled(NULL, node);
}

fi_addr_t introduce(struct fid_ep *ep, struct node *to) {
    char name[FI_NAME_MAX];
    size_t len = sizeof name;
    fi_addr_t address;
    OK(fi_getname(&ep->fid, name, &len));
    EQUAL(fi_av_insert(to->av, name, 1, &address, 0, NULL), 1);
    return address;
}

void open_pair(struct fi_info *hints) {
    prepare(&a, first_info(hints));
    prepare(&b, first_info(hints));
    enable(&a, 0);
    enable(&b, 0);
    EQUAL(introduce(a.ep, &b), PEER);
    EQUAL(introduce(b.ep, &a), PEER);
}

void close_node(struct node *node) {
    replace_enabled(node, NULL);
    struct fid *objects[] = {&node->ep->fid, &node->tx->fid,     &node->rx->fid,
                             &node->av->fid, &node->domain->fid, &node->fabric->fid};
    for (size_t i = 0; i < COUNT(objects); i++)
        OK(fi_close(objects[i]));
}

void progress(void) {
    for (size_t i = 0; i < COUNT(enabled); i++)
        if (enabled[i])
            fi_cq_read(enabled[i]->tx, NULL, 0);
}

struct fi_cq_tagged_entry next_entry(struct fid_cq *cq) {
    struct fi_cq_tagged_entry entry;
    ssize_t count;
    while ((count = fi_cq_read(cq, &entry, 1)) == -FI_EAGAIN)
        progress();
    if (count == -FI_EAVAIL) {
        struct fi_cq_err_entry error = next_error(cq);
        fprintf(stderr, "%s: %s\n", fi_strerror(error.err),
                fi_cq_strerror(cq, error.prov_errno, error.err_data, NULL, 0));
    }
    EQUAL(count, 1);
    return entry;
}

struct fi_cq_err_entry next_error(struct fid_cq *cq) {
    struct fi_cq_tagged_entry entry;
    struct fi_cq_err_entry error = {0};
    ssize_t count;
    while ((count = fi_cq_read(cq, &entry, 1)) == -FI_EAGAIN)
        progress();
    EQUAL(count, -FI_EAVAIL);
    EQUAL(fi_cq_readerr(cq, &error, 0), 1);
    return error;
}

void await_count(struct fid_cntr *counter, uint64_t value) {
    while (fi_cntr_read(counter) < value)
        progress();
    EQUAL(fi_cntr_read(counter), value);
}

static unsigned char pattern_byte(size_t place, unsigned seed) {
    return place * 7 + place / 251 + seed * 13 + 1;
}

unsigned char *pattern(size_t len, unsigned seed) {
    unsigned char *bytes = malloc(len + 1);
    for (size_t i = 0; i < len; i++)
        bytes[i] = pattern_byte(i, seed);
    return bytes;
}

bool has_pattern(const void *bytes, size_t len, unsigned seed) {
    for (size_t i = 0; i < len; i++)
        if (((const unsigned char *)bytes)[i] != pattern_byte(i, seed))
            return false;
    return true;
}

double seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec * 1e-9;
}

static bool passes(const struct test *test) {
    int status;
    fflush(stdout);
    pid_t child = fork();
    CHECK(child >= 0);
    if (child == 0) {
        alarm(TEST_LIMIT_S);
        test->run();
        /* With whatever is still open, as many programs do. */
        exit(0);
    }
    EQUAL(waitpid(child, &status, 0), child);
    if (WIFSIGNALED(status))
        printf("%s\n", strsignal(WTERMSIG(status)));
    return status == 0;
}

int main(int argc, char **argv) {
    int passed = 0, failed = 0;
    const char *name = getenv("UENIC_DEVICE");
    device = !name ? FALLBACK : strstr(name, "broker:") == name ? BROKER : OWNED_CARD;
    for (const struct test *test = tests; test < tests + test_count; test++) {
        bool is_chosen = argc == 1;
        for (int i = 1; i < argc; i++)
            is_chosen |= strstr(test->name, argv[i]) != NULL;
        if (!is_chosen)
            continue;
        if (test->needs > device) {
            printf("needs %s: %s\n", test->needs == BROKER ? "several jobs" : "the fallback",
                   test->name);
        } else if (passes(test)) {
            passed++;
        } else {
            printf("FAILED %s\n", test->name);
            failed++;
        }
    }
    uint32_t version = fi_version();
    printf("libfabric %u.%u: %d passed, %d failed\n", FI_MAJOR(version), FI_MINOR(version), passed,
           failed);
    return failed > 0 || passed == 0;
}
