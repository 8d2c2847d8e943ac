# needs: go
echo 'package main; import "time"; func main() { println(time.Now().Nanosecond()) }' >main.go
GOTELEMETRY=off go build -o main main.go
./main
