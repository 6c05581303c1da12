/* Assertions for the test programs. A failed one names its line and ends the process. */
#pragma once
#include <err.h>
#include <errno.h>

#define CHECK(c) \
    do { if (!(c)) errx(1, "line %d: %s (errno %d)", __LINE__, #c, errno); } while (0)

#define CHECK_FAILS(call, error) CHECK((long)(call) == -1 && errno == (error))
