// The third order has one quantity too many, which lands on its pointer to the customer.
struct Customer { name: String, credit: i64 }

#[repr(C)]
struct Order { quantities: [i64; 4], customer: *mut Customer }

fn set_quantity(order: &mut Order, slot: usize, quantity: i64) {
    let first = order as *mut Order as *mut i64;
    unsafe { *first.add(slot) = quantity }; // guilty
}

fn charge(order: &Order) {
    let customer = unsafe { &mut *order.customer };
    customer.credit -= order.quantities[0]; // crash
    println!("charged {}", customer.name);
}

fn main() {
    let mut ada = Customer { name: "Ada".to_string(), credit: 500 }; // first
    let customer = &raw mut ada; // pointer
    let mut orders: Vec<Order> = (0..3).map(|_| Order { quantities: [0; 4], customer }).collect(); // closure
    for i in 0..3 {
        for slot in 0..=i + 2 {
            set_quantity(&mut orders[i], slot, 100 + slot as i64);
        }
    }
    for order in &orders {
        charge(order);
    }
}
