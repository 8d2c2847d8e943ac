// Each function returns a value that rustc passes in another way.
macro_rules! returns {
    ($($name:ident: $t:ty = $value:expr;)*) => {
        $(#[inline(never)] fn $name() -> $t { $value })*
        fn main() { $(println!("{} {:?}", stringify!($name), $name());)* }
    };
}

returns! {
    byte: Option<u8> = Some(7);
    nothing: Option<u64> = None;
    mixed: (f64, u16) = (1.5, 9);
    text: &'static str = "hi";
    packed: [u16; 3] = [1, 2, 3];
    wide: [u32; 3] = [4, 5, 6];
    three: (u32, u32, u32) = (7, 8, 9);
    same: Result<u32, u32> = Err(3);
    uneven: Result<u64, u8> = Err(4);
    small: Result<u32, u8> = Ok(5);
    niche: Option<&'static str> = Some("there");
    owned: Vec<i8> = vec![-1];
    big: u128 = 1 << 70;
    flag: (bool, bool) = (true, false);
}
