/* The kernel reads and fills a buffer that other racers are changing. */
#pragma once
#include "race.h"

enum { BUFFER_PAGES = 2, SIZE = 1500, LINE = 40 };

/* It straddles two pages, and only ever holds the letters a to d. */
static volatile char *buffer;
static atomic_int *finished;

static inline void place_buffer(char *pages)
{
    finished = (atomic_int *)pages;
    buffer = memset(pages + PAGE - LINE / 2, 'a', SIZE);
}

static inline uint64_t fold_letters(uint64_t seen, const volatile char *letters)
{
    for (int i = 0; i < SIZE; i++) {
        char letter = letters[i];
        CHECK(letter >= 'a' && letter <= 'd');
        seen = fold(seen, letter);
    }
    return seen;
}

static inline uint64_t pass_through_kernel(void)
{
    int file = scratch_file(), channel[2];
    char *shared = (char *)buffer, copy[SIZE];
    uint64_t seen = 0;
    CHECK(pipe(channel) == 0);
    for (int round = 0; round < 30; round++) {
        CHECK(write(channel[1], shared, SIZE) == SIZE && read(channel[0], copy, SIZE) == SIZE);
        seen = fold_letters(seen, copy);
        CHECK(pwrite(file, shared, SIZE, 0) == SIZE && pread(file, copy, SIZE, 0) == SIZE);
        seen = fold_letters(seen, copy);
        CHECK(lseek(file, 0, SEEK_SET) == 0 && read(file, shared, SIZE) == SIZE);
        seen = fold_letters(seen, buffer);
        struct iovec halves[] = {{shared + LINE, SIZE - LINE}, {shared, LINE}};
        CHECK(write(channel[1], memset(copy, 'a', SIZE), SIZE) == SIZE);
        CHECK(readv(channel[0], halves, 2) == SIZE);
        struct iovec line[] = {{shared, LINE}, {"\n", 1}};
        CHECK(writev(STDOUT_FILENO, line, 2) == LINE + 1);
    }
    CHECK(write(STDOUT_FILENO, shared, LINE) == LINE);
    *finished = true;
    return seen;
}

static inline uint64_t use_buffer(int id)
{
    if (id == 0)
        return pass_through_kernel();
    uint64_t seen = 0;
    for (int lap = 0; lap < 1000 && !*finished; lap++) {
        for (int i = id; i < SIZE; i += 3)
            buffer[i] = 'a' + (id + lap) % 4;
        seen = fold_letters(seen, buffer);
    }
    return seen;
}
