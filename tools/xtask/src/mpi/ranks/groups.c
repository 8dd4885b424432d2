/* Collective and one-sided calls. */
#include "ranks.h"

void collectives(void) {
    for (int count = 1; count <= 100000; count *= 46) {
        int *mine = numbers(count, rank), *all = malloc(ranks * count * sizeof *all);
        for (int root = 0; root < ranks; root++) {
            memcpy(all, mine, count * sizeof *all);
            MPI_Bcast(all, count, MPI_INT, root, WORLD);
            CHECK(are_numbers(all, count, root));
        }
        MPI_Allreduce(mine, all, count, MPI_INT, MPI_MAX, WORLD);
        CHECK(are_numbers(all, count, ranks - 1));
        MPI_Allgather(mine, count, MPI_INT, all, count, MPI_INT, WORLD);
        for (int peer = 0; peer < ranks; peer++)
            CHECK(are_numbers(all + peer * count, count, peer));

        /* Each rank's own numbers come back to it from everyone. */
        int *returned = malloc(ranks * count * sizeof *returned);
        MPI_Request request;
        MPI_Ialltoall(all, count, MPI_INT, returned, count, MPI_INT, WORLD, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        for (int peer = 0; peer < ranks; peer++)
            CHECK(are_numbers(returned + peer * count, count, rank));
    }

    MPI_Comm alike;
    MPI_Comm_split(WORLD, rank % 2, rank, &alike);
    for (int round = 0, least; round < 100; round++) {
        MPI_Allreduce(&(int){rank + round}, &least, 1, MPI_INT, MPI_MIN, alike);
        CHECK(least == rank % 2 + round);
    }
    MPI_Comm_free(&alike);
}

static void put_and_get(void) {
    enum { LONG = 200000 };
    int *memory = calloc(LONG + 1, sizeof *memory), *back = malloc(LONG * sizeof *back);
    MPI_Win window;
    MPI_Win_create(memory, (LONG + 1) * sizeof *memory, sizeof *memory, MPI_INFO_NULL, WORLD,
                   &window);
    for (int count = 2; count <= LONG; count *= 10) {
        MPI_Win_fence(0, window);
        MPI_Put(numbers(count, rank + count), count, MPI_INT, right, 1, count, MPI_INT, window);
        MPI_Win_fence(0, window);
        CHECK(memory[0] == 0 && are_numbers(memory + 1, count, left + count));
        MPI_Get(back, count, MPI_INT, right, 1, count, MPI_INT, window);
        MPI_Win_fence(0, window);
        CHECK(are_numbers(back, count, rank + count));
    }
    MPI_Win_free(&window);
}

static void update_under_locks(void) {
    enum { TICKETS, SUM, WINNER, GUARDED, CELLS, ROUNDS = 20 };
    long *cells = calloc(CELLS, sizeof *cells), one = 1, zero = 0, me = rank + 1, old, drawn = 0;
    MPI_Win window;
    MPI_Win_create(cells, CELLS * sizeof *cells, sizeof *cells, MPI_INFO_NULL, WORLD, &window);
    MPI_Win_lock_all(0, window);
    for (int round = 0; round < ROUNDS; round++) {
        MPI_Fetch_and_op(&one, &old, MPI_LONG, 0, TICKETS, MPI_SUM, window);
        MPI_Accumulate(&me, 1, MPI_LONG, 0, SUM, 1, MPI_LONG, MPI_SUM, window);
        MPI_Win_flush(0, window);
        drawn += old;
    }
    MPI_Compare_and_swap(&me, &zero, &old, MPI_LONG, 0, WINNER, window);
    MPI_Win_unlock_all(window);
    long mine[] = {drawn, old == 0}, totals[2], tickets = ROUNDS * ranks;
    MPI_Allreduce(mine, totals, 2, MPI_LONG, MPI_SUM, WORLD);
    CHECK(totals[0] == tickets * (tickets - 1) / 2 && totals[1] == 1);

    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window);
    MPI_Get(&old, 1, MPI_LONG, 0, GUARDED, 1, MPI_LONG, window);
    MPI_Win_flush(0, window);
    old++;
    MPI_Put(&old, 1, MPI_LONG, 0, GUARDED, 1, MPI_LONG, window);
    MPI_Win_unlock(0, window);
    MPI_Win_free(&window);
    CHECK(rank != 0 || (cells[SUM] == tickets * (ranks + 1) / 2 && cells[GUARDED] == ranks));
}

/* MPICH first tries to register the whole address space for this. */
void dynamic_window(void) {
    enum { LEN = 5000 };
    int *memory = calloc(LEN, sizeof *memory);
    MPI_Aint mine, theirs;
    MPI_Win window;
    MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &window);
    MPI_Win_attach(window, memory, LEN * sizeof *memory);
    MPI_Get_address(memory, &mine);
    MPI_Sendrecv(&mine, 1, MPI_AINT, left, 0, &theirs, 1, MPI_AINT, right, 0, WORLD,
                 MPI_STATUS_IGNORE);
    MPI_Win_fence(0, window);
    MPI_Put(numbers(LEN, rank), LEN, MPI_INT, right, theirs, LEN, MPI_INT, window);
    MPI_Win_fence(0, window);
    CHECK(are_numbers(memory, LEN, left));
    MPI_Win_detach(window, memory);
    MPI_Win_free(&window);
}

void one_sided(void) {
    put_and_get();
    update_under_locks();
}
