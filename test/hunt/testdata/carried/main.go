package main

func main() {
	println(42) // as it was built
}
