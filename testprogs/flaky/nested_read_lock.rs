//! Lock cycle through one lock: a lookup takes a read lock twice. A writer that arrives in between
//! waits for the first, and the second waits behind the writer. Fails by hanging.

use std::sync::RwLock;
use std::thread;

const LOOKUPS: u64 = 8;

struct Routes {
    by_tenant: [Option<u16>; 4],
    fallback: u16,
}

static ROUTES: RwLock<Routes> =
    RwLock::new(Routes { by_tenant: [Some(81), Some(82), Some(83), None], fallback: 80 });

fn fallback_port() -> u16 {
    ROUTES.read().unwrap().fallback
}

fn port_for(tenant: usize) -> u16 {
    let routes = ROUTES.read().unwrap();
    let port = routes.by_tenant[tenant];
    if cfg!(fixed) {
        drop(routes);
    }
    port.unwrap_or_else(fallback_port)
}

fn main() {
    let reloader = thread::spawn(|| {
        work(0, 4300);
        ROUTES.write().unwrap().fallback = 8080;
    });
    for lookup in 0..LOOKUPS {
        work(lookup, 410);
        assert!(port_for(lookup as usize % 4) >= 80);
    }
    reloader.join().unwrap();
}

/// Computes for about a microsecond a step, touching no shared memory.
#[inline(never)]
fn work(seed: u64, steps: u64) -> u64 {
    let mix = |state: u64, i| (state ^ state >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9) ^ i;
    std::hint::black_box((0..steps * 550).fold(std::hint::black_box(seed), mix))
}
