/* System V objects, message queues, keys and BPF objects, all private to the program. */
#include "calls.h"
#include <linux/bpf.h>
#include <linux/keyctl.h>
#include <mqueue.h>
#include <sys/msg.h>
#include <sys/sem.h>
#include <sys/shm.h>

/* An identifier holds its index in the kernel's table. */
#define INDEX(id) ((id) & 0x7fff)

static void shared_memory(void)
{
    int id = MUST(shmget, IPC_PRIVATE, PAGE, 0600);
    long address = MUST(shmat, id);
    MUST(shmctl, id, IPC_RMID);
    void *state = OUT;
    MUST(shmctl, id, IPC_STAT, state);
    MUST(shmctl, id, IPC_SET, state);
    MUST(shmctl, id, IPC_INFO, OUT);
    MUST(shmctl, id, SHM_INFO, OUT);
    MAY(shmctl, INDEX(id), SHM_STAT, OUT);
    MAY(shmctl, INDEX(id), SHM_STAT_ANY, OUT);
    MAY(shmctl, id, SHM_LOCK);
    MAY(shmctl, id, SHM_UNLOCK);
    MUST(shmdt, address);
}

static void semaphores(void)
{
    int id = MUST(semget, IPC_PRIVATE, 3, 0600);
    void *state = OUT;
    MUST(semctl, id, 0, IPC_STAT, state);
    MUST(semctl, id, 0, IPC_SET, state);
    MUST(semctl, id, 0, SETALL, LONGS(0x000300020001));
    MUST(semctl, id, 0, SETVAL, 5);
    MUST(semop, id, WITH(struct sembuf, 0, -1), 1);
    MUST(semtimedop, id, WITH(struct sembuf, 0, -1), 1, LONGS(1, 0));
    int queries[] = {IPC_INFO, SEM_INFO, GETALL, GETPID, GETVAL, GETNCNT, GETZCNT};
    for (int i = 0; i < COUNT(queries); i++)
        MUST(semctl, id, 0, queries[i], OUT);
    MAY(semctl, INDEX(id), 0, SEM_STAT, OUT);
    MAY(semctl, INDEX(id), 0, SEM_STAT_ANY, OUT);
    MUST(semctl, id, 0, IPC_RMID);
}

static void messages(void)
{
    int id = MUST(msgget, IPC_PRIVATE, 0600);
    void *state = OUT;
    MUST(msgctl, id, IPC_STAT, state);
    MUST(msgctl, id, IPC_SET, state);
    MUST(msgctl, id, IPC_INFO, OUT);
    MUST(msgctl, id, MSG_INFO, OUT);
    MAY(msgctl, INDEX(id), MSG_STAT, OUT);
    MAY(msgctl, INDEX(id), MSG_STAT_ANY, OUT);
    for (int size = 0; size <= 16; size += 8)
        MUST(msgsnd, id, LONGS(1, 2, 3), size);
    CHECK(MUST(msgrcv, id, OUT, 100) == 0 && MUST(msgrcv, id, OUT, 100) == 8);
    FAILS(E2BIG, msgrcv, id, OUT, 3);
    CHECK(MUST(msgrcv, id, OUT, 3, 0, MSG_NOERROR) == 3);
    MUST(msgctl, id, IPC_RMID);
}

static void queues(void)
{
    char name[40];
    sprintf(name, "testprog-%lx", entropy());
    int queue = MAY(mq_open, name, O_RDWR | O_CREAT | O_EXCL, 0600, WITH(struct mq_attr, 0, 2, 64));
    if (queue < 0)
        return;
    MUST(mq_unlink, name);
    MUST(mq_notify, queue, WITH(struct sigevent, .sigev_notify = SIGEV_NONE));
    MUST(mq_timedsend, queue, "message", 7, 3);
    MUST(mq_getsetattr, queue, NULL, OUT);
    MUST(mq_timedreceive, queue, OUT, 64, OUT);
}

