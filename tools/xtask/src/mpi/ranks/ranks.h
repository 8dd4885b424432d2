/* An MPI program in parts. Its arguments name the parts to run; each checks what it gets. */
#pragma once

#include <mpi.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define WORLD MPI_COMM_WORLD
#define COUNT(array) (int)(sizeof(array) / sizeof *(array))
#define CHECK(condition) check(condition, __FILE__, __LINE__, #condition)

extern int rank, ranks;
/* The neighbours in a ring. */
extern int left, right;

void check(bool holds, const char *file, int line, const char *what);
/* Numbers that differ with their place and the seed. */
int *numbers(int count, int seed);
bool are_numbers(const int *values, int count, int seed);

void point_to_point(void);
void probes(void);
void collectives(void);
void one_sided(void);
void dynamic_window(void);
void rounds(void);
void flood(void);
void long_computation(void);
