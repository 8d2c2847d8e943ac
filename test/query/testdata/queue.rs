use std::hint::black_box;

struct Job {
    name: String,
    steps: Vec<u32>,
    retry: Option<u8>,
    span: (i32, char),
}

static mut DONE: u64 = 0;

impl Job {
    #[inline(never)]
    fn run(&self, owner: &str, weights: &[f64]) -> usize {
        let cost = self.steps.len() + owner.len();
        unsafe { DONE += cost as u64 }; // @run
        black_box((self, owner, weights, &self.name, self.retry, self.span));
        cost
    }
}

fn main() {
    for (i, name) in ["build", "t\u{e9}st"].iter().enumerate() {
        let job = Job { name: name.to_string(), steps: vec![7; i + 1], retry: (i > 0).then_some(3), span: (-1, 'z') };
        job.run(black_box("ann"), black_box(&[0.5, 2.0]));
    }
    println!("{}", unsafe { DONE });
}
