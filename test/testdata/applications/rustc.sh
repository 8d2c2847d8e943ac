# needs: rustc
echo 'fn main() { println!("{:?}", std::time::Instant::now()); }' >main.rs
rustc -O main.rs
./main
