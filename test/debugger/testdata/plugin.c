#include <dlfcn.h>

void done(void) {}

int main(void) {
	long (*set)(long) = dlsym(dlopen("./liblocal.so", RTLD_NOW), "set_library_local");
	set(42);
	done();
	return 0;
}
