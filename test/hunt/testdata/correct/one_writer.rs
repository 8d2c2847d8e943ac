// An optimiser makes one unlocked instruction of the load and the store.
use std::sync::atomic::{AtomicU64, Ordering::*};
static N: AtomicU64 = AtomicU64::new(0);
fn main() {
    let t = std::thread::spawn(|| for _ in 0..5 { N.store(N.load(Relaxed) + 1, Release); });
    let s = N.load(Acquire);
    t.join().unwrap();
    assert!(s <= 5);
}
