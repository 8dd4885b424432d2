/* Point-to-point calls and probes. */
#include "ranks.h"

#include <unistd.h>

/* In numbers. They straddle the limits of injecting and of eager sending. */
static const int SIZES[] = {0, 1, 1024, 1025, 4096, 4097, 70000, 1 << 19};
enum { LARGEST = 1 << 19 };

static int count_of(MPI_Status *status) {
    int count;
    MPI_Get_count(status, MPI_INT, &count);
    return count;
}

/* Sends every size to the right, tagged with its place. */
static void start_every_size(MPI_Request *sends) {
    for (int i = 0; i < COUNT(SIZES); i++)
        MPI_Isend(numbers(SIZES[i], rank + i), SIZES[i], MPI_INT, right, i, WORLD, &sends[i]);
}

static void finish_every_size(MPI_Request *sends) {
    for (int i = 0; i < COUNT(SIZES); i++)
        MPI_Wait(&sends[i], MPI_STATUS_IGNORE);
    MPI_Barrier(WORLD);
}

void point_to_point(void) {
    int *into = malloc(LARGEST * sizeof *into);
    MPI_Request sends[COUNT(SIZES)], request;
    MPI_Status status;

    /* Wildcards take them in the order sent, and exact tags in any. */
    for (int is_wild = 0; is_wild < 2; is_wild++) {
        start_every_size(sends);
        for (int step = 0; step < COUNT(SIZES); step++) {
            int i = is_wild ? step : COUNT(SIZES) - 1 - step;
            MPI_Recv(into, LARGEST, MPI_INT, is_wild ? MPI_ANY_SOURCE : left,
                     is_wild ? MPI_ANY_TAG : i, WORLD, &status);
            CHECK(status.MPI_SOURCE == left && status.MPI_TAG == i);
            CHECK(count_of(&status) == SIZES[i] && are_numbers(into, SIZES[i], left + i));
        }
        finish_every_size(sends);
    }

    for (int i = 0; i < COUNT(SIZES); i++) {
        MPI_Irecv(into, LARGEST, MPI_INT, left, 0, WORLD, &request);
        MPI_Ssend(numbers(SIZES[i], rank), SIZES[i], MPI_INT, right, 0, WORLD);
        MPI_Wait(&request, &status);
        CHECK(count_of(&status) == SIZES[i] && are_numbers(into, SIZES[i], left));
    }

    /* Enough short messages that some are lost and overtaken. */
    for (int i = 0; i < 1000; i++)
        MPI_Send(&i, 1, MPI_INT, right, 1, WORLD);
    for (int i = 0; i < 1000; i++) {
        MPI_Recv(into, 1, MPI_INT, left, 1, WORLD, &status);
        CHECK(*into == i);
    }

    MPI_Datatype every_other;
    MPI_Type_vector(20000, 1, 2, MPI_INT, &every_other);
    MPI_Type_commit(&every_other);
    int *theirs = numbers(40000, left);
    MPI_Sendrecv(numbers(40000, rank), 1, every_other, right, 2, into, 20000, MPI_INT, left, 2,
                 WORLD, &status);
    for (int i = 0; i < 20000; i++)
        CHECK(into[i] == theirs[2 * i]);
    MPI_Type_free(&every_other);

    int was_cancelled;
    MPI_Irecv(into, 1, MPI_INT, left, 3, WORLD, &request);
    MPI_Cancel(&request);
    MPI_Wait(&request, &status);
    MPI_Test_cancelled(&status, &was_cancelled);
    CHECK(was_cancelled);
}

void probes(void) {
    int *into = malloc(LARGEST * sizeof *into), is_there;
    MPI_Request sends[COUNT(SIZES)];
    MPI_Message claimed[COUNT(SIZES)];
    MPI_Status status;

    start_every_size(sends);
    for (int i = 0; i < COUNT(SIZES); i++) {
        MPI_Probe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &status);
        CHECK(status.MPI_SOURCE == left && status.MPI_TAG == i && count_of(&status) == SIZES[i]);
        MPI_Mprobe(left, i, WORLD, &claimed[i], &status);
        CHECK(count_of(&status) == SIZES[i]);
        MPI_Iprobe(left, i, WORLD, &is_there, &status);
        CHECK(!is_there);
    }
    for (int i = COUNT(SIZES) - 1; i >= 0; i--) {
        MPI_Mrecv(into, SIZES[i], MPI_INT, &claimed[i], &status);
        CHECK(are_numbers(into, SIZES[i], left + i));
    }
    finish_every_size(sends);
}

/* Every rank sends to rank 0 as fast as it can, and rank 0 starts late. */
void flood(void) {
    enum { MESSAGES = 1500, LONG = 10000 };
    int *values = numbers(LONG, 0), *next = calloc(ranks, sizeof *next);
    MPI_Status status;
    if (rank != 0) {
        for (int i = 0; i < MESSAGES; i++)
            MPI_Send(values, i % 100 == 99 ? LONG : i % 700, MPI_INT, 0, i, WORLD);
        return;
    }
    usleep(200000);
    for (int received = 0; received < (ranks - 1) * MESSAGES; received++) {
        memset(values, 0, LONG * sizeof *values);
        MPI_Recv(values, LONG, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &status);
        CHECK(status.MPI_TAG == next[status.MPI_SOURCE]++);
        CHECK(are_numbers(values, count_of(&status), 0));
    }
}

/* Rank 0 makes no call for three times its peers' deadline, while they send to it. */
void long_computation(void) {
    const char *deadline_ms = getenv("FI_UENIC_PEER_TIMEOUT_MS");
    CHECK(deadline_ms != NULL);
    MPI_Barrier(WORLD);
    if (rank == 0)
        usleep(3 * 1000 * atoi(deadline_ms));
    /* More short messages than it has buffers for, and then a long one. */
    enum { SHORT_ONES = 1000 };
    int *values = numbers(LARGEST, rank);
    for (int peer = 1; peer < ranks; peer++)
        for (int i = 0; i <= SHORT_ONES; i++) {
            int count = i < SHORT_ONES ? 8 : LARGEST;
            if (rank == peer)
                MPI_Send(values, count, MPI_INT, 0, i, WORLD);
            if (rank == 0) {
                MPI_Recv(values, count, MPI_INT, peer, i, WORLD, MPI_STATUS_IGNORE);
                CHECK(are_numbers(values, count, peer));
            }
        }
}
