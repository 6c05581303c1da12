/* Finds the vDSO through /proc/self/auxv, as a runtime without libc may, and reads the clock
 * through it if it is there. */
#include "support.h"
#include <elf.h>

static const char *vdso_base(void)
{
    Elf64_auxv_t entry;
    int auxv = open("/proc/self/auxv", O_RDONLY);
    CHECK(auxv >= 0);
    while (read(auxv, &entry, sizeof entry) == sizeof entry)
        if (entry.a_type == AT_SYSINFO_EHDR)
            return (const char *)entry.a_un.a_val;
    return NULL;
}

static const void *find_symbol(const char *base, const char *name)
{
    const Elf64_Ehdr *header = (const void *)base;
    const Elf64_Shdr *sections = (const void *)(base + header->e_shoff);
    CHECK(memcmp(base, ELFMAG, SELFMAG) == 0);
    for (int i = 0; i < header->e_shnum; i++) {
        if (sections[i].sh_type != SHT_DYNSYM)
            continue;
        const Elf64_Sym *symbols = (const void *)(base + sections[i].sh_offset);
        const char *names = base + sections[sections[i].sh_link].sh_offset;
        for (size_t j = 0; j < sections[i].sh_size / sizeof *symbols; j++)
            if (strcmp(names + symbols[j].st_name, name) == 0)
                return base + symbols[j].st_value;
    }
    errx(1, "the vDSO lacks %s", name);
}

int main(void)
{
    const char *base = vdso_base();
    int (*get_time)(clockid_t, struct timespec *) = clock_gettime;
    if (base)
        get_time = find_symbol(base, "__vdso_clock_gettime");
    for (int i = 0; i < 5; i++) {
        struct timespec now;
        long before = nanoseconds();
        CHECK(get_time(CLOCK_MONOTONIC, &now) == 0);
        long between = now.tv_sec * 1000000000 + now.tv_nsec;
        CHECK(before <= between && between <= nanoseconds());
        SAY("time %ld", between);
        usleep(2000);
    }
    return 0;
}
