/* Races through vector and string instructions, for private and for shared memory. */
#pragma once
#include "race.h"
#include <immintrin.h>

enum { ARENA_PAGES = 4, ARENA = ARENA_PAGES * PAGE };

/* Racers store only the bytes 1 to RACERS, so every byte that they load is at most RACERS. */
static unsigned char *arena;

static inline uint64_t fold_checked(uint64_t seen, const void *bytes, size_t size)
{
    for (size_t i = 0; i < size; i++)
        CHECK(((const unsigned char *)bytes)[i] <= RACERS);
    return fold(seen, digest(bytes, size));
}

/* Every vector lies near a page boundary, and most cross it. */
__attribute__((target("avx2"))) static inline uint64_t use_vectors(int id)
{
    enum { LANES = PAGE / 4 };
    const __m256i mine = _mm256_set1_epi8(id + 1);
    const __m256i mask = _mm256_setr_epi32(-1, 0, 0, -1, 0, -(id & 1), 0, -1);
    const __m256i lanes = _mm256_setr_epi32(0, -1, LANES, 2 * LANES, 1, -LANES + 8, 2, LANES - 1);
    uint64_t seen = 0;
    for (int step = 0; step < 3000; step++) {
        int *at = (int *)(arena + PAGE - step % 32);
        __m256i loaded[4];
        _mm256_storeu_si256((__m256i *)at, mine);
        _mm256_maskstore_epi32(at + LANES, mask, mine);
        _mm_maskmoveu_si128(_mm256_castsi256_si128(mine), _mm256_castsi256_si128(mask),
                            (char *)(at + 2 * LANES));
        _mm_sfence();
        __asm__ volatile("" ::: "memory");
        loaded[0] = _mm256_loadu_si256((__m256i *)at);
        loaded[1] = _mm256_maskload_epi32(at + LANES, mask);
        loaded[2] = _mm256_i32gather_epi32(at, lanes, 4);
        loaded[3] = _mm256_mask_i32gather_epi32(mine, at, lanes, mask, 4);
        seen = fold_checked(seen, loaded, sizeof loaded);
    }
    return seen;
}

/* Runs a string instruction, and gives the count that it left. */
#define REPEAT(text, to, from, count, value) ({ \
    const void *di = (to), *si = (from); \
    size_t left = (count); \
    __asm__ volatile(text : "+D"(di), "+S"(si), "+c"(left) : "a"(value) : "memory", "cc"); \
    left; \
})

static inline uint64_t use_strings(int id)
{
    enum { SIZE = PAGE + 512 };
    const uint64_t mine = 0x0101010101010101u * (id + 1);
    unsigned char copy[SIZE];
    uint64_t seen = 0;
    for (int step = 0; step < 60; step++) {
        unsigned char *low = arena + (step * 67 + id) % PAGE, *high = low + 2 * PAGE - 600;
        CHECK(REPEAT("rep stosb", low, NULL, SIZE, mine) == 0);
        seen = fold(seen, REPEAT("repe scasb", low, NULL, SIZE, mine));
        CHECK(REPEAT("rep movsq", high, low, SIZE / 8, 0) == 0);
        seen = fold(seen, REPEAT("repe cmpsb", high, low, SIZE, 0));
        CHECK(REPEAT("std; rep stosl; cld", high + SIZE, NULL, SIZE / 4, mine) == 0);
        CHECK(REPEAT("std; rep movsw; cld", low + SIZE, high + SIZE, SIZE / 2, 0) == 0);
        CHECK(REPEAT("rep movsb", low + 1, low, 300, 0) == 0);
        seen = fold(seen, REPEAT("repne scasb", high, NULL, SIZE, mine));
        CHECK(REPEAT("rep movsb", copy, low, SIZE, 0) == 0);
        seen = fold_checked(seen, copy, SIZE);
    }
    return seen;
}
