#include "ranks.h"

#include <unistd.h>

int rank, ranks, left, right;

/* Says that every rank is there, and waits for a file named `go`. */
static void await_go(void) {
    MPI_Barrier(WORLD);
    if (rank == 0)
        printf("all ranks wait\n");
    fflush(stdout);
    while (access("go", F_OK) != 0)
        usleep(10000);
}

static const struct {
    const char *name;
    void (*run)(void);
} PARTS[] = {
    {"point-to-point", point_to_point},
    {"probes", probes},
    {"collectives", collectives},
    {"one-sided", one_sided},
    {"dynamic-window", dynamic_window},
    {"await-go", await_go},
    {"rounds", rounds},
    {"flood", flood},
    {"long-computation", long_computation},
};

void check(bool holds, const char *file, int line, const char *what) {
    if (!holds) {
        fprintf(stderr, "rank %d: %s:%d: %s does not hold\n", rank, file, line, what);
        MPI_Abort(WORLD, 1);
    }
}

int *numbers(int count, int seed) {
    int *values = malloc((count + 1) * sizeof *values);
    for (int i = 0; i < count; i++)
        values[i] = 3 * i + 1009 * seed + 1;
    return values;
}

bool are_numbers(const int *values, int count, int seed) {
    int *wanted = numbers(count, seed);
    bool are_equal = memcmp(values, wanted, count * sizeof *values) == 0;
    free(wanted);
    return are_equal;
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &ranks);
    left = (rank + ranks - 1) % ranks;
    right = (rank + 1) % ranks;
    for (int argument = 1; argument < argc; argument++) {
        int part = 0;
        while (strcmp(PARTS[part].name, argv[argument]) != 0)
            CHECK(++part < COUNT(PARTS));
        PARTS[part].run();
        MPI_Barrier(WORLD);
        if (rank == 0)
            printf("%s passed on %d ranks\n", argv[argument], ranks);
    }
    return MPI_Finalize();
}
