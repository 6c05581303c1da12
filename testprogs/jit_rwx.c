/* A small JIT rewrites one function in an RWX page again and again, with no system call between. */
#define _GNU_SOURCE
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>

#include "check.h"

enum { ROUNDS = 300 };

static uint8_t *emit(uint8_t *at, uint8_t opcode, uint32_t operand)
{
    *at = opcode;
    memcpy(at + 1, &operand, 4);
    return at + 5;
}

int main(void)
{
    enum { MOV = 0xb8, ADD = 0x05, XOR = 0x35, RET = 0xc3 };
    uint8_t *code = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC,
                         MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    uint64_t seed, digest = 0;
    CHECK(code != MAP_FAILED && getrandom(&seed, sizeof seed, 0) == sizeof seed);
    for (int round = 0; round < ROUNDS; round++) {
        uint32_t expected = round;
        uint8_t *at = emit(code, MOV, expected);
        for (int left = 1 + (seed >> 60); left > 0; left--) {
            seed = seed * 6364136223846793005u + 1;
            uint32_t operand = seed >> 24;
            bool add = seed >> 63;
            at = emit(at, add ? ADD : XOR, operand);
            expected = add ? expected + operand : expected ^ operand;
        }
        *at++ = RET;
        __builtin___clear_cache((char *)code, (char *)at);
        for (int call = 0; call < 20; call++)
            CHECK(((uint32_t (*)(void))code)() == expected);
        digest = digest * 31 + expected;
    }
    printf("digest %016lx\n", digest);
    return 0;
}