static void keys(void)
{
    if (MAY(keyctl, KEYCTL_JOIN_SESSION_KEYRING, NULL) < 0)
        return;
    int session = MAY(keyctl, KEYCTL_GET_KEYRING_ID, KEY_SPEC_SESSION_KEYRING);
    int ring = MAY(add_key, "keyring", "ring", NULL, 0, session);
    int key = MAY(add_key, "user", "key", "payload", 7, session);
    MAY(request_key, "user", "key");
    MAY(keyctl, KEYCTL_UPDATE, key, "a longer payload", 16);
    MAY(keyctl, KEYCTL_CHOWN, key, -1, -1);
    MAY(keyctl, KEYCTL_SETPERM, key, 0x3f3f0000);
    MAY(keyctl, KEYCTL_SET_TIMEOUT, key, 100);
    MAY(keyctl, KEYCTL_SEARCH, session, "user", "key");
    for (int size = 0; size < 200; size = 25 * size + 4) {
        MAY(keyctl, KEYCTL_DESCRIBE, key, OUT, size);
        MAY(keyctl, KEYCTL_READ, key, OUT, size);
        MAY(keyctl, KEYCTL_READ, session, OUT, size);
        MAY(keyctl, KEYCTL_GET_SECURITY, key, OUT, size);
        MAY(keyctl, KEYCTL_CAPABILITIES, OUT, size);
    }
    MAY(keyctl, KEYCTL_LINK, key, ring);
    MAY(keyctl, KEYCTL_UNLINK, key, ring);
    MAY(keyctl, KEYCTL_MOVE, key, session, ring);
    MAY(keyctl, KEYCTL_RESTRICT_KEYRING, ring);
    MAY(keyctl, KEYCTL_SET_REQKEY_KEYRING, KEY_REQKEY_DEFL_NO_CHANGE);
    MAY(keyctl, KEYCTL_ASSUME_AUTHORITY, 0);
    MAY(keyctl, KEYCTL_REVOKE, key);
    MAY(keyctl, KEYCTL_INVALIDATE, ring);
    MAY(keyctl, KEYCTL_CLEAR, session);
}

#define BPF(command, ...) \
    MAY(bpf, BPF_##command, WITH(union bpf_attr, __VA_ARGS__), sizeof(union bpf_attr))

/* The programs are never attached. */
static void maps_and_programs(void)
{
    int map = BPF(MAP_CREATE, .map_type = BPF_MAP_TYPE_HASH, .key_size = 4, .value_size = 5000,
                  .max_entries = 2);
    if (map < 0)
        return;
    long key = (long)&(int){7}, value = (long)OUT;
    CHECK(BPF(MAP_UPDATE_ELEM, .map_fd = map, .key = key, .value = (long)ZEROS(5000)) == 0);
    CHECK(BPF(MAP_LOOKUP_ELEM, .map_fd = map, .key = key, .value = value) == 0);
    CHECK(all_bytes_are((void *)value, 5000, 0));
    BPF(MAP_GET_NEXT_KEY, .map_fd = map, .next_key = (long)OUT);
    BPF(MAP_LOOKUP_AND_DELETE_ELEM, .map_fd = map, .key = key, .value = (long)OUT);
    BPF(MAP_UPDATE_ELEM, .map_fd = map, .key = key, .value = value);
    BPF(MAP_DELETE_ELEM, .map_fd = map, .key = key);
    BPF(MAP_FREEZE, .map_fd = map);
    /* Without the first instruction the program is rejected, and the log says why. */
    struct bpf_insn code[] = {{BPF_ALU64 | BPF_MOV}, {BPF_JMP | BPF_EXIT}};
    for (int skipped = 0; skipped < 2; skipped++)
        BPF(PROG_LOAD, .prog_type = BPF_PROG_TYPE_SOCKET_FILTER, .insn_cnt = 2 - skipped,
            .insns = (long)(code + skipped), .license = (long)"MIT", .log_level = 1,
            .log_size = ROOM, .log_buf = (long)OUT);
    /* A header, one integer type, and its name. */
    unsigned types[] = {0x1eb9f, 24, 0, 16, 16, 3, 1, 1 << 24, 4, 32, 'i' << 8};
    BPF(BTF_LOAD, .btf = (long)types, .btf_log_buf = (long)OUT, .btf_size = 43,
        .btf_log_size = ROOM, .btf_log_level = 1);
}

static void exercise(void)
{
    shared_memory();
    semaphores();
    messages();
    queues();
    keys();
    maps_and_programs();
}
