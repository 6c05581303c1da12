//! The address space.

use super::notation::*;

const PAGE_STATUSES: Argument = Out(Counted { argument: 1, unit: 4, header: 0 });

pub const CALLS: Calls = calls! {
    9 mmap(Pointer, Size, PROTECTION, MAP_FLAGS, Fd, Hex).returns_address().custom(Custom::Mmap);
    11 munmap(Pointer, Size).custom(Custom::Munmap);
    10 mprotect(Pointer, Size, PROTECTION).custom(Custom::Mprotect);
    329 pkey_mprotect(Pointer, Size, PROTECTION, Int).custom(Custom::Mprotect);
    12 brk(Pointer).returns_address().custom(Custom::Brk);
    25 mremap(Pointer, Size, Size, MREMAP_FLAGS, Pointer).returns_address().custom(Custom::Mremap);
    28 madvise(Pointer, Size, ADVICE).custom(Custom::Madvise);
    216 remap_file_pages(Pointer, Size, PROTECTION, Size, Hex).custom(Custom::RemapFilePages);
    26 msync(Pointer, Size, MSYNC_FLAGS);
    27 mincore(Pointer, Size, Out(Pages { argument: 1 }));
    324 membarrier(Int, Hex, Int);

    149 mlock(Pointer, Size);
    325 mlock2(Pointer, Size, Hex);
    150 munlock(Pointer, Size);
    151 mlockall(Hex).custom(Custom::Mlockall);
    152 munlockall().custom(Custom::Munlockall);

    237 mbind(Pointer, Size, Int, Pointer, Size, Hex);
    238 set_mempolicy(Int, Pointer, Size);
    239 get_mempolicy(out(4), Out(Bits { argument: 2 }), Size, Pointer, Hex);
    450 set_mempolicy_home_node(Pointer, Size, Size, Hex);
    256 migrate_pages(Int, Size, Pointer, Pointer);
    279 move_pages(Int, Size, Pointer, Pointer, PAGE_STATUSES, Hex);

    310 process_vm_readv(Int, FilledVector { count: 2 }, Size, Pointer, Size, Hex)
        .custom(Custom::ProcessVm);
    311 process_vm_writev(Int, Pointer, Size, Pointer, Size, Hex).custom(Custom::ProcessVm);
    448 process_mrelease(Fd, Hex);
    440 process_madvise(Fd, Pointer, Size, ADVICE, Hex).split(3, INT, PROCESS_MADVISE);
    447 memfd_secret(FD_FLAGS);
};

// Before Linux 6.13 the kernel took only these four, which change no contents.
const PROCESS_MADVISE: Variants = variants! { process_madvise(Fd, Pointer, Size, ADVICE, Hex):
    MADV_WILLNEED = 3 => ();
    MADV_COLD = 20 => ();
    MADV_PAGEOUT = 21 => ();
    MADV_COLLAPSE = 25 => ();
    other = ANY => ().refused(libc::EINVAL, "it can discard memory behind the recorder");
};
