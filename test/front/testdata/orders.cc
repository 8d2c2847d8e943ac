// The third order has one quantity too many, which lands on its pointer to the customer.
#include <cstdio>
#include <string>
#include <vector>

struct Customer { std::string name; long credit; };
struct Order { long quantities[4]; Customer *customer; };

static void set_quantity(Order &order, int slot, long quantity)
{
	order.quantities[slot] = quantity; // guilty
}

static void charge(Order &order)
{
	order.customer->credit -= order.quantities[0]; // crash
	std::printf("charged %s\n", order.customer->name.c_str());
}

int main()
{
	std::setvbuf(stdout, nullptr, _IOLBF, 0);
	Customer ada{"Ada", 500};
	std::vector<Order> orders(3, Order{{}, &ada});
	for (int i = 0; i < 3; i++)
		for (int slot = 0; slot <= i + 2; slot++)
			set_quantity(orders[i], slot, 100 + slot);
	for (Order &order : orders)
		charge(order);
}
