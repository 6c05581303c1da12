/* No races: threads share nothing but the C library, and the memory that it hands out again. */
#include "crew.h"
#include <dirent.h>
#include <dlfcn.h>
#include <iconv.h>
#include <locale.h>
#include <netdb.h>
#include <pwd.h>
#include <regex.h>
#include <spawn.h>
#include <stdatomic.h>
#include <wchar.h>

static FILE *sink;
static regex_t pattern;
static _Alignas(64) char texts[CREW][5];

static int compare(const void *first, const void *second)
{
    return *(const char *)first - *(const char *)second;
}

static void at_exit(void) {}

static void use_streams(void)
{
    static long guarded;
    char line[200], *text;
    size_t size;
    fprintf(sink, "%d %s %f %ls\n", rand(), strerror(ENOENT), strtod("1.5", NULL), L"wide");
    flockfile(sink);
    putc_unlocked(guarded++, sink);
    funlockfile(sink);
    fflush(NULL);
    FILE *own = fopen("/etc/passwd", "r"), *memory = open_memstream(&text, &size);
    CHECK(fputs(fgets(line, sizeof line, own), memory) >= 0);
    fclose(own);
    fclose(memory);
    free(text);
    puts("line");
}

static void *use_library(void *argument)
{
    char buffer[1024], *own = texts[(intptr_t)argument];
    struct passwd user, *found;
    struct addrinfo *addresses, hints = {.ai_flags = AI_NUMERICHOST};
    struct tm parts;
    pid_t child;
    for (int i = 0; i < 2; i++) {
        use_streams();
        /* String functions read whole vectors, and so the neighbours' bytes too. */
        snprintf(own, sizeof *texts, "%d", 321 + i);
        USE(own);
        qsort(own, strlen(own), 1, compare);
        USE(strchr(own, '3') + strcmp(own, "12") + memcmp(own, buffer, i + 2) + strspn(own, "12"));
        USE(strstr(own, "23") + strcasecmp(own, "x") + strnlen(own, 5) + atoi(strcpy(buffer, own)));
        fprintf(sink, "%s\n", own);
        free(strdup(own));
        strftime(buffer, sizeof buffer, "%c", localtime_r(&(time_t){time(NULL)}, &parts));
        getpwuid_r(getuid(), &user, buffer, sizeof buffer, &found);
        if (getaddrinfo("127.0.0.1", "80", &hints, &addresses) == 0)
            freeaddrinfo(addresses);
        CHECK(regexec(&pattern, own, 0, NULL, 0) == 0);
        iconv_close(iconv_open("UTF-16", "UTF-8"));
        locale_t locale = newlocale(LC_ALL_MASK, "C.UTF-8", 0);
        if (locale)
            freelocale(locale);
        closedir(opendir("/"));
        atexit(at_exit);
        void *library = dlopen("libm.so.6", RTLD_LAZY);
        if (library) {
            USE((long)((double (*)(double))dlsym(library, "cos"))(i));
            dlclose(library);
        }
        sched_yield();
    }
    CHECK(posix_spawnp(&child, "true", NULL, NULL, (char *[]){"true", NULL}, environ) == 0);
    reap(child);
    return NULL;
}

static void *use_memory(void *argument)
{
    for (int i = 0; i < ROUNDS; i++) {
        size_t size = i % 10 == 9 ? 300000 : 24 + i * 97;
        void *aligned;
        char *block = realloc(memset(malloc(size), 1, size), size + 64), *pages = map_pages(2, RW);
        CHECK(posix_memalign(&aligned, 64, 200) == 0);
        block[size] = *pages = 1;
        USE(memset(aligned, 2, 200));
        USE(block);
        free(block);
        free(aligned);
        munmap(pages, 2 * PAGE);
        sched_yield();
    }
    return NULL;
}

static atomic_int finished;

/* Its last accesses have no order with those of the next thread to get its stack. */
static void *use_stack(void *argument)
{
    static __thread long own;
    long local[8] = {own++};
    atomic_fetch_add(&finished, 1);
    local[3] = own++;
    errno = 0;
    USE(local);
    USE(&own);
    use_memory(NULL);
    return NULL;
}

int main(void)
{
    sink = fopen("/dev/null", "w");
    setlocale(LC_ALL, "C.UTF-8");
    CHECK(regcomp(&pattern, "^[0-9]+$", REG_EXTENDED) == 0);
    in_threads(CREW, use_library);
    in_threads(CREW, use_memory);
    for (int i = 0; i < 4; i++) {
        pthread_detach(start_thread(use_stack, NULL));
        usleep(8000);
    }
    while (finished < 4)
        sched_yield();
}
