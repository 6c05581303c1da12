//! Records and replays each program of `testprogs/`, and some of them built in other ways.

use crate::harness::testprogs;
use std::fs;

/// Makes a module with one test for each source file.
macro_rules! programs {
    ($module:ident, $build:ident, { $($name:ident.$extension:ident,)* }) => {
        pub mod $module {
            use crate::harness::{Build, assert_replays};

            #[allow(dead_code, reason = "only the list of default builds must be complete")]
            pub const SOURCES: &[&str] =
                &[$(concat!(stringify!($name), ".", stringify!($extension))),*];

            $(#[test]
            fn $name() {
                let source = concat!(stringify!($name), ".", stringify!($extension));
                assert_replays(source, Build::$build);
            })*
        }
    };
}

programs!(pie, Pie, {
    adc_flags.c,
    address_space.c,
    adjacent_stores.c,
    alternate_stack.c,
    approximate_math.c,
    async_io.c,
    bad_pointers.c,
    cancel_threads.cc,
    cas_stack.c,
    close_all_fds.c,
    condvar_order.c,
    cpu_features.c,
    crash_in_thread.c,
    crowded_output.c,
    detached_threads.c,
    directories.c,
    edit_context.c,
    eintr_restart.c,
    entropy_sources.c,
    epoll_pipes.c,
    exceptions_threads.cc,
    exec_failures.c,
    exec_from_thread.c,
    exec_inherits_signals.c,
    exit_while_running.c,
    fault_in_branches.c,
    fault_in_rep.c,
    fault_kinds.c,
    find_vdso.c,
    fork_from_thread.c,
    fountain.c,
    futex_operations.c,
    handler_flags.c,
    handoff.c,
    hot_code.c,
    hot_loops.c,
    ignored_signals.c,
    interrupt_return.c,
    jit_mprotect.c,
    jit_rwx.c,
    killed_children.c,
    killed_in_shared_space.c,
    live_flags.c,
    load_libraries.c,
    locale_data.c,
    lock_held_while_blocking.c,
    locked_memory.c,
    loopback_sockets.c,
    lost_update.c,
    main_exits_first.c,
    many_threads.c,
    mapped_file_changed.c,
    mapped_file_changed_by_child.c,
    memcpy_race.c,
    memory_advice.c,
    output_routes.c,
    pi_mutex.c,
    poll_for_sleeper.c,
    preempting_scheduler.c,
    processor_entropy.c,
    pseudo_terminal.c,
    race_atomics.c,
    race_bit_offsets.c,
    race_code.c,
    race_fork.c,
    race_io_buffers.c,
    race_long_transfers.c,
    race_mappings.c,
    race_signals.c,
    race_strings.c,
    race_thread_memory.c,
    race_unaligned.c,
    race_vectors.c,
    race_xsave.c,
    racy_counter.c,
    raw_clone.c,
    read_into_polled.c,
    read_only_table.c,
    realtime_signals.c,
    red_zone.c,
    refused_midway.c,
    remap_code.c,
    remote_writes.c,
    reshape_mappings.c,
    resource_limits.c,
    robust_mutex.c,
    save_fpu_state.c,
    scattered_io.c,
    script.sh,
    seccomp_errno.c,
    seccomp_kills.c,
    segment_bases.c,
    segv_mprotect.c,
    self_patching.c,
    sent_faults.c,
    shared_bulk.c,
    shared_code_views.c,
    shared_exec.c,
    shared_fork.c,
    shared_hot_code.c,
    shared_hot_views.c,
    shared_io.c,
    shared_mutexes.c,
    shared_rearranged.c,
    shared_remap.c,
    shared_robust.c,
    shared_system_v.c,
    shared_two_views.c,
    shared_waits.c,
    siglongjmp_timeout.c,
    signal_before_blocking.c,
    signal_in_rep.c,
    signals_among_calls.c,
    sigwait_signalfd.c,
    simple_calls.c,
    slow_calls.c,
    small_reads.c,
    sparse_file.c,
    spin_flag.c,
    stack_overflow.c,
    stack_race.c,
    stack_trampolines.c,
    stop_child.c,
    stop_self.c,
    stop_writer.c,
    string_instructions.c,
    swapcontext_tasks.c,
    system_v_ipc.c,
    temporary_masks.c,
    timer_rip.c,
    timers.c,
    unix_sockets.c,
    unknown_calls.c,
    unusual_branches.c,
    user_dispatch.c,
    vector_state.c,
    vfork_spawn.c,
    vfork_threaded.c,
    yielding_pairs.c,
});

programs!(static_linking, Static, {
    entropy_sources.c,
    exceptions_threads.cc,
    exec_from_thread.c,
    racy_counter.c,
    timer_rip.c,
});

programs!(static_pie, StaticPie, {
    address_space.c,
    vfork_spawn.c,
});

programs!(no_pie, NoPie, {
    fault_in_branches.c,
    load_libraries.c,
    save_fpu_state.c,
    unusual_branches.c,
});

programs!(musl, Musl, {
    condvar_order.c,
    detached_threads.c,
    fork_from_thread.c,
    realtime_signals.c,
    robust_mutex.c,
});

programs!(unoptimised, Unoptimised, {
    lost_update.c,
    stack_overflow.c,
});

#[test]
fn every_program_has_a_test() {
    let entries = fs::read_dir(testprogs()).unwrap();
    let unlisted: Vec<_> = entries
        .map(|entry| entry.unwrap().file_name().into_string().unwrap())
        .filter(|name| [".c", ".cc", ".sh"].iter().any(|extension| name.ends_with(extension)))
        .filter(|name| !pie::SOURCES.contains(&name.as_str()))
        .collect();
    assert!(unlisted.is_empty(), "add {unlisted:?} to the first list in {}", file!());
}
