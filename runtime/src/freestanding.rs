//! What the compiler expects of a C library and of `std`.

/// Makes a `no_std` binary of a runtime: `$entry` is a naked function that starts it, and
/// `$failed` takes the text of a panic.
#[macro_export]
macro_rules! freestanding {
    ($entry:path, $failed:path) => {
        #[global_allocator]
        // SAFETY: this is the process's only runtime.
        static ALLOCATOR: $crate::allocator::Allocator = unsafe { $crate::allocator::Allocator::new() };

        #[panic_handler]
        fn panic(info: &core::panic::PanicInfo) -> ! {
            $failed($crate::sys::Text::new(format_args!("{info}")).as_bytes())
        }

        core::arch::global_asm!(
            ".globl _start, memcpy, memmove, memset, memcmp, bcmp, strlen",
            ".globl rust_eh_personality, _Unwind_Resume",
            "_start: jmp {entry}",
            "rust_eh_personality:",
            "_Unwind_Resume: ud2",

            "memmove:",
            "    mov rax, rdi; sub rax, rsi; cmp rax, rdx; jb 2f",
            "    neg rax; cmp rax, rdx; jae memcpy",
            "    mov rax, rdi; mov rcx, rdx; rep movsb; ret",
            "2:  mov rax, rdi",
            "3:  sub rdx, 8; jb 4f",
            "    mov rcx, [rsi + rdx]; mov [rdi + rdx], rcx; jmp 3b",
            "4:  add edx, 8; jz 6f",
            "5:  mov cl, [rsi + rdx - 1]; mov [rdi + rdx - 1], cl; dec edx; jnz 5b",
            "6:  ret",
            "memcpy: jmp {copy}",

            "memset:",
            "    mov r8, rdi; mov eax, esi; mov rcx, rdx; rep stosb; mov rax, r8; ret",

            "memcmp:",
            "bcmp:",
            "    xor ecx, ecx",
            "2:  lea r8, [rcx + 8]; cmp r8, rdx; ja 3f",
            "    mov rax, [rdi + rcx]; cmp rax, [rsi + rcx]; jne 3f",
            "    mov rcx, r8; jmp 2b",
            "3:  xor eax, eax; cmp rcx, rdx; je 4f",
            "    movzx eax, byte ptr [rdi + rcx]; movzx r8d, byte ptr [rsi + rcx]",
            "    inc rcx; sub eax, r8d; jz 3b",
            "4:  ret",

            "strlen:",
            "    mov rax, -1",
            "2:  inc rax; cmp byte ptr [rdi + rax], 0; jne 2b",
            "    ret",
            entry = sym $entry,
            copy = sym $crate::memory::copy,
        );
    };
}
