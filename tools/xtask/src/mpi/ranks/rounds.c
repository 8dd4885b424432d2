/* Traffic without a pause, for as long as something is being done to the cards. */
#include "ranks.h"

#include <unistd.h>

/* In numbers: injected, eager, and announced. */
static const int SIZES[] = {1, 3000, 20000};
enum { LARGEST = 20000 };

/* One tag for all, so that a message that is lost, repeated or overtaken meets the wrong receive. */
static void pass_round_the_ring(int round) {
    static int into[COUNT(SIZES)][LARGEST];
    int *from[COUNT(SIZES)];
    MPI_Request requests[2 * COUNT(SIZES)];
    for (int i = 0; i < COUNT(SIZES); i++) {
        from[i] = numbers(SIZES[i], round + rank + i);
        MPI_Isend(from[i], SIZES[i], MPI_INT, right, 0, WORLD, &requests[2 * i]);
        MPI_Irecv(into[i], SIZES[i], MPI_INT, left, 0, WORLD, &requests[2 * i + 1]);
    }
    MPI_Waitall(COUNT(requests), requests, MPI_STATUSES_IGNORE);
    for (int i = 0; i < COUNT(SIZES); i++) {
        CHECK(are_numbers(into[i], SIZES[i], round + left + i));
        free(from[i]);
    }
}

/* Goes on until there is a file named `stop`. */
void rounds(void) {
    long total = 0;
    int round = 0, is_over = 0, has_more;
    while (!is_over) {
        pass_round_the_ring(++round);
        long share = (long)round * (rank + 1), sum;
        MPI_Allreduce(&share, &sum, 1, MPI_LONG, MPI_SUM, WORLD);
        total += sum;
        if (rank == 0) {
            printf("round %d done\n", round);
            fflush(stdout);
            is_over = access("stop", F_OK) == 0;
        }
        MPI_Bcast(&is_over, 1, MPI_INT, 0, WORLD);
    }
    MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &has_more, MPI_STATUS_IGNORE);
    CHECK(!has_more);
    if (rank == 0)
        printf("the answer is %ld\n", total);
}
