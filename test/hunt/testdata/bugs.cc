// Rare concurrency bugs, named, corrected and marked as in bugs.c.
#include <atomic>
#include <cstdlib>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

static bool corrected;
static std::mutex mutex;

static std::unique_lock<std::mutex> guard() { return corrected ? std::unique_lock(mutex) : std::unique_lock<std::mutex>(); }

template <class F> static void both(F f)
{
	std::thread first(f, 0), second(f, 1);
	first.join();
	second.join();
}

static bool vector_append()
{
	static std::vector<int> results;
	results.reserve(2);
	both([](int i) {
		auto held = guard();
		results.push_back(i); // races
	});
	return results.size() != 2;
}

static bool map_insert()
{
	static std::map<int, int> cache;
	both([](int i) {
		auto held = guard();
		cache[i] = i; // races
	});
	return cache.size() != 2 || !cache.count(0) || !cache.count(1);
}

struct Config {
	int port = 0;
};

// Double-checked locking that publishes the object before it is complete.
static bool published_early()
{
	static std::atomic<Config *> instance;
	both([](int) {
		if (!instance.load(std::memory_order_acquire)) {
			std::lock_guard held(mutex);
			if (!instance.load(std::memory_order_relaxed)) {
				Config *fresh = new Config{corrected ? 80 : 0};
				instance.store(fresh, std::memory_order_release);
				if (!corrected)
					fresh->port = 80; // races
			}
		}
		Config *config = instance.load(std::memory_order_acquire);
		if (config->port != 80) // races
			std::abort();
	});
	return false;
}

// The count of a shared_ptr is safe among threads, but the pointer itself is not.
static bool shared_pointer()
{
	static std::atomic<bool> destroyed[2];
	static Config configs[2];
	static auto destroy = [](Config *c) { destroyed[c - configs] = true; };
	static std::shared_ptr<Config> current(&configs[0], destroy);
	both([](int replaces) {
		std::shared_ptr<Config> mine;
		if (auto held = guard(); replaces)
			current.reset(&configs[1], destroy); // races
		else
			mine = current; // races
		if (mine && destroyed[mine.get() - configs])
			std::abort();
	});
	return false;
}

// Two owners each see that the other has let go.
static bool released_twice()
{
	static std::atomic<int> owners{2}, releases;
	both([](int) {
		int left = --owners;
		if ((corrected ? left : owners.load()) == 0)
			releases++;
	});
	return releases != 1;
}

// Each method locks, but the sum of two accounts is read in between.
static bool transfer_in_two_steps()
{
	struct Account {
		std::mutex mutex;
		int balance = 50;
		int add(int amount)
		{
			std::lock_guard held(mutex);
			return balance += amount;
		}
	};
	static Account from, to;
	both([](int audits) {
		auto held = guard();
		if (!audits)
			from.add(-10), to.add(10);
		else if (from.add(0) + to.add(0) != 100)
			std::abort();
	});
	return false;
}

int main(int argc, char **argv)
{
	corrected = argc > 2;
#define BUG(name) if (argv[1] == std::string(#name)) return name()
	BUG(vector_append);
	BUG(map_insert);
	BUG(published_early);
	BUG(shared_pointer);
	BUG(released_twice);
	BUG(transfer_in_two_steps);
	return 99;
}
