package scene

import "testing"

func TestBrief(t *testing.T) {
	for name, want := range map[string]string{
		"std::vector<std::pair<int, long> >::at":  "std::vector::at",
		"<VecDeque<T,A> as Extend<T>>::extend":    "<VecDeque as Extend>::extend",
		"drop_in_place::<Box<dyn Fn() -> usize>>": "drop_in_place",
	} {
		if got := Brief(name); got != want {
			t.Errorf("%s is %s; want %s", name, got, want)
		}
	}
}

func TestALabelDoesNotRepeatTheFunction(t *testing.T) {
	b := Backtrace{{Function: "total", Module: "shop"}}
	if got := b.Label("0x8", "total's o->price") + b.Label("0x8", "main's o"); got != "o->price (0x8)main's o (0x8)" {
		t.Errorf("got %s", got)
	}
}
