/* A parent and child meet through a System V semaphore and message queue. */
#include "support.h"
#include <sys/msg.h>
#include <sys/sem.h>

static int semaphores, queue;

static void remove_both(void)
{
    semctl(semaphores, 0, IPC_RMID);
    msgctl(queue, IPC_RMID, NULL);
}

int main(void)
{
    struct { long type; uint64_t words[2]; } message = {0};
    unsigned short values[3] = {0, 4, 9};
    semaphores = semget(IPC_PRIVATE, 3, 0600);
    queue = msgget(IPC_PRIVATE, 0600);
    atexit(remove_both);
    CHECK(semaphores >= 0 && queue >= 0 && semctl(semaphores, 0, SETALL, values) == 0);
    pid_t child = checked_fork();
    if (child == 0) {
        CHECK(semop(semaphores, (struct sembuf[]){{0, -1, 0}, {1, 2, 0}}, 2) == 0);
        for (message.type = 1; message.type <= 2; message.type++) {
            message.words[0] = entropy();
            CHECK(msgsnd(queue, &message, 8, 0) == 0);
        }
        _exit(0);
    }
    CHECK(semop(semaphores, &(struct sembuf){0, 1, 0}, 1) == 0);
    CHECK(msgrcv(queue, &message, 16, 2, 0) == 8 && message.type == 2 && message.words[1] == 0);
    CHECK(reap(child) == 0 && semctl(semaphores, 0, GETALL, values) == 0 && values[1] == 6);
    CHECK_FAILS(semtimedop(semaphores, &(struct sembuf){0, -1, 0}, 1, &(struct timespec){0, 1000}),
                EAGAIN);
    struct msqid_ds queue_state;
    struct semid_ds semaphore_state;
    CHECK(msgctl(queue, IPC_STAT, &queue_state) == 0 && queue_state.msg_qnum == 1);
    CHECK(semctl(semaphores, 0, IPC_STAT, &semaphore_state) == 0 && semaphore_state.sem_nsems == 3);
    SAY("%016lx from %d", message.words[0], queue_state.msg_lspid);
    return 0;
}
