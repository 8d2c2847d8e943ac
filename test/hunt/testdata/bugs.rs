// Rare concurrency bugs, named, corrected and marked as in bugs.c.
use std::cell::UnsafeCell;
use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::*};
use std::sync::{mpsc, Mutex, MutexGuard, RwLock};
use std::{env, process, thread};

fn both(f: impl Fn(usize) + Sync) {
    thread::scope(|s| {
        s.spawn(|| f(0));
        s.spawn(|| f(1));
    })
}

fn guard(corrected: bool) -> Option<MutexGuard<'static, ()>> {
    static LOCK: Mutex<()> = Mutex::new(());
    corrected.then(|| LOCK.lock().unwrap())
}

fn load_then_store(corrected: bool) -> bool {
    let next_id = AtomicUsize::new(1);
    both(|_| {
        if corrected {
            next_id.fetch_add(1, SeqCst);
        } else {
            next_id.store(next_id.load(SeqCst) + 1, SeqCst);
        }
    });
    next_id.into_inner() != 3
}

// The read lock is dropped before the write lock is taken.
fn stale_upgrade(corrected: bool) -> bool {
    let names = RwLock::new(Vec::new());
    both(|_| {
        if !names.read().unwrap().contains(&7) {
            let mut names = names.write().unwrap();
            if !corrected || !names.contains(&7) {
                names.push(7);
            }
        }
    });
    names.into_inner().unwrap().len() != 1
}

struct Unsound(UnsafeCell<VecDeque<usize>>);

unsafe impl Sync for Unsound {}

impl Unsound {
    fn push(&self, item: usize) {
        unsafe { (*self.0.get()).push_back(item) } // races
    }
}

fn unsound_sync(corrected: bool) -> bool {
    let queue = Unsound(UnsafeCell::new(VecDeque::with_capacity(4)));
    both(|i| {
        let _held = guard(corrected);
        queue.push(i + 1);
    });
    queue.0.into_inner().iter().sum::<usize>() != 3
}

// The lock's test and its set are two steps.
fn broken_spin_lock(corrected: bool) -> bool {
    static mut TOTAL: usize = 0;
    let locked = AtomicBool::new(false);
    both(|i| {
        while locked.load(Acquire) || locked.swap(true, Acquire) && corrected {
            thread::yield_now();
        }
        unsafe { TOTAL += i + 1 }; // races
        locked.store(false, Release);
    });
    unsafe { TOTAL != 3 }
}

// The flag is raised before the message is sent.
fn flag_before_message(corrected: bool) -> bool {
    let (sender, receiver) = mpsc::channel();
    let done = AtomicBool::new(false);
    thread::scope(|s| {
        s.spawn(|| {
            done.store(!corrected, Release);
            sender.send(1).unwrap();
            done.store(true, Release);
        });
        while !done.load(Acquire) {
            thread::sleep(std::time::Duration::from_millis(1));
        }
        receiver.try_recv().is_err()
    })
}

fn main() {
    let args: Vec<String> = env::args().collect();
    let bug = match args[1].as_str() {
        "load_then_store" => load_then_store,
        "stale_upgrade" => stale_upgrade,
        "unsound_sync" => unsound_sync,
        "broken_spin_lock" => broken_spin_lock,
        "flag_before_message" => flag_before_message,
        _ => process::exit(99),
    };
    process::exit(bug(args.len() > 2) as i32)
}
