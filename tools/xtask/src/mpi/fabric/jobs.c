/* An auth_key names a job. Under a broker, the user must have jobs 1, 7 and 0x010203. */
#include "harness.h"

static void set_key(uint8_t **key, size_t *key_size, uint32_t job, size_t size) {
    *key = calloc(1, 8);
    memcpy(*key, &job, sizeof job);
    *key_size = size;
}

static struct fi_info *hints_for_job(uint32_t job, size_t size) {
    struct fi_info *hints = hints_for(FI_MSG | FI_RMA);
    set_key(&hints->domain_attr->auth_key, &hints->domain_attr->auth_key_size, job, size);
    return hints;
}

static void open_in(struct fi_info *for_a, struct fi_info *for_b) {
    prepare(&a, first_info(for_a));
    prepare(&b, first_info(for_b));
    enable(&a, 0);
    enable(&b, 0);
    EQUAL(introduce(b.ep, &a), PEER);
}

SHARED_TEST(an_auth_key_of_the_domain_or_the_endpoint_chooses_the_job) {
    struct fi_info *by_endpoint = hints_for(FI_MSG);
    set_key(&by_endpoint->ep_attr->auth_key, &by_endpoint->ep_attr->auth_key_size, 0x010203, 4);
    open_in(hints_for_job(0x010203, 3), by_endpoint);
    EQUAL(b.info->domain_attr->auth_key_size, 3);
    OK(memcmp(b.info->domain_attr->auth_key, "\3\2\1", 3));
    char heard[4];
    OK(fi_recv(b.ep, heard, sizeof heard, NULL, FI_ADDR_UNSPEC, NULL));
    OK(fi_inject(a.ep, "same", 4, PEER));
    EQUAL(next_entry(b.rx).len, 4);
}

SHARED_TEST(domains_of_two_jobs_do_not_reach_each_other) {
    open_in(hints_for_job(7, 3), hints_for(FI_MSG));
    char heard[5];
    OK(fi_recv(b.ep, heard, sizeof heard, NULL, FI_ADDR_UNSPEC, NULL));
    OK(fi_send(a.ep, "other", 5, NULL, PEER, NULL));
    EQUAL(next_error(a.tx).err, FI_ECONNREFUSED);
    EQUAL(fi_cq_read(b.rx, &(struct fi_cq_tagged_entry){0}, 1), -FI_EAGAIN);
}

SHARED_TEST(the_environment_gives_the_job_unless_an_auth_key_does) {
    OK(setenv("UENIC_JOB", "7", 1));
    open_in(hints_for_job(7, 3), hints_for(FI_MSG));
    OK(fi_recv(b.ep, NULL, 0, NULL, FI_ADDR_UNSPEC, NULL));
    OK(fi_send(a.ep, NULL, 0, NULL, PEER, NULL));
    next_entry(a.tx);
    close_node(&a);
    prepare(&a, first_info(hints_for_job(1, 3)));
    enable(&a, 0);
    EQUAL(introduce(b.ep, &a), PEER);
    OK(fi_send(a.ep, NULL, 0, NULL, PEER, NULL));
    EQUAL(next_error(a.tx).err, FI_ECONNREFUSED);
}

TEST(an_endpoint_or_a_region_cannot_leave_the_job_of_its_domain) {
    prepare(&a, first_info(hints_for_job(7, 3)));
    struct fid_ep *ep;
    EQUAL(fi_endpoint(a.domain, first_info(hints_for_job(1, 3)), &ep, NULL), -FI_EINVAL);
    OK(fi_endpoint(a.domain, first_info(hints_for(FI_MSG)), &ep, NULL));

    char memory[8];
    struct fid_mr *mr;
    struct fi_mr_attr attr = {
        .mr_iov = &(struct iovec){memory, sizeof memory}, .iov_count = 1, .access = FI_REMOTE_READ};
    set_key(&attr.auth_key, &attr.auth_key_size, 1, 3);
    EQUAL(fi_mr_regattr(a.domain, &attr, 0, &mr), -FI_EINVAL);
    set_key(&attr.auth_key, &attr.auth_key_size, 7, 3);
    OK(fi_mr_regattr(a.domain, &attr, 0, &mr));
}

TEST(an_auth_key_that_is_no_job_is_refused) {
    struct fi_info *info, *at_odds = hints_for_job(7, 3);
    set_key(&at_odds->ep_attr->auth_key, &at_odds->ep_attr->auth_key_size, 1, 3);
    struct fi_info *bad[] = {hints_for_job(7, 2), hints_for_job(7, 8), hints_for_job(1 << 24, 4),
                             at_odds};
    for (size_t i = 0; i < COUNT(bad); i++)
        EQUAL(fi_getinfo(API, NULL, NULL, 0, bad[i], &info), -FI_ENODATA);
}
