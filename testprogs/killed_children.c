/* SIGKILL ends children at arbitrary points: just born, computing, making calls and blocked. */
#include "support.h"

int main(void)
{
    for (int round = 0; round < 12; round++) {
        pid_t child = checked_fork();
        if (child == 0) {
            if (round % 2)
                start_thread(sleep_forever, NULL);
            while (round % 3 == 0)
                entropy();
            (round % 3 == 1 ? spin_forever : sleep_forever)(NULL);
        }
        if (round >= 3)
            usleep(entropy() % 4000);
        CHECK(kill(child, SIGKILL) == 0 && reap(child) == W_EXITCODE(0, SIGKILL));
        SAY("killed %d", child);
    }
    return 0;
}
