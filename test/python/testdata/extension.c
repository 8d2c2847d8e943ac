int poke(int *p) { return *p; }
