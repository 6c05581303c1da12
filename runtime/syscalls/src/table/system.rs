//! The machine as a whole, the key store and security modules.

use super::notation::*;
use libc::{EINVAL, EOPNOTSUPP};

/// The key states its length, in 16 bits.
const KEY_OUTPUT: Argument = Out(Unstated { most: 1 << 16 });

pub const CALLS: Calls = calls! {
    63 uname(out(390));
    99 sysinfo(out(112));
    318 getrandom(filled(1), Size, RANDOM_FLAGS);
    103 syslog(Int, Pointer, Int).select(0, INT, SYSLOG, EINVAL);
    170 sethostname(Pointer, Int);
    171 setdomainname(Pointer, Int);
    153 vhangup().blocks();
    163 acct(Path);
    167 swapon(Path, Hex);
    168 swapoff(Path);
    169 reboot(Hex, Hex, Hex, Pointer);
    175 init_module(Pointer, Size, Path).blocks();
    313 finit_module(Fd, Path, Hex).blocks();
    176 delete_module(Path, Hex).blocks();
    246 kexec_load(Hex, Size, Pointer, Hex);
    320 kexec_file_load(Fd, Fd, Size, Pointer, Hex);

    248 add_key(Path, Path, Pointer, Size, Int);
    249 request_key(Path, Path, Path, Int).blocks();
    250 keyctl(Int, Hex, Hex, Hex, Hex).select(0, INT, KEYCTL, EOPNOTSUPP);

    444 landlock_create_ruleset(Pointer, Size, Hex);
    445 landlock_add_rule(Fd, Int, Pointer, Hex);
    446 landlock_restrict_self(Fd, Hex);
    459 lsm_get_self_attr(Int, behind(2), out(4), Hex);
    460 lsm_set_self_attr(Int, Pointer, Int, Hex);
    461 lsm_list_modules(behind(1), out(4), Hex);
};

const SYSLOG: Variants = variants! { syslog(Int):
    SYSLOG_ACTION_CLOSE = 0 => ();
    SYSLOG_ACTION_OPEN = 1 => ();
    SYSLOG_ACTION_READ = 2 => (filled_items(2, 1), Int).blocks();
    SYSLOG_ACTION_READ_ALL = 3 => (filled_items(2, 1), Int);
    SYSLOG_ACTION_READ_CLEAR = 4 => (filled_items(2, 1), Int);
    SYSLOG_ACTION_CLEAR = 5 => ();
    SYSLOG_ACTION_CONSOLE_OFF = 6 => ();
    SYSLOG_ACTION_CONSOLE_ON = 7 => ();
    SYSLOG_ACTION_CONSOLE_LEVEL = 8 => (Pointer, Int);
    SYSLOG_ACTION_SIZE_UNREAD = 9 => ();
    SYSLOG_ACTION_SIZE_BUFFER = 10 => ();
};

const KEYCTL: Variants = variants! { keyctl(Int):
    KEYCTL_GET_KEYRING_ID = 0 => (Int, Int);
    KEYCTL_JOIN_SESSION_KEYRING = 1 => (Path);
    KEYCTL_UPDATE = 2 => (Int, Pointer, Size);
    KEYCTL_REVOKE = 3 => (Int);
    KEYCTL_CHOWN = 4 => (Int, Int, Int);
    KEYCTL_SETPERM = 5 => (Int, Hex);
    // Like `KEYCTL_READ`, it returns the size that it needs, and leaves a smaller buffer alone.
    KEYCTL_DESCRIBE = 6 => (Int, filled(3), Size).may_skip();
    KEYCTL_CLEAR = 7 => (Int);
    KEYCTL_LINK = 8 => (Int, Int);
    KEYCTL_UNLINK = 9 => (Int, Int);
    KEYCTL_SEARCH = 10 => (Int, Path, Path, Int);
    KEYCTL_READ = 11 => (Int, filled(3), Size).may_skip();
    KEYCTL_INSTANTIATE = 12 => (Int, Pointer, Size, Int);
    KEYCTL_NEGATE = 13 => (Int, Int, Int);
    KEYCTL_SET_REQKEY_KEYRING = 14 => (Int);
    KEYCTL_SET_TIMEOUT = 15 => (Int, Int);
    KEYCTL_ASSUME_AUTHORITY = 16 => (Int);
    KEYCTL_GET_SECURITY = 17 => (Int, filled(3), Size).may_skip();
    KEYCTL_SESSION_TO_PARENT = 18 => ();
    KEYCTL_REJECT = 19 => (Int, Int, Int, Int);
    KEYCTL_INSTANTIATE_IOV = 20 => (Int, Pointer, Int, Int);
    KEYCTL_INVALIDATE = 21 => (Int);
    KEYCTL_GET_PERSISTENT = 22 => (Int, Int);
    KEYCTL_DH_COMPUTE = 23 => (Pointer, filled(3), Size, Pointer);
    KEYCTL_PKEY_QUERY = 24 => (Int, Hex, Path, out(56));
    KEYCTL_PKEY_ENCRYPT = 25 => (Pointer, Path, Pointer, KEY_OUTPUT);
    KEYCTL_PKEY_DECRYPT = 26 => (Pointer, Path, Pointer, KEY_OUTPUT);
    KEYCTL_PKEY_SIGN = 27 => (Pointer, Path, Pointer, KEY_OUTPUT);
    KEYCTL_PKEY_VERIFY = 28 => (Pointer, Path, Pointer, Pointer);
    KEYCTL_RESTRICT_KEYRING = 29 => (Int, Path, Path);
    KEYCTL_MOVE = 30 => (Int, Int, Int, Hex);
    // It zeroes the rest of the buffer.
    KEYCTL_CAPABILITIES = 31 => (Out(bytes(2)), Size);
    KEYCTL_WATCH_KEY = 32 => (Int, Fd, Int);
};
