__thread long library_local = 7;

long set_library_local(long value) {
	library_local = value;
	return value;
}
