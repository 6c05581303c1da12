/* Unchecked lookup: a setting that is absent gives null, which is parsed much later. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct setting { const char *key, *value; };
struct server { const char *host, *port; };

static struct setting settings[] = {{"host", "localhost"}, {"workers", "4"}, {"port", "8080"}};

__attribute__((noinline)) static const char *look_up(const char *key)
{
    for (size_t i = 0; i < sizeof settings / sizeof *settings; i++)
        if (strcmp(settings[i].key, key) == 0)
            return settings[i].value;
    return NULL;
}

__attribute__((noinline)) static struct server *configure(void)
{
    struct server *server = malloc(sizeof *server);
    server->host = look_up("host");
    server->port = look_up("Port"); /* FAULT */
    return server;
}

int main(void)
{
    struct server *server = configure();
    printf("starting on %s\n", server->host);
    printf("port %ld\n", strtol(server->port, NULL, 10));
    free(server);
    return 0;
}
