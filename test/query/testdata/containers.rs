// Fills the standard containers. Each field of Held is compared with what the program itself prints.
use std::cell::RefCell;
use std::collections::*;
use std::fmt::Debug;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::{atomic::AtomicUsize, Arc, Mutex};

#[derive(Debug)]
#[allow(dead_code)]
struct Circle {
    radius: u8,
}

#[allow(dead_code)]
struct Held {
    ages: HashMap<String, u32>,
    wide: HashMap<u8, u64>,
    ids: HashSet<i16>,
    tree: BTreeMap<u32, i64>,
    words: BTreeSet<&'static str>,
    none: BTreeMap<u8, u8>,
    ends: VecDeque<i32>,
    shared: Rc<RefCell<Vec<u8>>>,
    locked: Arc<Mutex<Circle>>,
    text: Rc<str>,
    boxed: Box<dyn Debug>,
    counted: Rc<dyn Debug>,
    path: PathBuf,
    counter: AtomicUsize,
}

#[inline(never)]
fn look(h: &Held, shape: &dyn Debug) {
    println!("{:?}\n{:?}\n{:?}\n{:?}\n{:?}\n{:?}\n{:?}", h.ages, h.wide, h.ids, h.tree, h.words, h.none, h.ends);
    std::hint::black_box(shape);
}

fn main() {
    let mut ends = VecDeque::with_capacity(4);
    ends.extend([1, 2]);
    ends.push_front(0);
    let mut h = Held {
        ages: [("ann".to_string(), 31), ("bob".to_string(), 42)].into(),
        wide: (0..50).map(|i| (i, u64::from(i) << 33)).collect(),
        ids: (-5..5).collect(),
        tree: (0..60).map(|i| (i * 7 % 61, -i64::from(i))).collect(),
        words: ["b", "a"].into(),
        none: BTreeMap::new(),
        ends,
        shared: Rc::new(RefCell::new(vec![1, 2])),
        locked: Arc::new(Mutex::new(Circle { radius: 3 })),
        text: "shared".into(),
        boxed: Box::new(Circle { radius: 4 }),
        counted: Rc::new(String::from("dyn")),
        path: "/etc".into(),
        counter: AtomicUsize::new(12),
    };
    h.wide.retain(|k, _| k % 3 != 0);
    look(&h, &Circle { radius: 5 });
}
