use std::{collections::HashSet, sync::mpsc, thread, time::Instant};

fn main() {
    let (began, (send, receive)) = (Instant::now(), mpsc::channel());
    for id in 0..4u64 {
        let send = send.clone();
        thread::spawn(move || send.send((0..20000).map(|n| n * 4 + id).collect::<HashSet<_>>()).unwrap());
    }
    drop(send);
    let firsts: Vec<u64> = receive.iter().map(|set| *set.iter().next().unwrap()).collect();
    println!("laps {} {:?}", began.elapsed().as_nanos(), firsts);
}
