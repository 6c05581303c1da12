//! Requests for any descriptor, and for terminals.

use crate::table::notation::*;

/// The kernel's `termios` has 19 control characters and no speeds, unlike the C library's.
const TERMIOS: Argument = out(36);

pub const REQUESTS: Variants = variants! { ioctl(Fd, Hex):
    // Any descriptor.
    FIONREAD = 0x541b => (out(4));
    FIONBIO = 0x5421 => (Pointer);
    FIONCLEX = 0x5450 => ();
    FIOCLEX = 0x5451 => ();
    FIOASYNC = 0x5452 => (Pointer);
    FIOQSIZE = 0x5460 => (out(8));

    // Terminals. A change can wait for output to drain, or for a writer that holds the terminal.
    TCGETS = 0x5401 => (TERMIOS);
    TCGETS2 = 0x802c_542a => (out(44));
    TIOCGWINSZ = 0x5413 => (out(8));
    TIOCSWINSZ = 0x5414 => (Pointer);
    TCSETS = 0x5402 => (Pointer);
    TCSETSW = 0x5403 => (Pointer).blocks();
    TCSETSF = 0x5404 => (Pointer).blocks();
    TCSETS2 = 0x402c_542b => (Pointer);
    TCSETSW2 = 0x402c_542c => (Pointer).blocks();
    TCSETSF2 = 0x402c_542d => (Pointer).blocks();
    TCGETA = 0x5405 => (out(18));
    TCSETA = 0x5406 => (Pointer);
    TCSETAW = 0x5407 => (Pointer).blocks();
    TCSETAF = 0x5408 => (Pointer).blocks();
    TCSBRK = 0x5409 => (Int).blocks();
    TCSBRKP = 0x5425 => (Int).blocks();
    TIOCSBRK = 0x5427 => ().blocks();
    TIOCCBRK = 0x5428 => ();
    TCXONC = 0x540a => (Int).blocks();
    TCFLSH = 0x540b => (Int);
    TIOCEXCL = 0x540c => ();
    TIOCNXCL = 0x540d => ();
    TIOCGEXCL = 0x8004_5440 => (out(4));
    TIOCSCTTY = 0x540e => (Int);
    TIOCNOTTY = 0x5422 => ();
    TIOCGPGRP = 0x540f => (out(4));
    TIOCSPGRP = 0x5410 => (Pointer);
    TIOCGSID = 0x5429 => (out(4));
    TIOCOUTQ = 0x5411 => (out(4));
    TIOCSTI = 0x5412 => (Pointer);
    TIOCCONS = 0x541d => ();
    TIOCSETD = 0x5423 => (Pointer).blocks();
    TIOCGETD = 0x5424 => (out(4));
    TIOCGDEV = 0x8004_5432 => (out(4));
    TIOCVHANGUP = 0x5437 => ().blocks();
    TIOCGLCKTRMIOS = 0x5456 => (TERMIOS);
    TIOCSLCKTRMIOS = 0x5457 => (Pointer);

    // Pseudoterminals.
    TIOCPKT = 0x5420 => (Pointer);
    TIOCGPKT = 0x8004_5438 => (out(4));
    TIOCGPTN = 0x8004_5430 => (out(4));
    TIOCSPTLCK = 0x4004_5431 => (Pointer);
    TIOCGPTLCK = 0x8004_5439 => (out(4));
    TIOCSIG = 0x4004_5436 => (Signal);
    TIOCGPTPEER = 0x5441 => (OPEN_FLAGS);

    // Serial lines.
    TIOCMGET = 0x5415 => (out(4));
    TIOCMBIS = 0x5416 => (Pointer);
    TIOCMBIC = 0x5417 => (Pointer);
    TIOCMSET = 0x5418 => (Pointer);
    TIOCGSOFTCAR = 0x5419 => (out(4));
    TIOCSSOFTCAR = 0x541a => (Pointer);
    TIOCGSERIAL = 0x541e => (out(72));
    TIOCSSERIAL = 0x541f => (Pointer);
    TIOCGRS485 = 0x542e => (out(32));
    TIOCSRS485 = 0x542f => (out(32));
    TIOCSERGETLSR = 0x5459 => (out(4));
    TIOCMIWAIT = 0x545c => (Hex).blocks();
    TIOCGICOUNT = 0x545d => (out(80));
    TIOCSERCONFIG = 0x5453 => ();
    TIOCGISO7816 = 0x8028_5442 => (out(40));
    TIOCSISO7816 = 0xc028_5443 => (out(40));

    // Consoles.
    TIOCLINUX = 0x541c => (out(1));
    KIOCSOUND = 0x4b2f => (Int);
    KDMKTONE = 0x4b30 => (Hex);
    KDGETLED = 0x4b31 => (out(1));
    KDSETLED = 0x4b32 => (Hex);
    KDGKBTYPE = 0x4b33 => (out(1));
    KDSETMODE = 0x4b3a => (Int);
    KDGETMODE = 0x4b3b => (out(4));
    KDGKBMODE = 0x4b44 => (out(4));
    KDSKBMODE = 0x4b45 => (Int);
    KDGKBMETA = 0x4b62 => (out(4));
    KDSKBMETA = 0x4b63 => (Int);
    KDGKBLED = 0x4b64 => (out(1));
    KDSKBLED = 0x4b65 => (Hex);
    KDGKBENT = 0x4b46 => (out(4));
    KDSKBENT = 0x4b47 => (Pointer);
    KDGKBSENT = 0x4b48 => (out(513));
    KDSKBSENT = 0x4b49 => (Pointer);
    KDGKBDIACR = 0x4b4a => (out(772));
    KDGETKEYCODE = 0x4b4c => (out(8));
    KDSETKEYCODE = 0x4b4d => (Pointer);
    KDSIGACCEPT = 0x4b4e => (Signal);
    KDKBDREP = 0x4b52 => (out(8));
    GIO_CMAP = 0x4b70 => (out(48));
    PIO_CMAP = 0x4b71 => (Pointer);
    GIO_SCRNMAP = 0x4b40 => (out(256));
    GIO_UNISCRNMAP = 0x4b69 => (out(512));
    GIO_UNIMAP = 0x4b66 => (nested(16, &[(8, Unstated { most: 4 << 16 })]));
    VT_OPENQRY = 0x5600 => (out(4));
    VT_GETMODE = 0x5601 => (out(8));
    VT_SETMODE = 0x5602 => (Pointer);
    VT_GETSTATE = 0x5603 => (out(6));
    VT_RELDISP = 0x5605 => (Int);
    VT_ACTIVATE = 0x5606 => (Int);
    VT_WAITACTIVE = 0x5607 => (Int).blocks();
    VT_DISALLOCATE = 0x5608 => (Int);
    VT_RESIZE = 0x5609 => (Pointer);
};
