//! What the functions of the system's libraries mean for the order between threads, by name.

use retake_symbols::Program;
use std::collections::HashMap;

/// A function that is taken at its word, with no look inside. Its first argument is the object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Primitive {
    Lock,
    Unlock,
    ReadLock,
    WriteLock,
    /// Of a read-write lock, in whichever way it is held.
    UnlockEither,
    /// Its second argument is the mutex.
    Wait,
    Signal,
    /// Its third argument is the number of threads.
    MakeBarrier,
    Barrier,
    /// The new thread's order comes from the system call.
    Create,
}

const PRIMITIVES: [(Primitive, &str); 10] = [
    (Primitive::Lock, "mutex_lock mutex_trylock mutex_timedlock mutex_clocklock"),
    (Primitive::Unlock, "mutex_unlock"),
    (Primitive::ReadLock, "rwlock_rdlock rwlock_tryrdlock rwlock_timedrdlock rwlock_clockrdlock"),
    (Primitive::WriteLock, "rwlock_wrlock rwlock_trywrlock rwlock_timedwrlock rwlock_clockwrlock"),
    (Primitive::UnlockEither, "rwlock_unlock"),
    (Primitive::Wait, "cond_wait cond_timedwait cond_clockwait"),
    (Primitive::Signal, "cond_signal cond_broadcast"),
    (Primitive::MakeBarrier, "barrier_init"),
    (Primitive::Barrier, "barrier_wait"),
    (Primitive::Create, "create"),
];

/// By their first instructions.
pub fn primitives(programs: &[Program]) -> HashMap<u64, Primitive> {
    let mut entries = HashMap::new();
    for (primitive, names) in PRIMITIVES {
        for name in names.split(' ').map(|name| format!("pthread_{name}")) {
            let symbols = programs.iter().flat_map(|program| program.symbols_named(&name));
            entries.extend(symbols.map(|symbol| (symbol.range.start, primitive)));
        }
    }
    entries
}

/// Whether the file is a library that other code is built on, and that has benign races of its own.
pub fn is_runtime(file: &str) -> bool {
    const STEMS: &str = "libc ld libm libmvec libpthread librt libdl libresolv libnss libgcc \
        libunwind libatomic libgomp libomp libiomp5 libtsan libasan libubsan libjemalloc libtcmalloc";
    let stem = file.split(['.', '-', '_']).next().unwrap_or_default();
    file.contains(".so") && STEMS.split_whitespace().any(|it| it == stem)
}

/// musl's is its C library too.
pub fn is_loader(file: &str) -> bool {
    file.starts_with("ld-linux") || file.starts_with("ld-2.")
}

/// Without what marks a fortified, versioned or internal variant.
fn plain(name: &str) -> &str {
    let name = name.trim_start_matches('_');
    let prefixes = ["isoc99_", "isoc23_", "IO_", "GI_"];
    let name = prefixes.iter().find_map(|it| name.strip_prefix(it)).unwrap_or(name);
    name.trim_end_matches("_chk").trim_end_matches("64")
}

/// Whether it takes locks for its own state, which two threads' calls are not meant to be ordered by.
pub fn has_private_locks(name: &str) -> bool {
    const NAMES: &str = "printf fprintf vprintf vfprintf dprintf vdprintf wprintf fwprintf scanf \
        fscanf vfscanf puts fputs putc fputc putchar fwrite getc fgetc getchar fgets fread getline \
        getdelim ungetc fflush fopen fdopen fclose fseek fseeko ftell ftello rewind feof ferror \
        perror warn warnx syslog vsyslog strerror strerror_r strsignal rand random srand srandom \
        localtime localtime_r gmtime gmtime_r ctime ctime_r mktime strftime tzset getaddrinfo \
        getpwuid_r getpwnam_r backtrace dl_iterate_phdr Unwind_RaiseException Unwind_Resume \
        cxa_thread_atexit_impl pthread_getattr_np";
    const PREFIXES: &str = "std::basic_ostream< std::basic_istream< std::ostream:: std::istream:: \
        std::operator<< std::operator>> std::__ostream_insert std::endl< std::flush< \
        std::basic_ios< std::ios_base:: std::locale:: std::ctype< std::__cxx11::basic_ostringstream< \
        std::__cxx11::basic_istringstream< std::__cxx11::basic_stringstream< \
        std::io::stdio::_print std::io::stdio::_eprint std::sys::pal::unix::stack_overflow::";
    let short = plain(name);
    NAMES.split_whitespace().any(|it| it == short)
        || PREFIXES.split_whitespace().any(|it| name.starts_with(it))
}

/// Whether it only works on the memory that it is given, so that its accesses are its caller's.
pub fn acts_for_caller(name: &str) -> bool {
    const PREFIXES: &str = "mem str stp wcs wmem rawmemchr bzero bcopy bcmp explicit_bzero sprintf \
        snprintf vsprintf vsnprintf sscanf qsort bsearch atoi atol";
    let short = plain(name);
    PREFIXES.split_whitespace().any(|it| short.starts_with(it)) && !has_private_locks(name)
}
