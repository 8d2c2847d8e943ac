#define put(p, v) __atomic_store_n(p, v, __ATOMIC_RELEASE)
#define get(p) __atomic_load_n(p, __ATOMIC_ACQUIRE)
