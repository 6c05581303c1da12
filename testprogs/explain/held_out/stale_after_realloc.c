#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct entry { char *name; long uses; };
static struct entry *entries;
static size_t count;

static struct entry *add(const char *name) {
    entries = realloc(entries, (count + 1) * sizeof *entries); /* FAULT */
    entries[count] = (struct entry){strdup(name), 0};
    return &entries[count++];
}

int main(void) {
    struct entry *first = add("first");
    for (int i = 0; i < 40; i++)
        add("other");
    printf("%zu\n", strlen(first->name));
    return first->name[0] != 'f';
}
