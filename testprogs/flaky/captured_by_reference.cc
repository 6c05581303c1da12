/* Late thread start: a thread's first act is to copy a request that it captured by reference, and
 * its creator reuses that variable for the next request. Fails with exit status 1. */
#include <thread>

#include "work.h"

struct Request {
    int page;
    int steps;
};

static int render(Request request)
{
    work(request.page, request.steps);
    return request.page;
}

int main()
{
    Request request{1, 1500};
    int cover = 0;
#ifdef FIXED
    std::thread background([&cover, request] {
#else
    std::thread background([&cover, &request] {
#endif
        cover = render(request);
    });
    int contents = render({2, 8000});
    request = {3, 500};
    int index = render(request);
    background.join();
    CHECK(cover == 1 && contents == 2 && index == 3);
}
