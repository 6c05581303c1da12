/* Makes the call that its argument names, and prints the address of the last byte that it writes.
 * With another argument there is a second thread. */
#include "../support.h"
#include <sys/utsname.h>

int main(int count, char **arguments)
{
    if (count > 2)
        start_thread(sleep_forever, NULL);
    struct utsname names;
    struct pollfd unused = {-1, 0, -1};
    memset(&names, 0xff, sizeof names);
    bool polls = strcmp(arguments[1], "poll") == 0;
    CHECK((polls ? poll(&unused, 1, 0) : uname(&names)) == 0);
    SAY("%p", (polls ? (char *)(&unused + 1) : (char *)(&names + 1)) - 1);
    return 0;
}
