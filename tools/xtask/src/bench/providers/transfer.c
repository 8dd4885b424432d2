/* What fi_pingpong does not measure, on any libfabric provider: percentiles and the message rate.
 *
 *   transfer latency|rate PROVIDER DOMAIN BYTES COUNT OWN_FILE PEER_FILE first|second
 *
 * The two ends swap addresses through the files. The first prints its figures as JSON.
 */
#include <rdma/fabric.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

/* Sends in flight in a stream, and receives posted for it. */
enum { WINDOW = 256, WARM_UP = 50, BATCH = 64 };

static struct fid_ep *endpoint;
static struct fid_cq *queue;
static fi_addr_t peer;
static size_t message_bytes;
static char *sent_bytes, *received_bytes;
static long sends_posted, sends_done, receives_posted, receives_done;

#define CHECK(call) check((call), #call)

static void check(long result, const char *call)
{
	if (result < 0) {
		fprintf(stderr, "%s: %s\n", call, fi_strerror(-result));
		exit(1);
	}
}

static double now_us(void)
{
	struct timespec time;
	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * 1e6 + time.tv_nsec / 1e3;
}

static void poll_queue(void)
{
	struct fi_cq_msg_entry entries[BATCH];
	long count = fi_cq_read(queue, entries, BATCH);
	if (count == -FI_EAVAIL) {
		struct fi_cq_err_entry failure = { 0 };
		CHECK(fi_cq_readerr(queue, &failure, 0));
		check(-failure.err, "an operation");
	}
	if (count != -FI_EAGAIN)
		check(count, "fi_cq_read");
	for (long i = 0; i < count; i++)
		++*(long *)entries[i].op_context;
}

#define POST(call)                                       \
	do {                                             \
		long result;                             \
		while ((result = (call)) == -FI_EAGAIN)  \
			poll_queue();                    \
		check(result, #call);                    \
	} while (0)

static void post_receive(void)
{
	char *buffer = received_bytes + receives_posted++ % WINDOW * message_bytes;
	POST(fi_recv(endpoint, buffer, message_bytes, NULL, FI_ADDR_UNSPEC, &receives_done));
}

static void post_send(void)
{
	POST(fi_send(endpoint, sent_bytes, message_bytes, NULL, peer, &sends_done));
	sends_posted++;
}

static void inject(void)
{
	POST(fi_inject(endpoint, sent_bytes, message_bytes, peer));
}

/* Takes `count` more messages, and keeps the receive window full. */
static void receive(long count)
{
	static long wanted;
	for (wanted += count; receives_done < wanted; poll_queue())
		while (receives_posted - receives_done < WINDOW)
			post_receive();
}

static void open_endpoint(const char *provider, const char *domain_name, struct fid_av **addresses)
{
	struct fi_info *hints = fi_allocinfo(), *info;
	struct fi_cq_attr queue_attributes = { .format = FI_CQ_FORMAT_MSG, .size = 4 * WINDOW };
	struct fi_av_attr table_attributes = { .type = FI_AV_TABLE };
	struct fid_fabric *fabric;
	struct fid_domain *domain;

	hints->caps = FI_MSG;
	hints->addr_format = FI_FORMAT_UNSPEC;
	hints->ep_attr->type = FI_EP_RDM;
	hints->domain_attr->threading = FI_THREAD_DOMAIN;
	hints->domain_attr->name = strdup(domain_name);
	hints->fabric_attr->prov_name = strdup(provider);
	CHECK(fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &info));
	CHECK(fi_fabric(info->fabric_attr, &fabric, NULL));
	CHECK(fi_domain(fabric, info, &domain, NULL));
	CHECK(fi_cq_open(domain, &queue_attributes, &queue, NULL));
	CHECK(fi_av_open(domain, &table_attributes, addresses, NULL));
	CHECK(fi_endpoint(domain, info, &endpoint, NULL));
	CHECK(fi_ep_bind(endpoint, &queue->fid, FI_TRANSMIT | FI_RECV));
	CHECK(fi_ep_bind(endpoint, &(*addresses)->fid, 0));
	CHECK(fi_enable(endpoint));
}

static void meet(struct fid_av *addresses, const char *own_path, const char *peer_path)
{
	char address[256] = { 0 };
	size_t length = sizeof address;
	CHECK(fi_getname(&endpoint->fid, address, &length));
	FILE *file = fopen(own_path, "w");
	if (!file || fwrite(address, sizeof address, 1, file) != 1 || fclose(file))
		check(-FI_EIO, own_path);
	for (size_t count = 0; count == 0; usleep(1000))
		if ((file = fopen(peer_path, "r"))) {
			count = fread(address, sizeof address, 1, file);
			fclose(file);
		}
	if (fi_av_insert(addresses, address, 1, &peer, 0, NULL) != 1)
		check(-FI_EINVAL, "fi_av_insert");
}

static int ascending(const void *left, const void *right)
{
	double a = *(const double *)left, b = *(const double *)right;
	return (a > b) - (a < b);
}

/* As in fi_pingpong, a transfer is half a round trip. */
static void ping(long count)
{
	double *times = calloc(count, sizeof *times), start = now_us(), last = start;
	for (long i = 0; i < count; i++) {
		inject();
		receive(1);
		double now = now_us();
		times[i] = (now - last) / 2;
		last = now;
	}
	qsort(times, count, sizeof *times, ascending);
	printf("{\"mean_us\": %f, \"median_us\": %f, \"p99_us\": %f}\n", (last - start) / 2 / count,
	       times[count / 2], times[count * 99 / 100]);
}

/* The clock stops when the receiver says that it has them all. */
static void stream(long count)
{
	double start = now_us();
	for (long i = 0; i < count; i++) {
		while (sends_posted - sends_done == WINDOW)
			poll_queue();
		post_send();
	}
	receive(1);
	printf("{\"mean_us\": %f}\n", (now_us() - start) / count);
}

int main(int count_of_arguments, char **arguments)
{
	if (count_of_arguments != 9)
		check(-FI_EINVAL, "the command line");
	int is_rate = !strcmp(arguments[1], "rate"), is_first = !strcmp(arguments[8], "first");
	long count = atol(arguments[5]);
	struct fid_av *addresses;

	message_bytes = atol(arguments[4]);
	sent_bytes = memset(malloc(message_bytes), 1, message_bytes);
	received_bytes = calloc(WINDOW, message_bytes);
	open_endpoint(arguments[2], arguments[3], &addresses);
	meet(addresses, arguments[6], arguments[7]);

	if (is_first) {
		for (int i = 0; i < WARM_UP; i++) {
			inject();
			receive(1);
		}
		(is_rate ? stream : ping)(count);
		return 0;
	}
	for (long i = 0; i < WARM_UP + (is_rate ? 1 : count); i++) {
		receive(is_rate && i == WARM_UP ? count : 1);
		inject();
	}
	/* The last answer may need to be sent again, so this end goes on until it is killed. */
	for (;;)
		poll_queue();
}
