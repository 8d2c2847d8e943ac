int plugged;
__thread int local = 3;

void plug(int n) {
	local += n;
	plugged = n;
}
