// Each case goes wrong at the line marked "at NAME", because of the line marked "by NAME".
use std::hint::black_box;
use std::sync::{Barrier, Mutex};

static LEFT: Mutex<u32> = Mutex::new(0);
static RIGHT: Mutex<u32> = Mutex::new(0);
static BOTH: Barrier = Barrier::new(2);

struct Holder {
    pointer: *const u64,
}

#[inline(never)]
fn parse(text: &str) -> u32 {
    black_box(text.parse::<u32>().unwrap()) // at panic, joined
}

#[inline(never)]
fn spoil(holder: &mut Holder) {
    holder.pointer = black_box(0x1230usize) as *const u64; // by pointer
}

#[inline(never)]
fn fetch(holder: &Holder) -> u64 {
    unsafe { *holder.pointer } // at pointer
}

fn lock_both(a: &Mutex<u32>, b: &Mutex<u32>) {
    let _first = a.lock();
    BOTH.wait();
    let _second = b.lock();
}

fn main() {
    match std::env::args().nth(1).unwrap().as_str() {
        "panic" => println!("{}", parse(black_box("x"))),
        "joined" => println!("{}", std::thread::spawn(|| parse(black_box("x"))).join().unwrap()),
        "poisoned" => {
            for i in 0..5 {
                let _ = std::thread::spawn(move || {
                    let _held = LEFT.lock().unwrap();
                    assert!(i > 0, "the first"); // at poisoned
                })
                .join();
            }
            drop(LEFT.lock().unwrap());
        }
        "pointer" => {
            let mut holder = Box::new(Holder { pointer: &7 });
            spoil(black_box(&mut holder));
            println!("{}", fetch(black_box(&holder)));
        }
        _ => {
            std::thread::spawn(|| lock_both(&LEFT, &RIGHT));
            lock_both(&RIGHT, &LEFT);
        }
    }
}
