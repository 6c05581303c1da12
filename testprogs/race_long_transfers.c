/* Long reads and writes of a file use a buffer that other threads change meanwhile. */
#include "race.h"

enum { PAGES = 6, SIZE = PAGES * PAGE, STRIDE = 509, ROUNDS = 40 };

/* It only ever holds the letters a to d. */
static volatile char buffer[SIZE];
static atomic_int finished;

static uint64_t fold_letters(uint64_t seen)
{
    for (int i = 0; i < SIZE; i += STRIDE) {
        char letter = buffer[i];
        CHECK(letter >= 'a' && letter <= 'd');
        seen = fold(seen, letter);
    }
    return seen;
}

static uint64_t transfer(void)
{
    int file = scratch_file();
    uint64_t seen = 0;
    for (int round = 0; round < ROUNDS; round++) {
        CHECK(pwrite(file, (char *)buffer, SIZE, 0) == SIZE);
        seen = fold_letters(seen);
        CHECK(lseek(file, 0, SEEK_SET) == 0 && read(file, (char *)buffer, SIZE) == SIZE);
        seen = fold_letters(seen);
    }
    CHECK(read(file, (char *)buffer, SIZE) == 0);
    CHECK_FAILS(pread(file, (char *)-PAGE, SIZE, 0), EFAULT);
    finished++;
    return seen;
}

static uint64_t use_buffer(int id)
{
    if (id != 0)
        return transfer();
    uint64_t seen = 0;
    for (int lap = 0; lap < 20000 && finished < RACERS - 1; lap++) {
        for (int i = 0; i < SIZE; i += STRIDE)
            buffer[i] = 'a' + lap % 4;
        seen = fold_letters(seen);
    }
    return seen;
}

int main(void)
{
    memset((char *)buffer, 'a', SIZE);
    race_threads("transfers", use_buffer);
    return 0;
}
