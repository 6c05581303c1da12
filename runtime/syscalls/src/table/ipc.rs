//! System V shared memory, semaphores and messages, and POSIX message queues.

use super::notation::*;
use libc::EINVAL;

const SHMID_DS: Argument = out(112);
const SEMID_DS: Argument = out(104);
const MSQID_DS: Argument = out(120);
/// The message's type comes first, and neither the size nor the result counts it.
const MESSAGE: Argument =
    Filled { capacity: Counted { argument: 2, unit: 1, header: 8 }, unit: 1, header: 8 };

pub const CALLS: Calls = calls! {
    29 shmget(Hex, Size, Mode);
    30 shmat(Int, Pointer, Hex).returns_address().custom(Custom::Shmat);
    67 shmdt(Pointer).custom(Custom::Shmdt);
    31 shmctl(Int, Int, Pointer).select(1, INT, SHMCTL, EINVAL);

    64 semget(Hex, Int, Mode);
    65 semop(Int, Pointer, Int).blocks();
    220 semtimedop(Int, Pointer, Int, Timeout).blocks();
    66 semctl(Int, Int, Int, Hex).select(2, INT, SEMCTL, EINVAL);

    68 msgget(Hex, Mode);
    69 msgsnd(Int, Pointer, Size, Hex).blocks();
    70 msgrcv(Int, MESSAGE, Size, Long, Hex).blocks();
    71 msgctl(Int, Int, Pointer).select(1, INT, MSGCTL, EINVAL);

    240 mq_open(Path, OPEN_FLAGS, Mode, Pointer);
    241 mq_unlink(Path);
    // Their timeouts are deadlines.
    242 mq_timedsend(Fd, Pointer, Size, Int, Pointer).blocks();
    243 mq_timedreceive(Fd, filled(2), Size, out(4), Pointer).blocks();
    244 mq_notify(Fd, Pointer);
    245 mq_getsetattr(Fd, Pointer, out(64));
};

const SHMCTL: Variants = variants! { shmctl(Int, Int):
    IPC_RMID = 0 => ();
    IPC_SET = 1 => (Pointer);
    IPC_STAT = 2 => (SHMID_DS);
    IPC_INFO = 3 => (out(72));
    SHM_LOCK = 11 => ();
    SHM_UNLOCK = 12 => ();
    SHM_STAT = 13 => (SHMID_DS);
    SHM_INFO = 14 => (out(48));
    SHM_STAT_ANY = 15 => (SHMID_DS);
};

const SEMCTL: Variants = variants! { semctl(Int, Int, Int):
    IPC_RMID = 0 => ();
    IPC_SET = 1 => (Pointer);
    IPC_STAT = 2 => (SEMID_DS);
    IPC_INFO = 3 => (out(40));
    GETPID = 11 => ();
    GETVAL = 12 => ();
    GETALL = 13 => (Pointer).custom(Custom::SemaphoreValues);
    GETNCNT = 14 => ();
    GETZCNT = 15 => ();
    SETVAL = 16 => (Int);
    SETALL = 17 => (Pointer);
    SEM_STAT = 18 => (SEMID_DS);
    SEM_INFO = 19 => (out(40));
    SEM_STAT_ANY = 20 => (SEMID_DS);
};

const MSGCTL: Variants = variants! { msgctl(Int, Int):
    IPC_RMID = 0 => ();
    IPC_SET = 1 => (Pointer);
    IPC_STAT = 2 => (MSQID_DS);
    IPC_INFO = 3 => (out(32));
    MSG_STAT = 11 => (MSQID_DS);
    MSG_INFO = 12 => (out(32));
    MSG_STAT_ANY = 13 => (MSQID_DS);
};
