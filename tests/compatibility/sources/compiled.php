<?php
// The opcode cache keeps both the bytecode and the compiled code in shared memory.
function mix(int $rounds): int {
    $seen = [];
    for ($i = $total = 0; $i < $rounds; $i++) $seen[$i % 500] = $total = ($total * 31 + $i) % 1000003;
    return array_sum($seen);
}

echo mix(5000000), ' ', opcache_get_status()['jit']['on'] ? 'compiled' : 'interpreted', "\n";
$child = pcntl_fork();
if ($child === 0) exit(mix(100000) % 100);
pcntl_waitpid($child, $status);
echo pcntl_wexitstatus($status), "\n~ ", mt_rand(), "\n";
